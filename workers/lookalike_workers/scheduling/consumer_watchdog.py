"""Watches a worker's consumer and its pool, either of which can stop working while the main process stays alive."""

import logging
import os
import signal
import sys
import threading
from contextlib import suppress

import billiard
from celery.worker import state

from lookalike_core.errors import ServerUnavailable
from lookalike_services.task_queue import CHILD_START_TIMEOUT_SECONDS
from lookalike_workers.scheduling.stall_detection import report_stall
from lookalike_workers.worker_context import WorkerContext

POLL_SECONDS = 1
CONSUMER_TIMEOUT_SECONDS = 40  # Longer than Celery's longest pause between two reconnection attempts.
MAX_STARTS_PER_PROCESS = 3  # Exceeding this without accepting a task is reported as a stall.

log = logging.getLogger(__name__)


def restart_stalled_consumer(worker: WorkerContext, stop_event: threading.Event) -> None:
    """Re-execute the worker if it stays idle while messages wait, which Celery can do after losing its broker.

    An idle worker has no batch to lose. Exiting is not an option, since `lookalike worker` has no supervisor.
    """
    idle_seconds, accepted_task_count = 0, None
    while not stop_event.wait(POLL_SECONDS):
        is_idle = accepted_task_count == state.all_total_count[0] and not state.active_requests
        idle_seconds = idle_seconds + POLL_SECONDS if is_idle and _has_queued_messages(worker) else 0
        accepted_task_count = state.all_total_count[0]
        # A reserved message has reached this worker, and waits for a child to start.
        if idle_seconds >= (CHILD_START_TIMEOUT_SECONDS if state.reserved_requests else CONSUMER_TIMEOUT_SECONDS):
            log.error("Restarting the worker: it consumed no message for %d s from a nonempty queue.", idle_seconds)
            for child in billiard.active_children():
                with suppress(ProcessLookupError):
                    os.kill(child.pid, signal.SIGKILL)
            os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])


class ChildStartMonitor:
    """Reports children that keep exiting before they accept a task, such as after a crash in a native library."""

    def __init__(self, worker: WorkerContext) -> None:
        self._worker = worker
        self._accepted_task_count = 0
        self._start_count = 0

    def record_start(self, **_: object) -> None:
        """Count the start of a child. This is the receiver of Celery's `worker_before_create_process` signal."""
        if self._accepted_task_count != state.all_total_count[0]:
            self._accepted_task_count, self._start_count = state.all_total_count[0], 0
        self._start_count += 1
        if self._start_count > MAX_STARTS_PER_PROCESS * self._worker.process_count:
            cause = "Worker processes exit repeatedly at startup. The worker's log has their exit status."
            report_stall(self._worker, cause, cannot_run_job=True, overwrite=False)


def _has_queued_messages(worker: WorkerContext) -> bool:
    with suppress(ServerUnavailable):
        return worker.queue.get_length() > 0
    return False
