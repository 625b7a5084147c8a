"""Applies a remote host's rate-limit pause to a batch, and shares the pause with all workers through PostgreSQL."""

import math
import time
from collections.abc import Mapping

from lookalike_core.enums import BatchKind
from lookalike_core.errors import RateLimited
from lookalike_db.queue import batches, host_backoffs, jobs
from lookalike_sources.storage.throttling import (
    MAX_SHORT_PAUSE_COUNT,
    Backoff,
    BackoffPolicy,
    HostPausedError,
    is_short_backoff,
)
from lookalike_workers.batch_context import BatchContext
from lookalike_workers.errors import BatchSupersededError

# The maximum delay until a process sees another process's pause, or a waiting scan sees its cancellation.
SYNC_INTERVAL_SECONDS = 0.5
# The longest pause that a scan accepts from a host with no successful response, which may reject all crawlers.
MAX_INITIAL_PAUSE_SECONDS = 120


class BatchBackoffPolicy(BackoffPolicy):
    """Decides whether a batch waits for a host's pause or is aborted. The throttle's lock serializes the calls.

    Only a scan waits for a long pause, because aborting it would discard its listing, which is in a temporary table.
    Other batches commit the files that they have read.
    """

    def __init__(self, context: BatchContext) -> None:
        self.has_sent_requests = False
        self.retry_at: float | None = None
        """The earliest end, in Unix time, of the pauses that the batch did not wait for."""
        self._context = context
        self._successful_hosts: set[str] = set()
        self._load_time = self._report_time = -math.inf

    def load_backoffs(self) -> Mapping[str, Backoff]:
        """Return the stored pauses by host. Return {} if they were loaded within SYNC_INTERVAL_SECONDS."""
        self.has_sent_requests = True
        if time.monotonic() - self._load_time < SYNC_INTERVAL_SECONDS:
            return {}
        with self._context.worker.engine.begin() as db:
            records = host_backoffs.list_backoffs(db)
        self._load_time = time.monotonic()
        return {
            record.host: Backoff(record.cause, time.time() + record.remaining_seconds, record.pause_count)
            for record in records
        }

    def save_backoff(self, host: str, backoff: Backoff) -> None:
        with self._context.worker.engine.begin() as db:
            host_backoffs.save_backoff(db, host, backoff.cause, backoff.remaining_seconds, backoff.pause_count)
            host_backoffs.delete_ended_backoffs(db)

    def record_success(self, host: str, ends_backoff: bool) -> None:
        self._successful_hosts.add(host)
        if ends_backoff:
            with self._context.worker.engine.begin() as db:
                jobs.update_job(db, self._context.job.id, waiting=None)
                host_backoffs.delete_ended_backoffs(db, host)

    def check_pause(self, host: str, url: bytes, backoff: Backoff) -> None:
        """Return if the request for `url` should wait for `backoff`. Otherwise set `retry_at` and raise."""
        is_scan = self._context.batch.kind == BatchKind.SCAN
        is_within_limits = (
            backoff.pause_count <= MAX_SHORT_PAUSE_COUNT and backoff.remaining_seconds <= MAX_INITIAL_PAUSE_SECONDS
        )
        has_progress = host in self._successful_hosts or (is_within_limits and bool(self._successful_hosts))
        reason = f"Waiting for {host}: {backoff.format_message()}."
        if is_short_backoff(backoff) or (is_scan and has_progress):
            self._report_wait(reason)
            return
        self.retry_at = min(backoff.retry_at, self.retry_at or math.inf)
        if is_scan and not is_within_limits:
            raise HostPausedError(url, backoff.format_message())  # A manifest's scan records `url` as a failed entry.
        raise RateLimited(reason)  # For a scan, this defers the whole batch. No request has succeeded yet.

    def _report_wait(self, reason: str) -> None:
        """Set `reason` as the job's waiting reason. Raise BatchSupersededError if the batch was canceled."""
        if time.monotonic() - self._report_time < SYNC_INTERVAL_SECONDS:
            return
        context = self._context
        with context.worker.engine.begin() as db:
            jobs.record_waiting_reason(db, context.job.id, reason, None)
            if not batches.renew_lease(db, context.batch, context.worker.settings.lease_seconds):
                raise BatchSupersededError("its lease was lost")
        self._report_time = time.monotonic()
