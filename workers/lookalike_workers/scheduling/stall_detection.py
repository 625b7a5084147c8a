"""Records the waiting reason of a job for which no batch runs, because its tasks fail or stay unclaimed."""

import time
from contextlib import suppress
from datetime import datetime

from sqlalchemy.exc import DBAPIError

from lookalike_db.queue import heartbeats, jobs
from lookalike_workers.worker_context import WorkerContext

UNCLAIMED_TIMEOUT_SECONDS = 20  # Longer than a spawned child normally takes to import torch.
SWEEP_ERROR_TIMEOUT_SECONDS = 3  # Longer than an embedded server takes to restart.


def report_stall(
    worker: WorkerContext,
    cause: str,
    *,
    cannot_run_job: bool = False,
    overwrite: bool = True,
    job_id: int | None = None,
) -> str:
    """Set `cause` as the waiting reason of each running job that has no leased batch, and return the stored text.

    The next batch that finishes clears the reason. `job_id` limits the report to one job. With `overwrite=False`, an
    existing reason is kept. `cannot_run_job` records `worker` as incompatible with the job, which fails a job that has
    only temporary workers (those that stop with the command that started them).
    """
    reason = worker.format_report(cause)
    with suppress(DBAPIError), worker.engine.begin() as db:  # The report is repeated with the next message or sweep.
        for job in heartbeats.lock_unclaimed_jobs(db):
            if job_id in (None, job.id) and (overwrite or cannot_run_job or not job.waiting):
                text = reason if overwrite else job.waiting or reason
                jobs.record_waiting_reason(db, job.id, text, worker.name if cannot_run_job else None)
    return reason


class StallDetector:
    """Reports a sweep that keeps failing, and jobs that are running while no process claims any batch."""

    def __init__(self, worker: WorkerContext) -> None:
        self._worker = worker
        self._last_observation: tuple[datetime | None, str | None] = (None, None)
        self._unchanged_since = time.monotonic()
        self._reported_reason: str | None = None

    def check_progress(self, sweep_error: str | None) -> None:
        """Report or clear a stall. Call it after each sweep, with the first line of its error as `sweep_error`."""
        with suppress(DBAPIError):
            with self._worker.engine.begin() as db:
                last_progress_time = heartbeats.get_last_progress_time(db)
                if self._last_observation != (last_progress_time, sweep_error):
                    if self._reported_reason and not heartbeats.clear_waiting_reason(db, self._reported_reason):
                        return  # A job is locked. The next call tries again.
                    self._last_observation, self._reported_reason = (last_progress_time, sweep_error), None
                    self._unchanged_since = time.monotonic()
            timeout_seconds = SWEEP_ERROR_TIMEOUT_SECONDS if sweep_error else UNCLAIMED_TIMEOUT_SECONDS
            if last_progress_time and time.monotonic() - self._unchanged_since >= timeout_seconds:
                cause = sweep_error or (
                    f"No worker process has claimed a message from the queue {self._worker.queue.name} for "
                    f"{timeout_seconds} s. The processes may be starting or stopped, or another program may consume "
                    "that queue. Check the workers' logs."
                )
                self._reported_reason = report_stall(self._worker, cause, overwrite=bool(sweep_error))
