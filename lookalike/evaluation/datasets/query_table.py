"""Reads ground truth from a CSV, TSV or JSON Lines table with the columns `query` and `relevant`."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from lookalike.evaluation.datasets.dataset import GroundTruth, Query
from lookalike.evaluation.datasets.image_names import NameResolver
from lookalike_core.errors import InvalidRequest
from lookalike_sources.manifests import ManifestError, MissingPathColumnError, encode_path, read_manifest_rows

TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson")
RELEVANT_COLUMN_PATTERN = re.compile(r"relevant([ _-]?(images?|\d+))?")
LAYOUT_HINT = "It needs a header with the columns query and relevant, and to be saved as UTF-8."


def read_ground_truth(location: Path, images: Sequence[str]) -> GroundTruth:
    """Read the table `location`, or the only table in the directory `location`.

    A name is a path relative to the table, or the end of a path in `images`. A query is ignored in its own ranking
    unless the table lists it as relevant.
    """
    table_path = location if location.is_file() else _find_only_table(location)
    resolver = NameResolver(images)

    def resolve_name(name: str) -> str | None:
        path = os.path.normpath(table_path.parent / name)
        # Path.is_file raises on a name that is too long, such as a cell with many names.
        return path if os.path.isfile(path) else resolver.find_path(name)  # noqa: PTH113

    relevant_by_query: dict[str, set[str]] = defaultdict(set)
    missing_names = []
    for query_name, cells in _read_rows(table_path):
        relevant_names = [name for cell in cells for name in ([cell] if resolve_name(cell) else _split_cell(cell))]
        missing_names += [name for name in (query_name, *relevant_names) if not resolve_name(name)]
        if query_path := resolve_name(query_name):
            relevant_by_query[query_path].update(filter(None, map(resolve_name, relevant_names)))
    queries = [
        Query(path, frozenset(relevant), ignored=frozenset({path} - relevant))
        for path, relevant in sorted(relevant_by_query.items())
    ]
    return GroundTruth(queries, missing_names)


def _find_only_table(directory: Path) -> Path:
    paths = sorted(path for path in directory.glob("[!.]*") if path.suffix.lower() in TABLE_SUFFIXES)
    if len(paths) != 1:
        raise InvalidRequest(f"{directory} holds {len(paths)} CSV, TSV or JSON Lines files. Give the path of a table.")
    return paths[0]


def _read_rows(table_path: Path) -> Iterator[tuple[str, list[str]]]:
    """Yield the query name and the `relevant` cells of each row of `table_path`."""
    try:
        with table_path.open("rb") as file:
            rows = list(read_manifest_rows(file, os.fsencode(table_path), path_column="query"))
        if not any(RELEVANT_COLUMN_PATTERN.fullmatch(column) for _, columns in rows for column in columns):
            raise ManifestError(f"it names no relevant image. {LAYOUT_HINT}")
        for query_name, columns in rows:
            values = [value for column, value in columns.items() if RELEVANT_COLUMN_PATTERN.fullmatch(column)]
            items = [item for value in values for item in (value if isinstance(value, list) else [value])]
            cells = [os.fsdecode(encode_path(str(item))) for item in items]
            if query_name:
                yield os.fsdecode(query_name), cells
            elif cells:
                raise ManifestError(f"the row of {cells[0]} has no query. Repeat the query in each of its rows.")
    except OSError as error:
        raise InvalidRequest(f"Can't read the table {table_path}: {error.strerror}. Check the path.") from error
    except MissingPathColumnError:
        raise InvalidRequest(
            f"Can't read the table {table_path}: it has no column named query. {LAYOUT_HINT}"
        ) from None
    except ManifestError as error:
        raise InvalidRequest(f"Can't read the table {table_path}: {error}") from None


def _split_cell(cell: str) -> list[str]:
    """Split `cell` into names. Spaces are separators only if it contains no other separator."""
    names = re.split(r"[,;|\n]", cell)
    return [name.strip() for name in names if name.strip()] if len(names) > 1 else cell.split()
