"""Read Excel workbooks. Every value becomes the string that a CSV export of the worksheet would contain."""

import re
import warnings
from collections.abc import Iterator
from contextlib import closing
from datetime import date, datetime, time
from itertools import chain, islice
from typing import Any, BinaryIO

from lookalike_sources.manifests.header import (
    HEADER_SEARCH_LINE_COUNT,
    Header,
    align_records,
    describe_missing_header,
    find_header,
)
from lookalike_sources.manifests.rows import ManifestError, ManifestRow, MissingPathColumnError, make_manifest_row

EXCEL_SIGNIFICANT_DIGITS = 15  # Excel displays this many, which hides binary rounding error.


def read_xlsx_rows(file: BinaryIO, path_column: str | None) -> Iterator[ManifestRow]:
    """Yield the rows of each visible worksheet in `file` that has a path column. A formula gives its cached result."""
    import openpyxl

    warnings.filterwarnings("ignore", module=r"openpyxl\.")  # It warns of features that saving the file would lose.
    has_header = False
    try:
        with closing(openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)) as workbook:
            for sheet in workbook.worksheets:
                if sheet.sheet_state != "visible":
                    continue
                sheet.reset_dimensions()  # Some exporters declare the range A1:A1, and openpyxl would stop there.
                rows = ([_format_cell(cell) for cell in row] for row in sheet.iter_rows())
                first_rows = list(islice(rows, HEADER_SEARCH_LINE_COUNT))
                candidates_by_line = ([Header(index, "", cells)] for index, cells in enumerate(first_rows))
                if header := find_header(candidates_by_line, path_column):
                    has_header = True
                    records = enumerate(chain(first_rows[header.line_index + 1 :], rows), header.line_index + 2)
                    for row_number, cells in align_records(records, header):
                        record = dict(zip(header.cells, cells, strict=True))
                        yield make_manifest_row(record, f"row {row_number} of {sheet.title!r}", path_column)
    except ManifestError:
        raise
    except Exception as error:  # openpyxl propagates the exceptions of zipfile, zlib and its XML parser, among others.
        raise ManifestError(f"it is not a valid .xlsx workbook ({error}). Save it again, without a password.") from None
    if not has_header:
        raise MissingPathColumnError(f"in every worksheet, {describe_missing_header(path_column)}")


def _format_cell(cell: Any) -> str:
    value = cell.value
    if value is None:
        return ""
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int) and re.fullmatch("0+", cell.number_format):  # The format 000 displays 7 as 007.
        return str(value).zfill(len(cell.number_format))
    if isinstance(value, float):
        return f"{value:.{EXCEL_SIGNIFICANT_DIGITS}g}"
    if isinstance(value, datetime) and value.time() == time():
        return value.date().isoformat()
    return value.isoformat() if isinstance(value, date | time) else str(value).strip()
