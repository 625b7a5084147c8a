"""A handle for a queued job, which reports its progress, waits for it or cancels it."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime

from lookalike.backend import Backend
from lookalike_core.enums import JobState
from lookalike_core.errors import JobFailed, NotFound, ServerUnavailable
from lookalike_db.queue import heartbeats, jobs
from lookalike_db.records import JobProgress

# A short job is polled often to keep its latency low, and a long one less often to limit the database's load.
FAST_POLL_SECONDS = 0.05
SLOW_POLL_SECONDS = 0.25
FAST_POLL_PERIOD_SECONDS = 5
OUTAGE_TIMEOUT_SECONDS = 120  # How long `wait` tolerates an unreachable database.
NO_WORKERS_MESSAGE = "No worker is running. Start one with `lookalike worker` or `lookalike up`."


@dataclass(frozen=True)
class Summary:
    """A job's file counts. `indexed` files were new or changed, and `updated` files only have new metadata."""

    indexed: int
    unchanged: int
    removed: int
    skipped: int
    failed: int
    seconds: float
    notes: list[str] = field(default_factory=list)
    updated: int = 0
    skipped_by_suffix: dict[str, int] = field(default_factory=dict)
    """The `skipped` files under keys such as `.mov`, `no suffix` and `directory`."""


@dataclass(frozen=True)
class JobStatus:
    id: int
    collection: str
    kind: str
    state: str
    """running, done, failed or cancelled."""
    stage: str
    done: int
    total: int
    """The number of items in the current stage, or 0 if the stage has no countable items."""
    rate: float | None
    seconds_left: float | None
    seconds: float
    created_at: datetime
    waiting: str | None
    """The reason that the job makes no progress."""
    error: str | None
    notes: list[str]
    timings: dict[str, float]
    """Seconds by step, summed over the workers' processes."""
    summary: Summary | None

    @classmethod
    def from_record(cls, job: JobProgress, has_workers: bool) -> "JobStatus":
        is_running = job.state == JobState.RUNNING
        done = max(0, job.total - job.remaining)
        rate = done / job.stage_seconds if is_running and done and job.stage_seconds > 0 else None
        return cls(
            id=job.id,
            collection=job.collection,
            kind=str(job.kind),
            state=str(job.state),
            stage=str(job.stage),
            done=done,
            total=job.total,
            rate=rate,
            seconds_left=job.remaining / rate if rate else None,
            seconds=job.seconds,
            created_at=job.created_at,
            waiting=NO_WORKERS_MESSAGE if is_running and not has_workers else job.waiting,
            error=job.error,
            notes=job.notes,
            timings=job.timings,
            summary=Summary(**job.summary, seconds=round(job.seconds, 2), notes=job.notes) if job.summary else None,
        )


OnProgress = Callable[[JobStatus], object]


class Job:
    def __init__(self, backend: Backend, job_id: int) -> None:
        self.id = job_id
        self._backend = backend

    def status(self) -> JobStatus:
        return self._poll_status()[0]

    def cancel(self) -> bool:
        """Cancel the job, and return whether it was running. Its stored results stay, so resubmitting resumes it."""
        with self._backend.transaction() as db:
            job = jobs.get_job(db, self.id)
            if job is None:
                raise self._create_not_found_error()
            return jobs.cancel_job(db, job)

    def wait(self, on_progress: OnProgress | None = None) -> Summary:
        """Block until the job's images can be searched, and call `on_progress` with each polled status.

        Raise JobFailed if the job fails or is cancelled.
        """
        started_at = last_polled_at = time.monotonic()
        last_progress = None
        while True:
            has_progressed = False
            try:
                status, has_no_compatible_worker = self._poll_status()
            except ServerUnavailable:
                if time.monotonic() - last_polled_at > OUTAGE_TIMEOUT_SECONDS:
                    raise
            else:
                last_polled_at = time.monotonic()
                has_progressed = last_progress != (status.stage, status.done)
                last_progress = status.stage, status.done
                if on_progress:
                    on_progress(status)
                if status.summary:
                    return status.summary
                self._raise_if_failed_or_canceled(status, has_no_compatible_worker)
            self._backend.check_servers(has_progressed)
            is_long_job = time.monotonic() - started_at > FAST_POLL_PERIOD_SECONDS
            time.sleep(SLOW_POLL_SECONDS if is_long_job else FAST_POLL_SECONDS)

    def _poll_status(self) -> tuple[JobStatus, bool]:
        """Return the status, and whether all live workers are temporary (embedded) and incompatible with the job."""
        with self._backend.transaction() as db:
            records = jobs.list_job_progress(db, job_id=self.id)
            workers = heartbeats.list_live_workers(db)
        if not records:
            raise self._create_not_found_error()
        job = records[0]
        has_no_compatible_worker = bool(workers) and all(
            worker.temporary and worker.name in job.incompatible_workers for worker in workers
        )
        # Embedded workers that are still starting have sent no heartbeat.
        has_workers = bool(workers) or self._backend.servers.workers.is_acquired
        return JobStatus.from_record(job, has_workers), has_no_compatible_worker

    def _raise_if_failed_or_canceled(self, status: JobStatus, has_no_compatible_worker: bool) -> None:
        """Raise JobFailed if `status` is failed or canceled. With `has_no_compatible_worker`, fail the job first."""
        if status.state == JobState.CANCELED:
            raise JobFailed(f"Job {self.id} was cancelled. Run the same command again to resume it.")
        if status.state == JobState.FAILED:
            raise JobFailed(status.error)
        if has_no_compatible_worker:
            with self._backend.transaction() as db:
                jobs.stop_job(db, self.id, JobState.FAILED, status.waiting)
            raise JobFailed(status.waiting)

    def _create_not_found_error(self) -> NotFound:
        return NotFound(f"There is no job {self.id}. `lookalike status` lists the recent ones.")
