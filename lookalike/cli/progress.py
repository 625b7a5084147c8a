"""Displays a job's progress on standard error: as a bar in a terminal, and otherwise as periodic log lines."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from lookalike.cli.output import format_duration, print_stderr
from lookalike.jobs import JobStatus, OnProgress
from lookalike_core.enums import JobStage, JobState

LOG_INTERVAL_SECONDS = 10


def format_progress(job: JobStatus) -> str:
    """Return text such as `1,200/4,000, 85/s, 33.0 s left`, or "" if the stage of `job` has no meaningful count."""
    if not job.total or job.stage == JobStage.SCANNING:
        return ""
    rate_text = f", {job.rate:,.0f}/s, {format_duration(job.seconds_left)} left" if job.rate else ""
    return f"{job.done:,}/{job.total:,}{rate_text}"


@contextmanager
def display_progress() -> Iterator[OnProgress]:
    """Yield a callback for `Job.wait` that displays the progress, and prints each reason for waiting once."""
    with _display_bar() if sys.stderr.isatty() else _display_log_lines() as render_status:
        printed_reasons = set()

        def on_progress(job: JobStatus) -> None:
            if job.waiting and job.waiting not in printed_reasons:
                printed_reasons.add(job.waiting)
                print_stderr(f"Waiting: {job.waiting}")
            if job.state == JobState.RUNNING:
                render_status(job)

        yield on_progress


@contextmanager
def _display_bar() -> Iterator[OnProgress]:
    from rich.console import Console
    from rich.progress import BarColumn, Progress

    columns = "{task.description:<10}", BarColumn(), "{task.fields[detail]}"
    with Progress(*columns, console=Console(stderr=True), transient=True, refresh_per_second=4) as progress:
        stage, task = "starting", progress.add_task("starting", total=None, detail="")

        def update_bar(job: JobStatus) -> None:
            nonlocal stage, task
            if job.stage != stage:
                progress.remove_task(task)
                stage, task = job.stage, progress.add_task(job.stage, total=job.total or None, detail="")
            progress.update(task, completed=job.done, detail=format_progress(job))

        yield update_bar


@contextmanager
def _display_log_lines() -> Iterator[OnProgress]:
    stage, printed_at = None, 0.0

    def print_line(job: JobStatus) -> None:
        nonlocal stage, printed_at
        if job.stage != stage or (job.total and time.monotonic() - printed_at > LOG_INTERVAL_SECONDS):
            stage, printed_at = job.stage, time.monotonic()
            print_stderr(f"{job.stage} {format_progress(job)}".strip())

    yield print_line
