"""The commands that inspect and modify collections without queueing a job."""

import sys
import time
from typing import TYPE_CHECKING, Annotated

import typer

from lookalike.cli.options import CollectionFilterOption, CollectionOption, JsonOption
from lookalike.cli.output import format_duration, format_table, print_json
from lookalike.cli.session import open_client
from lookalike_core.enums import JobState
from lookalike_core.paths import escape_control_characters

if TYPE_CHECKING:
    from lookalike.jobs import JobStatus
    from lookalike.status import Status

MIN_WATCH_INTERVAL_SECONDS = 1
WATCH_INTERVAL_FACTOR = 5  # The interval is this multiple of the last query's duration, which bounds the load.
CLEAR_SCREEN = "\x1b[H\x1b[J"


def show_status(
    collection_name: CollectionFilterOption = None,
    watch: Annotated[bool, typer.Option("--watch", help="Keep showing it until no job is running.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Show the collections, their jobs and the live workers."""
    with open_client() as client:
        while True:
            started_at = time.monotonic()
            status = client.status(collection_name)
            if as_json:
                print_json(status)
            else:
                print((CLEAR_SCREEN if watch and sys.stdout.isatty() else "") + _format_status(status), flush=True)
            if not watch or not any(job.state == JobState.RUNNING for job in status.jobs):
                return
            time.sleep(max(MIN_WATCH_INTERVAL_SECONDS, WATCH_INTERVAL_FACTOR * (time.monotonic() - started_at)))


def list_failures(collection_name: CollectionOption = "default", as_json: JsonOption = False) -> None:
    """List the files that could not be indexed, and why."""
    with open_client() as client:
        failures = client.collection(collection_name).failures()
    if as_json:
        for failure in failures:
            print_json(failure._asdict())
    else:
        print(format_table(["path", "reason"], failures) if failures else "No file has failed.")


def remove_images(
    paths: Annotated[list[str], typer.Argument(help="Images, folders or whole sources.")],
    collection_name: CollectionOption = "default",
    as_json: JsonOption = False,
) -> None:
    """Take images out of a collection. No file is touched."""
    with open_client() as client:
        removed_count = client.collection(collection_name).remove(*paths)
    if as_json:
        print_json({"removed": removed_count})
    else:
        print(f"Removed {removed_count:,} images.")


def drop_collection(
    name: Annotated[str | None, typer.Argument(help="The collection, if not given by -c.")] = None,
    collection_name: CollectionFilterOption = None,
    is_confirmed: Annotated[bool, typer.Option("--yes", "-y", help="Don't ask in a terminal.")] = False,
) -> None:
    """Delete a collection. No file is touched."""
    if not (name := name or collection_name or ("default" if is_confirmed else None)):
        raise typer.BadParameter("Name the collection to drop, as in `lookalike drop -c default`.")
    with open_client() as client:
        collection = client.collection(name)
        if not is_confirmed and sys.stdin.isatty():
            typer.confirm(f"Drop {name!r} and its {collection.status().images:,} indexed images?", abort=True)
        collection.drop()
    print(f"Dropped {name!r}.")


def freeze_model(
    collection_name: CollectionOption = "default",
    unfreeze: Annotated[bool, typer.Option("--off", help="Let it be refitted as it grows again.")] = False,
) -> None:
    """Keep a collection's model, and so its vectors, as they are."""
    with open_client() as client:
        client.collection(collection_name).freeze(not unfreeze)
    print(f"{collection_name!r} is refitted {'as it grows' if unfreeze else 'only when you run `lookalike refit`'}.")


def grant_read_access(
    role: Annotated[str, typer.Argument(help="A PostgreSQL role. It is created if need be.")],
) -> None:
    """Let a role query every collection and change nothing."""
    with open_client() as client:
        client.grant_reading(role)
    print(f"{role!r} can read the collections. If it is new, set its password in `lookalike sql`: \\password {role}")


def _format_status(status: "Status") -> str:
    if status.collections:
        workers = ", ".join(f"{worker.name} ({worker.processes} processes)" for worker in status.workers)
        workers_line = escape_control_characters(f"Workers: {workers or 'none running'}")
        sections = [_format_collections(status), *map(_format_job, status.jobs), workers_line]
    else:
        sections = ["There is no collection yet. Create one with `lookalike index SOURCE`."]
    if status.broker_error:
        sections.append(escape_control_characters(f"The broker is down, so no job can advance. {status.broker_error}"))
    return "\n\n".join(sections)


def _format_collections(status: "Status") -> str:
    rows = [
        [
            collection.name,
            *(f"{count:,}" for count in (collection.images, collection.contents, collection.failed)),
            collection.preset or "custom",
            f"{collection.model} (frozen)" if collection.frozen else collection.model,
            collection.length,
        ]
        for collection in status.collections
    ]
    return format_table(["collection", "images", "distinct", "failed", "recipe", "model", "length"], rows)


def _format_job(job: "JobStatus") -> str:
    from lookalike.cli.progress import format_progress

    state = f"{job.stage} {format_progress(job)}".strip() if job.state == JobState.RUNNING else job.state
    slowest_first = sorted(job.timings.items(), key=lambda timing: -timing[1])
    timings = ", ".join(f"{step} {format_duration(seconds)}" for step, seconds in slowest_first)
    details = [job.waiting and f"Waiting: {job.waiting}", job.error, *job.notes, timings and f"Worker time: {timings}"]
    heading = f"Job {job.id}, {job.kind} {job.collection}: {state} ({format_duration(job.seconds)})"
    return "\n".join(map(escape_control_characters, [heading, *(f"  {detail}" for detail in details if detail)]))
