"""Read CSV, TSV and plain lists of paths, as programs and spreadsheets export them. Every value is a string."""

import csv
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import BinaryIO, TextIO

from lookalike_sources.manifests.decimals import convert_decimal_comma, find_decimal_comma_columns
from lookalike_sources.manifests.header import (
    HEADER_SEARCH_LINE_COUNT,
    Header,
    NumberedRecord,
    align_records,
    describe_missing_header,
    find_header,
    is_image_reference,
)
from lookalike_sources.manifests.quoting import split_records
from lookalike_sources.manifests.rows import (
    ManifestEncodingError,
    ManifestRow,
    MissingPathColumnError,
    encode_path,
    make_manifest_row,
    open_text,
)

DELIMITERS = ",;\t|"


def read_csv_rows(file: BinaryIO, encoding: str, path_column: str | None, may_be_list: bool) -> Iterator[ManifestRow]:
    """Yield the rows of `file`, detecting its header and delimiter.

    If `may_be_list` is True, a file without a multi-column header has one path per line, even if that path contains a
    delimiter. A file may omit the header only if `path_column` is None.
    """
    with open_text(file, encoding) as text:
        first_lines = list(islice(text, HEADER_SEARCH_LINE_COUNT))
        for line_number, line in enumerate(first_lines, 1):
            if "\0" in line:  # Typical of UTF-16 that is decoded as UTF-8.
                raise ManifestEncodingError(f"line {line_number}, which has NUL bytes,")
        candidates_by_line = (
            [Header(line_index, delimiter, _split_line(line, delimiter)) for delimiter in DELIMITERS]
            for line_index, line in enumerate(first_lines)
        )
        header = find_header(candidates_by_line, path_column)
        if header and (len(header.cells) > 1 or not may_be_list):
            yield from _read_table_rows(text, header, path_column)
        elif may_be_list and (header or not path_column):
            yield from _read_list_rows(_read_lines_below(text, header))
        elif not path_column and all(_is_single_image(line) for line in first_lines if line.strip()):
            yield from _read_table_rows(text, Header(-1, ",", ["path"]), path_column)
        else:
            raise MissingPathColumnError(describe_missing_header(path_column))


def _split_line(line: str, delimiter: str) -> list[str]:
    """Return the cells of `line`, or an empty list if it is not valid CSV."""
    with suppress(csv.Error):
        return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]
    return []


def _is_single_image(line: str) -> bool:
    cells = _split_line(line, ",")
    return len(cells) == 1 and is_image_reference(cells[0])


def _read_lines_below(text: TextIO, header: Header | None) -> Iterator[str]:
    """Rewind `text`, and return the lines that follow `header`, or all lines if `header` is None."""
    text.seek(0)
    return islice(text, header.line_index + 1 if header else 0, None)


def _read_table_rows(text: TextIO, header: Header, path_column: str | None) -> Iterator[ManifestRow]:
    def read_records() -> Iterator[NumberedRecord]:
        return align_records(split_records(_read_lines_below(text, header), header, path_column), header)

    # Locales with a decimal comma use another delimiter. The meaning of `1.234` depends on the other values in its
    # column, so those files are read twice.
    decimal_comma_indexes: set[int] = set()
    if header.delimiter != ",":
        decimal_comma_indexes = find_decimal_comma_columns(cells for _, cells in read_records())
    for line_number, cells in read_records():
        for index in decimal_comma_indexes:
            cells[index] = convert_decimal_comma(cells[index])
        yield make_manifest_row(dict(zip(header.cells, cells, strict=True)), f"line {line_number}", path_column)


def _read_list_rows(lines: Iterable[str]) -> Iterator[ManifestRow]:
    """Yield a row for each of `lines`. A line that starts with `#` is a comment, unless it is an image reference."""
    for line in lines:
        path = line.strip()
        if len(path) > 1 and path[0] == path[-1] == '"':  # Excel and Windows' "Copy as path" add quotation marks.
            path = path[1:-1].replace('""', '"')
        if path and (not path.startswith("#") or is_image_reference(path)):
            yield encode_path(path), {}
