"""The Celery tasks, and the signal handlers that report their failures.

Celery imports this module in the worker's main process, and again in each spawned child.
"""

import logging
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from billiard.exceptions import WorkerLostError
from celery import Celery, Task, current_app, shared_task, signals

from lookalike_db.connection import get_driver_error, is_transient, translate_database_error
from lookalike_services.task_queue import ADVANCE_JOB_TASK, CLEANUP_TASK, RUN_BATCH_TASK
from lookalike_workers import batch_runner, startup
from lookalike_workers.scheduling import coordinator
from lookalike_workers.scheduling.stall_detection import report_stall
from lookalike_workers.stages import cleanup
from lookalike_workers.worker_context import WorkerContext

CHILD_RESTART_DELAY_SECONDS = 1  # Limits the restart rate, since Celery replaces an exited child immediately.

log = logging.getLogger(__name__)


def get_worker_context(app: Celery) -> WorkerContext:
    """Return the WorkerContext in `app.conf`, which a forked child inherits and a spawned child unpickles."""
    return app.conf.lookalike_worker_context


@shared_task(name=RUN_BATCH_TASK, bind=True)
def run_batch(task: Task, batch_id: int) -> None:
    with _suppress_transient_errors():
        batch_runner.run_batch(get_worker_context(task.app), batch_id)


@shared_task(name=ADVANCE_JOB_TASK, bind=True)
def advance_job(task: Task, job_id: int) -> None:
    worker = get_worker_context(task.app)
    with _suppress_transient_errors():
        coordinator.advance_job(worker.engine, worker.queue, job_id)


@shared_task(name=CLEANUP_TASK, bind=True)
def delete_unused_data(task: Task) -> None:
    with _suppress_transient_errors():
        cleanup.delete_unused_data(get_worker_context(task.app).engine)


@signals.setup_logging.connect
def configure_logging(**_: object) -> None:
    """Configure logging. Connecting this receiver disables Celery's own logging setup."""
    startup.configure_logging()


@signals.worker_process_init.connect
def initialize_child(**_: object) -> None:
    """Exit if the child cannot be initialized. Celery would log the exception and give the child tasks regardless."""
    try:
        startup.initialize_child()
    except Exception as error:
        log.exception("A worker process failed to start.")
        try:
            cause = f"A worker process failed to start: {error!r}."
            report_stall(get_worker_context(current_app), cause, cannot_run_job=True)
            time.sleep(CHILD_RESTART_DELAY_SECONDS)
        finally:
            os._exit(1)


@signals.task_failure.connect
def report_task_failure(sender: Task, exception: BaseException, args: Sequence[int], **_: object) -> None:
    """Record the unhandled `exception` of a task as the waiting reason of the running jobs.

    WorkerLostError is ignored, because the lost batch is requeued when its lease expires. An error of
    CLEANUP_TASK is also ignored, because no job depends on that task.
    """
    if sender.name != CLEANUP_TASK and not isinstance(exception, WorkerLostError):
        detail = translate_database_error(exception) if get_driver_error(exception) else repr(exception)
        report_stall(
            get_worker_context(sender.app),
            f"The task {sender.name} failed: {detail}",
            cannot_run_job=not get_driver_error(exception),
            job_id=args[0] if sender.name == ADVANCE_JOB_TASK else None,
        )


@signals.task_unknown.connect
def report_unknown_task(sender: Any, name: str, **_: object) -> None:
    if name in (RUN_BATCH_TASK, ADVANCE_JOB_TASK):
        cause = f"The task {name} is not registered in this worker. Reinstall Lookalike there."
        report_stall(get_worker_context(sender.app), cause, cannot_run_job=True)


@contextmanager
def _suppress_transient_errors() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if not is_transient(error):
            raise
        cause = str(get_driver_error(error)).splitlines()[0]
        log.warning("Transient PostgreSQL error. The task will be requeued: %s", cause)
