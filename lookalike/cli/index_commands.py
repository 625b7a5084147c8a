"""The commands that queue and cancel jobs: `index`, `refit`, `retry` and `cancel`."""

import time
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from lookalike.cli.job_reporting import (
    detach_from_job,
    follow_index_job,
    print_summary,
    wait_for_background_refits,
    wait_for_job,
)
from lookalike.cli.options import (
    CollectionFilterOption,
    CollectionOption,
    DetachOption,
    JsonOption,
    PresetOption,
    RecipeOption,
    TrainOption,
    WorkersOption,
)
from lookalike.cli.output import format_duration, print_json, print_stderr
from lookalike.cli.session import open_client
from lookalike_core.errors import InvalidRequest, Unavailable

if TYPE_CHECKING:
    from lookalike.client import Client
    from lookalike.collection import Collection
    from lookalike.jobs import Job

MIN_WATCH_INTERVAL_SECONDS = 2
WATCH_INTERVAL_FACTOR = 10  # The interval is this multiple of the last scan's duration, which bounds the load.


def index_sources(
    sources: Annotated[
        list[str] | None,
        typer.Argument(
            help="Folders, files, globs, lists, tables, archives or URLs. With none, rescan the known ones."
        ),
    ] = None,
    collection_name: CollectionOption = "default",
    preset: PresetOption = None,
    recipe: RecipeOption = None,
    train: TrainOption = None,
    model_from: Annotated[
        str | None,
        typer.Option(
            "--model-from", metavar="NAME", help="Share this collection's model, so that SQL can compare the two."
        ),
    ] = None,
    exclude: Annotated[
        list[str] | None,
        typer.Option("--exclude", metavar="GLOB", help="Leave these out, in later scans too. '' clears them."),
    ] = None,
    gps: Annotated[
        bool | None, typer.Option("--gps/--no-gps", help="Store, or erase, where photos were taken.")
    ] = None,
    encoding: Annotated[
        str | None,
        typer.Option(
            "--encoding", metavar="NAME", help="The tables' text encoding, such as cp1252, in later scans too."
        ),
    ] = None,
    remove_missing: Annotated[
        bool, typer.Option("--remove-missing", help="Remove missing files' images even if their drive seems absent.")
    ] = False,
    watch: Annotated[bool, typer.Option("--watch", help="Keep scanning for changes until Ctrl-C.")] = False,
    workers: WorkersOption = None,
    detach: DetachOption = False,
    as_json: JsonOption = False,
) -> None:
    """Add images to a collection, or bring it up to date."""
    started_at = time.monotonic()
    if watch and detach:
        raise InvalidRequest("--watch keeps this command running, so it can't be combined with --detach.")
    patterns = None if exclude is None else [pattern for pattern in exclude if pattern]
    with _open_job_client(workers, detach) as client:
        collection = client.collection(collection_name)
        submit_job = partial(
            collection.submit,
            *sources or (),
            preset=preset,
            recipe=recipe,
            train=train,
            model_from=model_from,
            exclude=patterns,
            gps=gps,
            encoding=encoding,
        )
        # Only the first scan gets --remove-missing, since a drive may be unmounted later under --watch.
        job = submit_job(remove_missing=remove_missing)
        if detach:
            detach_from_job(client, job, as_json)
            return
        follow_index_job(client, collection, job, started_at, as_json)
        if watch:
            _watch_sources(collection, submit_job, as_json)


def refit_model(
    collection_name: CollectionOption = "default",
    preset: PresetOption = None,
    recipe: RecipeOption = None,
    train: TrainOption = None,
    refit_vocabularies: Annotated[
        bool, typer.Option("--vocabularies", help="Fit the vocabularies again too, which reads every file.")
    ] = False,
    workers: WorkersOption = None,
    detach: DetachOption = False,
    as_json: JsonOption = False,
) -> None:
    """Fit a new model, or change the recipe. Searches go on meanwhile."""
    started_at = time.monotonic()
    with _open_job_client(workers, detach) as client:
        collection = client.collection(collection_name)
        job = collection.refit(preset=preset, recipe=recipe, train=train, vocabularies=refit_vocabularies)
        if detach:
            detach_from_job(client, job, as_json)
            return
        for note in wait_for_job(job).notes:
            print_stderr(note)
        wait_for_background_refits(client, collection)
        status, seconds = collection.status(), time.monotonic() - started_at
        if as_json:
            print_json(
                {"model": status.model, "images": status.images, "length": status.length, "seconds": round(seconds, 2)}
            )
        else:
            duration = format_duration(seconds)
            print(f"Refitted {status.images:,} images in {duration}. Their model is now {status.model}.")


def retry_failures(
    collection_name: CollectionOption = "default",
    workers: WorkersOption = None,
    detach: DetachOption = False,
    as_json: JsonOption = False,
) -> None:
    """Try failed files again, and resume indexing that failed or was cancelled."""
    started_at = time.monotonic()
    with _open_job_client(workers, detach) as client:
        collection = client.collection(collection_name)
        job = collection.retry()
        if detach:
            detach_from_job(client, job, as_json)
        else:
            follow_index_job(client, collection, job, started_at, as_json)


def cancel_jobs(
    job: Annotated[int | None, typer.Argument(help="A job's number. With none, every job of the collection.")] = None,
    collection_name: CollectionFilterOption = None,
) -> None:
    """Stop jobs. What they have stored stays, and the same command resumes them."""
    with open_client() as client:
        job_ids = [job] if job is not None else [status.id for status in client.jobs(collection_name or "default")]
        canceled_ids = [job_id for job_id in job_ids if client.job(job_id).cancel()]
    print("\n".join(f"Cancelled job {job_id}." for job_id in canceled_ids) or "No such job is running.")


def _open_job_client(workers: int | None, detach: bool) -> "Client":
    """Open a client for jobs. With `detach` and an external database, start no workers unless a count is configured."""
    from lookalike_core.settings import load_settings

    if detach and (settings := load_settings(workers=workers)).database_url and settings.workers is None:
        workers = 0
    return open_client(workers, for_jobs=True)


def _watch_sources(collection: "Collection", submit_job: Callable[[], "Job"], as_json: bool) -> None:
    """Call `submit_job` repeatedly, and report each scan that finds a change or a new problem.

    Unlike file system events, polling works on every kind of source and mount.
    """
    print_stderr("Watching for changes. Ctrl-C stops.")
    interval_seconds, last_problems = float(MIN_WATCH_INTERVAL_SECONDS), None
    while True:
        time.sleep(interval_seconds)
        problems: object = None
        try:
            job = submit_job()
            summary = job.wait()
            problems = summary.failed, summary.notes
            if summary.indexed or summary.updated or summary.removed or (problems != last_problems and any(problems)):
                print_summary(collection, summary, summary.seconds, as_json)
            scan_seconds = job.status().timings.get("scan", 0)
            interval_seconds = max(MIN_WATCH_INTERVAL_SECONDS, WATCH_INTERVAL_FACTOR * scan_seconds)
        except Unavailable as error:
            if (problems := str(error)) != last_problems:
                print_stderr(f"Waiting: {error}")
        last_problems = problems
