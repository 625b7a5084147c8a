"""The `duplicates` command."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from lookalike.cli.options import CollectionOption, HtmlOption, JsonOption
from lookalike.cli.output import check_output_path, format_table, print_json, print_stderr, write_file
from lookalike.cli.session import open_client

if TYPE_CHECKING:
    from lookalike.client import Client
    from lookalike.collection import Collection
    from lookalike.duplicates.groups import DuplicateReport, Link


def find_duplicates(
    collection_name: CollectionOption = "default",
    against: Annotated[
        str | None,
        typer.Option(
            "--against",
            metavar="NAME",
            help="List the pictures that this collection also has, republished copies included.",
        ),
    ] = None,
    as_json: JsonOption = False,
    csv_path: Annotated[Path | None, typer.Option("--csv", metavar="FILE", help="Also write a spreadsheet.")] = None,
    html_path: HtmlOption = None,
) -> None:
    """Group copies, and mark the file that the others derive from. No file is touched."""
    check_output_path(csv_path)
    check_output_path(html_path)
    with open_client() as client:
        from lookalike.duplicates.groups import IncompleteCheck
        from lookalike.duplicates.reports import render_csv, render_html

        report = _scan_with_progress_bar(client, client.collection(collection_name), against)
        if as_json:
            _print_json_lines(report, is_cross_collection=against is not None)
        else:
            _print_table(report, is_cross_collection=against is not None)
        if csv_path:
            write_file(csv_path, render_csv(report))
        if html_path:
            write_file(
                html_path, render_html(report, lambda image: client.collection(image.collection).thumbnail(image.id))
            )
        if report.warning and against is not None:
            raise IncompleteCheck(report)
        if report.warning:
            print_stderr(report.warning)


def _scan_with_progress_bar(client: "Client", collection: "Collection", against: str | None) -> "DuplicateReport":
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()) as progress:
        task = progress.add_task("comparing", total=None)

        def update_bar(done_count: int, total_count: int, _unreadable_count: int) -> None:
            progress.update(task, completed=done_count, total=total_count)

        return client.operations.scan_for_duplicates(collection.name, against, update_bar)


def _print_json_lines(report: "DuplicateReport", is_cross_collection: bool) -> None:
    for group in report:
        print_json(group.to_json())
    for link in report.links:
        print_stderr(f"{link.path}: {link.description}")
    if report.warning and is_cross_collection:
        print_json({"error": report.warning, "problems": report.problems})


def _print_table(report: "DuplicateReport", is_cross_collection: bool) -> None:
    """Print a row for each image and link of `report`. `is_cross_collection` adds a column for the collection."""
    rows: list[list[object]] = []
    for group_number, group in enumerate(report, 1):
        for index, image in enumerate(group.images):
            role = "copy" if image.redundant else "best" if image is group.best else "match"
            notes = [image.resolved_path and f"-> {image.resolved_path}", None if index else group.reason]
            size, note = f"{image.width}x{image.height}", "  ".join(filter(None, notes))
            rows.append([group_number, role, size, image.bytes, image.collection, image.path, note])
        rows += [[group_number, *_format_link_cells(link)] for link in group.links]
    rows += [["", *_format_link_cells(link)] for link in report.links]
    if not report:
        print("The check is incomplete, and found nothing so far." if report.problems else "No duplicates.")
    if rows:
        rows.insert(0, ["group", "", "size", "bytes", "collection", "path", "reason"])
        header, *body = (row if is_cross_collection else row[:4] + row[5:] for row in rows)
        print(format_table(list(map(str, header)), body))


def _format_link_cells(link: "Link") -> list[object]:
    return ["link", "", "", link.collection, link.path, link.description]
