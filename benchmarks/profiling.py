"""Measures the duration of calls and of job stages, and the memory of child processes."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from statistics import median
from typing import Any

import psutil

from lookalike.jobs import Job
from lookalike_core.enums import JobStage, JobState

MEMORY_POLL_SECONDS = 0.25
STAGE_POLL_SECONDS = 0.2


def measure_median_milliseconds(function: Callable[[Any], object], inputs: Sequence[Any]) -> float:
    """Call `function` on each of `inputs`, and return the median duration. The first call only warms up caches."""
    function(inputs[0])
    durations = []
    for value in inputs[1:]:
        start_time = time.perf_counter()
        function(value)
        durations.append(time.perf_counter() - start_time)
    return 1000 * median(durations)


def measure_stage_seconds(job: Job, stop_stage: JobStage) -> dict[str, float]:
    """Poll `job` until it reaches `stop_stage` or ends, and return the seconds that it spent in each stage."""
    seconds_by_stage: dict[str, float] = defaultdict(float)
    previous_time = time.perf_counter()
    while (status := job.status()).stage != stop_stage and status.state == JobState.RUNNING:
        time.sleep(STAGE_POLL_SECONDS)
        current_time = time.perf_counter()
        seconds_by_stage[status.stage] += current_time - previous_time
        previous_time = current_time
    return seconds_by_stage


@contextmanager
def track_peak_memory(argument: str) -> Iterator[dict[int, int]]:
    """Yield the peak resident bytes by process id, of each descendant process whose command line has `argument`.

    A background thread updates the dictionary until the block ends.
    """
    peak_bytes_by_pid: dict[int, int] = {}
    stop_event = threading.Event()

    def poll_processes() -> None:
        while not stop_event.wait(MEMORY_POLL_SECONDS):
            for process in psutil.Process().children(recursive=True):
                with suppress(psutil.Error):
                    if argument in process.cmdline():
                        resident_bytes = process.memory_info().rss
                        peak_bytes_by_pid[process.pid] = max(peak_bytes_by_pid.get(process.pid, 0), resident_bytes)

    threading.Thread(target=poll_processes, daemon=True).start()
    try:
        yield peak_bytes_by_pid
    finally:
        stop_event.set()
