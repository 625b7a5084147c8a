"""The commands that start and stop servers and workers, migrate the schema, and run the demo."""

import os
import socket
import time
from pathlib import Path
from typing import Annotated

import typer

from lookalike.cli.job_reporting import follow_index_job
from lookalike.cli.options import PresetOption, WorkersOption
from lookalike.cli.output import check_output_path, print_stderr, write_file
from lookalike.cli.search_commands import print_results
from lookalike.cli.session import create_servers, open_client
from lookalike_core.paths import escape_control_characters

DEFAULT_DEMO_PAGE = Path("lookalike-demo.html")


def start_services(workers: WorkersOption = None) -> None:
    """Keep servers, workers and a warm encoder running until `down`."""
    with open_client(workers, for_jobs=True) as client:
        client.up()
        print_stderr("Lookalike is up until `lookalike down`. Connect psql to:")
        operations = client.operations
        print(client.database_url if operations.has_embedded_database else operations.get_redacted_database_url())


def stop_services() -> None:
    """Stop what `up` or --detach started. Unfinished jobs resume with the next `index` or `up`."""
    if create_servers().stop_services():
        print("Lookalike is down.")
    else:
        print("Other commands are using the servers, which stop with the last of them.")


def migrate_schema() -> None:
    """Create or upgrade the schema. Every other command does so too, when it is due."""
    with open_client() as client:
        print(client.operations.migrate_schema() or "The database is up to date.")


def run_foreground_worker(
    workers: WorkersOption = None,
    check: Annotated[bool, typer.Option("--check", help="Exit 0 if the broker and a local worker are up.")] = False,
) -> None:
    """Do queued work in the foreground. With --workers 0, only the periodic work."""
    if check:
        raise typer.Exit(_check_worker_health())

    from lookalike_workers.worker import run_worker

    servers = create_servers(workers)
    try:
        servers.start_services(servers.broker, servers.database)
        raise typer.Exit(run_worker(servers.settings))
    finally:
        servers.close()


def serve_http(
    port: Annotated[int, typer.Option("--port", min=0, max=65535)] = 8000,
    host: Annotated[str, typer.Option("--host", help="Any address but loopback needs LOOKALIKE_TOKEN.")] = "127.0.0.1",
    roots: Annotated[
        list[str] | None,
        typer.Option("--root", metavar="SOURCE", help="A folder or URL under which callers may queue sources."),
    ] = None,
) -> None:
    """Serve the HTTP API and the web page."""
    from lookalike.embedded.managed_service import PYTHON_MODULE_COMMAND

    # Importing `lookalike_api` would create an import cycle, so the server replaces this process instead.
    command = [*PYTHON_MODULE_COMMAND, "lookalike_api", host, str(port), *(roots or ())]
    os.execv(command[0], command)


def run_demo(
    images: Annotated[str | None, typer.Argument(help="A folder. With none, scikit-image's sample photos.")] = None,
    html_path: Annotated[
        Path, typer.Option("--html", metavar="FILE", help="The contact sheet to write.")
    ] = DEFAULT_DEMO_PAGE,
    preset: PresetOption = None,
    workers: WorkersOption = None,
) -> None:
    """Index a folder into the collection `demo`, search it, and write a contact sheet."""
    check_output_path(html_path)
    started_at = time.monotonic()
    with open_client(workers, for_jobs=True) as client:
        from lookalike import demo

        collection = client.collection(demo.COLLECTION_NAME)
        directory = images or demo.write_sample_photos(client.operations.home / "samples")
        follow_index_job(client, collection, collection.submit(directory, preset=preset), started_at)
        searches = demo.run_sample_searches(client, directory)
        print_results(searches[0], show_query=True)
        write_file(html_path, collection.contact_sheet(searches))


def _check_worker_health() -> int:
    """Print whether the broker and a worker on this host are up, and return the exit status."""
    with open_client() as client:
        is_alive = client.operations.has_live_worker(socket.gethostname())
        broker_error = client.operations.get_broker_error()
    if broker_error:
        print(escape_control_characters(f"The broker is down, so no worker receives work. {broker_error}"))
        return 1
    print("A worker is alive on this host." if is_alive else "No worker is alive on this host.")
    return 0 if is_alive else 1
