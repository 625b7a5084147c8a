"""Split CSV and TSV lines into records, and detect unbalanced quotation marks that would merge several records."""

import csv
from collections import deque
from collections.abc import Iterable, Iterator

from lookalike_sources.manifests.header import Header, NumberedRecord, is_image_reference
from lookalike_sources.manifests.rows import ManifestError, encode_path, parse_header
from lookalike_sources.path_filter import has_image_suffix


class _LineBuffer:
    """An iterator over `lines` that retains the lines of the current record, so that they can be parsed again."""

    def __init__(self, lines: Iterable[str]) -> None:
        self._lines = iter(lines)
        self._pending_lines: deque[str] = deque()
        self.record_lines: list[str] = []

    def __iter__(self) -> "_LineBuffer":
        return self

    def __next__(self) -> str:
        self.record_lines.append(self._pending_lines.popleft() if self._pending_lines else next(self._lines))
        return self.record_lines[-1]

    def rewind_to_second_line(self) -> None:
        """End the current record after its first line. The iterator yields its other lines again."""
        self._pending_lines.extendleft(reversed(self.record_lines[1:]))
        del self.record_lines[1:]


def split_records(lines: Iterable[str], header: Header, path_column: str | None) -> Iterator[NumberedRecord]:
    """Yield (line number, cells) for each record in the `lines` that follow `header`.

    Spreadsheets quote TSV like CSV, whereas programs usually write it unquoted. A TSV line with invalid quoting is
    therefore split at its tabs. Invalid quoting in CSV raises ManifestError.
    """
    names, path_name = parse_header(tuple(header.cells), path_column)
    path_index, column_count = names.index(path_name), len(names)
    buffer = _LineBuffer(lines)
    reader = csv.reader(buffer, delimiter=header.delimiter, skipinitialspace=True, strict=True)
    line_number = header.line_index + 2  # The 1-based number of the line below the header.
    while True:
        buffer.record_lines.clear()
        try:
            cells = next(reader)
            _check_quotes(buffer.record_lines, cells, header, path_index)
        except StopIteration:
            return
        except csv.Error as error:
            if header.delimiter != "\t":
                raise ManifestError(f"line {line_number} is malformed ({error}). Check its quotation marks.") from None
            buffer.rewind_to_second_line()
            cells = buffer.record_lines[0].split("\t")
        cells = [cell.strip() for cell in cells]
        if any(cells[column_count:]):
            raise ManifestError(
                f"line {line_number} has more cells than the header. Quote values that contain {header.delimiter!r}."
            )
        yield line_number, cells
        line_number += len(buffer.record_lines)


def _check_quotes(lines: list[str], cells: list[str], header: Header, path_index: int) -> None:
    """Raise csv.Error if parsing the physical `lines` as the single record `cells` merged separate rows or cells.

    The check splits `lines` again without quoting. It fails if that split has more images in column `path_index` than
    `cells` has, or if it has only complete rows while `cells` has no image.
    """
    column_count = len(header.cells)
    if len(lines) == 1 and len(cells) >= column_count:
        return
    unquoted_rows = [line.split(header.delimiter) for line in lines if line.strip()]
    image_row_count = sum(_is_image_row(row, path_index, column_count) for row in unquoted_rows)
    has_image = path_index < len(cells) and is_image_reference(cells[path_index].strip())
    are_rows_complete = all(len(row) == column_count for row in unquoted_rows)
    if len(lines) == 1:
        if unquoted_rows and are_rows_complete and (header.delimiter == "\t" or image_row_count > has_image):
            raise csv.Error("a quotation mark opens a value that contains the following cells")
    elif image_row_count > has_image or (are_rows_complete and not has_image):  # A path need not have a suffix.
        raise csv.Error("a quotation mark opens a value that contains the following rows")


def _is_image_row(cells: list[str], path_index: int, column_count: int) -> bool:
    """Return True if the physical line `cells` is a row with an image in column `path_index`.

    A line with only a URL or a file name does not qualify, because it may be part of a multiline value.
    """
    if len(cells) < max(path_index + 1, min(column_count, 2)) or cells[path_index].count('"') % 2:
        return False
    path = cells[path_index].strip().strip('"')
    return is_image_reference(path) if len(cells) == column_count else has_image_suffix(encode_path(path))
