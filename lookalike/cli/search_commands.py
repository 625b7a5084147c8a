"""The commands that query a collection: `search`, `encode` and `sql`."""

import sys
from typing import TYPE_CHECKING, Annotated, Any

import typer

from lookalike.cli.options import CollectionOption, CropOption, HtmlOption, JsonOption
from lookalike.cli.output import check_output_path, format_table, print_json, print_stderr, write_file
from lookalike.cli.session import open_client
from lookalike_core.errors import InvalidRequest
from lookalike_core.paths import escape_control_characters

if TYPE_CHECKING:
    from lookalike.client import Client
    from lookalike.search.results import Results


def search_images(
    images: Annotated[list[str], typer.Argument(help="Query images: files, URLs or indexed paths.")],
    collection_name: CollectionOption = "default",
    k: Annotated[int, typer.Option("-k", metavar="N", help="Results for each query.")] = 10,
    crop: CropOption = None,
    where: Annotated[
        list[str] | None,
        typer.Option("--where", metavar="FILTER", help="Such as 'taken_at>=2024-01-01' or 'folder=trips'."),
    ] = None,
    offset: Annotated[int, typer.Option("--offset", metavar="N", help="Skip this many results.")] = 0,
    max_distance: Annotated[
        float | None, typer.Option("--max-distance", metavar="D", help="Leave out results farther than this.")
    ] = None,
    together: Annotated[bool, typer.Option("--together", help="Treat the images as examples of one query.")] = False,
    expand: Annotated[bool, typer.Option("--expand", help="Search again with the best results added.")] = False,
    verify: Annotated[bool, typer.Option("--verify", help="Confirm and re-rank by matching local features.")] = False,
    exact: Annotated[bool, typer.Option("--exact", help="Compare with every vector, without the index.")] = False,
    as_json: JsonOption = False,
    html_path: HtmlOption = None,
) -> None:
    """Find the images most like each query."""
    queries: list[Any] = [images] if together else list(images)
    check_output_path(html_path)
    with open_client() as client:
        collection = client.collection(collection_name)
        searches = collection.search_many(
            queries,
            k,
            crop=_parse_crop(crop),
            where=where or (),
            offset=offset,
            max_distance=max_distance,
            exact=exact,
            expand=expand,
            verify=verify,
            skip_unreadable=len(queries) > 1,
        )
        contact_sheet_results, has_errors = [], False
        printed_notes: set[str] = set()
        for results in searches:
            if results.error:
                print_stderr(results.error)
                has_errors = True
            for note in results.notes:
                if note not in printed_notes:
                    printed_notes.add(note)
                    print_stderr(note)
            if as_json:
                print_json(results.to_json())
            elif not results.error:
                print_results(results, offset, show_query=len(queries) > 1)
            if html_path:
                contact_sheet_results.append(results)
        if html_path:
            write_file(html_path, collection.contact_sheet(contact_sheet_results))
    if has_errors:
        raise typer.Exit(1)


def encode_images(
    images: Annotated[list[str], typer.Argument(help="Files or URLs. They needn't be indexed.")],
    collection_name: CollectionOption = "default",
    crop: CropOption = None,
    as_json: JsonOption = False,
) -> None:
    """Print each image's vector, to use in SQL."""
    with open_client() as client:
        for image in images:
            vector = client.collection(collection_name).encode(image, _parse_crop(crop))
            if as_json:
                print_json({"path": image, "embedding": vector})
            else:
                print("[" + ",".join(map(str, vector)) + "]")


def run_sql(
    query: Annotated[str | None, typer.Argument(help="With none, open psql on the database.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Run SQL. Each collection is the view collections.NAME."""
    with open_client() as client:
        if query is None and not as_json:
            raise typer.Exit(_run_psql(client))
        columns, rows = client.operations.execute_sql(
            query or sys.stdin.read(), lambda size: sys.stdin.buffer.read(size), sys.stdout.buffer.write
        )
    if as_json:
        for row in rows:
            print_json(dict(zip(columns, row, strict=True)))
    elif columns:
        print(format_table(columns, rows))


def print_results(results: "Results", offset: int = 0, show_query: bool = False) -> None:
    """Print `results` as a table with ranks from `offset` + 1. With `show_query`, print the query's name first."""
    if show_query:
        print(f"\n{escape_control_characters(results.query)}")
    is_verified = any(result.verification for result in results)
    rows = []
    for rank, result in enumerate(results, offset + 1):
        box = result.box and ",".join(map(str, result.box))
        verification_cells = [result.verification, result.inliers, box] if is_verified else []
        copies = f"  (+{len(result.copies):,} identical)" if result.copies else ""
        rows.append([rank, f"{result.distance:.4f}", f"{result.score:.2f}", *verification_cells, result.path + copies])
    header = ["#", "distance", "score", *(["verification", "inliers", "box"] if is_verified else []), "path"]
    print(format_table(header, rows) if rows else "No results.")


def _parse_crop(text: str | None) -> list[int] | None:
    try:
        return None if text is None else [round(float(number)) for number in text.split(",")]
    except (ValueError, OverflowError):
        raise InvalidRequest(f"--crop takes four numbers, X,Y,W,H, such as 10,20,300,200, not {text!r}.") from None


def _run_psql(client: "Client") -> int:
    """Run an interactive psql session, and return its exit status."""
    import signal
    import subprocess

    command, environment = client.operations.build_psql_command()
    signal.signal(signal.SIGINT, lambda *_: None)  # psql handles Ctrl-C, to cancel a query.
    return subprocess.run(command, env=environment).returncode
