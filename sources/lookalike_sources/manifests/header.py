"""Find the header of a CSV file or worksheet, and align the records below it."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from lookalike_sources.locations import is_url
from lookalike_sources.manifests.rows import describe_path_column, encode_path, is_path_column
from lookalike_sources.path_filter import has_image_suffix

HEADER_SEARCH_LINE_COUNT = 50  # Titles and blank rows may precede the header.

NumberedRecord = tuple[int, list[str]]
"""The 1-based number of a record's first line, and its cells."""


class Header(NamedTuple):
    line_index: int
    """Counted from 0."""
    delimiter: str
    cells: list[str]


def is_image_reference(cell: str) -> bool:
    """Return True if `cell` is a URL or has an image suffix."""
    return has_image_suffix(encode_path(cell)) or is_url(encode_path(cell))


def find_header(candidates_by_line: Iterable[Sequence[Header]], path_column: str | None) -> Header | None:
    """Return the widest candidate that has a path column and precedes the first image reference, or None.

    Each item of `candidates_by_line` holds one line, split with each possible delimiter. The widest candidate is chosen
    because a title may also contain a word such as `Photo`. If `path_column` is None, conventional names are accepted.
    """
    headers = []
    for candidates in candidates_by_line:
        if any(is_image_reference(cell) for candidate in candidates for cell in candidate.cells):
            break
        headers += [header for header in candidates if any(is_path_column(cell, path_column) for cell in header.cells)]
    return max(headers, key=lambda header: sum(map(bool, header.cells)), default=None)


def describe_missing_header(path_column: str | None) -> str:
    return (
        f"none of the first {HEADER_SEARCH_LINE_COUNT} lines is a header with a column "
        f"{describe_path_column(path_column)}"
    )


def align_records(records: Iterable[NumberedRecord], header: Header) -> Iterator[NumberedRecord]:
    """Pad or truncate each of `records` to the width of `header`. Omit blank records and repetitions of `header`."""
    column_count = len(header.cells)
    for line_number, cells in records:
        aligned_cells = (cells + [""] * column_count)[:column_count]
        if any(aligned_cells) and aligned_cells != header.cells:  # Concatenated exports repeat their header.
            yield line_number, aligned_cells
