"""Claims a batch, runs the stage function of its kind, and advances its job."""

import logging
import time
from collections.abc import Callable

from lookalike_core.errors import ModelUnavailable
from lookalike_db import schema
from lookalike_db.queue import batches, jobs
from lookalike_db.records import ClaimedBatch
from lookalike_sources.storage.throttling import THROTTLE
from lookalike_workers.batch_context import BatchContext
from lookalike_workers.error_recovery import handle_batch_error
from lookalike_workers.scheduling import coordinator
from lookalike_workers.scheduling.host_backoff import BatchBackoffPolicy
from lookalike_workers.worker_context import WorkerContext

log = logging.getLogger(__name__)


def run_batch(worker: WorkerContext, batch_id: int) -> None:
    """Run the batch `batch_id`. Do nothing if it is finished, canceled or leased to another process."""
    start_time = time.perf_counter()
    with worker.engine.begin() as db:
        batch = batches.claim_batch(db, batch_id, worker.settings.lease_seconds)
        job = jobs.get_job(db, batch.job_id) if batch else None
    if not batch or not job:
        return
    context = BatchContext(worker, batch, job)
    backoff_policy = BatchBackoffPolicy(context)
    context.step_seconds["database"] = time.perf_counter() - start_time
    try:
        run_stage = _get_stage_function(batch)
        with context.keep_lease_alive(), THROTTLE.use_policy(backoff_policy):
            run_stage(context)
    except Exception as error:
        handle_batch_error(context, error, backoff_policy)
        coordinator.advance_job(worker.engine, worker.queue, job.id)
    else:
        log.info("%s: done in %.2f s", context.format_label(), time.perf_counter() - start_time)
        coordinator.advance_job(worker.engine, worker.queue, job.id, context.step_seconds)


def _get_stage_function(batch: ClaimedBatch) -> Callable[[BatchContext], None]:
    """Return the function that runs `batch`. Raise ModelUnavailable if this worker's version cannot run it."""
    # The stages import torch, which the main process must not do under the spawn start method.
    from lookalike_workers.stages.registry import STAGE_FUNCTIONS

    if batch.revision != schema.REVISION:
        raise ModelUnavailable(
            f"The worker's schema revision {schema.REVISION} is not the database's revision {batch.revision}. "
            "Upgrade Lookalike on that worker."
        )
    if batch.kind not in STAGE_FUNCTIONS:
        raise ModelUnavailable(f"The batch kind '{batch.kind}' is unknown. Upgrade Lookalike on that worker.")
    return STAGE_FUNCTIONS[batch.kind]
