"""Waits for the job that a command has queued, or detaches from it, and prints the outcome."""

import time
from collections import Counter
from typing import TYPE_CHECKING

from lookalike.cli.output import format_duration, print_json, print_stderr
from lookalike_core.errors import JobFailed

if TYPE_CHECKING:
    from lookalike.client import Client
    from lookalike.collection import Collection
    from lookalike.jobs import Job, Summary

MAX_PRINTED_FAILURES = 10
MAX_PRINTED_SUFFIXES = 8


def wait_for_job(job: "Job") -> "Summary":
    """Wait for `job` while displaying its progress."""
    from lookalike.cli.progress import display_progress

    try:
        with display_progress() as on_progress:
            return job.wait(on_progress)
    except KeyboardInterrupt:
        print_stderr(
            f"Interrupted. Progress is saved. Run the same command to resume the job, or `lookalike cancel {job.id}`."
        )
        raise


def follow_index_job(
    client: "Client", collection: "Collection", job: "Job", started_at: float, as_json: bool = False
) -> None:
    """Wait for `job`, print its summary with the time since `started_at`, then wait for the refits that it caused."""
    summary = wait_for_job(job)
    print_summary(collection, summary, time.monotonic() - started_at, as_json)
    wait_for_background_refits(client, collection)


def wait_for_background_refits(client: "Client", collection: "Collection") -> None:
    for refit in client.operations.iterate_background_refits(collection.name):
        print_stderr(
            f"The images can be searched. Job {refit.id} is updating the model of {refit.status().collection!r}."
        )
        try:
            for note in wait_for_job(refit).notes:
                print_stderr(note)
        except JobFailed as error:
            print_stderr(f"The background refit did not finish: {error}")


def detach_from_job(client: "Client", job: "Job", as_json: bool) -> None:
    """Print the id of `job`, and keep the embedded services that it needs running after this command exits."""
    if client.operations.uses_embedded_services:
        client.up(wait=False)
    if as_json:
        print_json({"job": job.id})
    else:
        print(f"Queued job {job.id}. Follow it with `lookalike status --watch`.")
    if waiting_reason := job.status().waiting:
        print_stderr(waiting_reason)


def print_summary(collection: "Collection", summary: "Summary", elapsed_seconds: float, as_json: bool) -> None:
    """Print the file counts of `summary` to standard output, and its notes and failures to standard error."""
    for note in summary.notes:
        print_stderr(note)
    if summary.failed:
        for failure in collection.failures(MAX_PRINTED_FAILURES):
            print_stderr(f"Failed: {failure.path}: {failure.reason}")
        if summary.failed > MAX_PRINTED_FAILURES:
            print_stderr(f"`lookalike failures -c {collection.name}` lists them all.")
    if as_json:
        print_json({**vars(summary), "seconds": round(elapsed_seconds, 2)})
        return
    counts = ", ".join(
        f"{getattr(summary, name):,} {name}" for name in ("updated", "unchanged", "removed", "skipped", "failed")
    )
    print(f"Indexed {summary.indexed:,} images in {format_duration(elapsed_seconds)} ({counts}).", flush=True)
    if summary.skipped_by_suffix:
        print(f"Skipped: {_format_suffix_counts(summary.skipped_by_suffix)}.", flush=True)


def _format_suffix_counts(counts: dict[str, int]) -> str:
    """Format the most frequent suffixes in `counts`, and sum the others under "other"."""
    suffix_counts = Counter({suffix: count for suffix, count in counts.items() if suffix != "other"})
    entries = suffix_counts.most_common(MAX_PRINTED_SUFFIXES)
    if other_count := sum(counts.values()) - sum(count for _, count in entries):
        entries.append(("other", other_count))
    return ", ".join(f"{suffix} ({count:,})" for suffix, count in entries)
