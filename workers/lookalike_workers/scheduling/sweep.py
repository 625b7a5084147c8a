"""The periodic sweep: reclaims expired batches, resends lost messages, and advances idle jobs.

Every worker runs it, so there is no single point of failure.
"""

import itertools
import logging
import socket
import threading

from lookalike_db import locks
from lookalike_db.queue import batches, heartbeats, jobs
from lookalike_services.refit_policy import queue_feature_upgrades
from lookalike_services.task_queue import ADVANCE_JOB_TASK, CLEANUP_TASK
from lookalike_workers.scheduling.lease_recovery import fail_unrecoverable_jobs, recover_expired_batches
from lookalike_workers.scheduling.stall_detection import StallDetector
from lookalike_workers.stages.cleanup import has_unused_data
from lookalike_workers.worker_context import WorkerContext

SWEEP_INTERVAL_SECONDS = 1.0
SWEEPS_PER_MAINTENANCE = 10
LOST_MESSAGE_SECONDS = 1.5  # If the queue is empty, a batch that is unclaimed for this long has lost its message.

log = logging.getLogger(__name__)


def run_sweeps(worker: WorkerContext, temporary: bool, stop_event: threading.Event) -> None:
    """Write the heartbeat of `worker` and sweep every SWEEP_INTERVAL_SECONDS, until `stop_event` is set.

    `temporary` states in the heartbeat that the worker stops with the command that started it.
    """
    previous_error, stall_detector = None, StallDetector(worker)
    for sweep_index in itertools.count():
        error_text = None
        try:
            _write_heartbeat(worker, temporary)
            _run_sweep(worker, with_maintenance=sweep_index % SWEEPS_PER_MAINTENANCE == 0)
        except Exception as error:
            if (error_text := str(error).partition("\n")[0] or repr(error)) != previous_error:
                log.warning("The sweep failed and will be repeated: %s", error_text)
        stall_detector.check_progress(sweep_error=error_text)
        previous_error = error_text
        if stop_event.wait(SWEEP_INTERVAL_SECONDS):
            return


def _write_heartbeat(worker: WorkerContext, temporary: bool) -> None:
    with worker.engine.begin() as db:
        lease_seconds = worker.settings.lease_seconds
        heartbeats.upsert_heartbeat(db, socket.gethostname(), worker.process_count, temporary, lease_seconds)
        if worker.device_note:
            heartbeats.add_note_to_running_jobs(db, worker.device_note)


def _run_sweep(worker: WorkerContext, with_maintenance: bool) -> None:
    """Sweep once, unless another worker is sweeping. `with_maintenance` also queues feature upgrades and cleanup."""
    with worker.engine.begin() as db:
        batches.terminate_expired_sessions(db)
    with worker.engine.begin() as db:
        if not locks.try_acquire_lock(db, locks.SWEEP):
            return
        heartbeats.delete_dead_workers(db)
        if with_maintenance:
            queue_feature_upgrades(db)
        expired_batches = recover_expired_batches(db)
    fail_unrecoverable_jobs(worker.engine, expired_batches)

    is_queue_empty = not worker.queue.get_length()
    resend_after_seconds = LOST_MESSAGE_SECONDS if is_queue_empty else worker.settings.lease_seconds
    with worker.engine.begin() as db:
        if not heartbeats.list_live_workers(db):  # Messages would accumulate without a consumer.
            return
        messages = batches.mark_batches_resent(db, resend_after_seconds)
        job_ids = {*jobs.list_idle_job_ids(db), *(batch.job_id for batch in expired_batches)}
        needs_cleanup = with_maintenance and is_queue_empty and has_unused_data(db)
    worker.queue.send_batches(messages)
    for job_id in job_ids:
        worker.queue.send_task(ADVANCE_JOB_TASK, job_id)
    if needs_cleanup:
        worker.queue.send_task(CLEANUP_TASK)
