"""Detect and convert numbers with a decimal comma, as spreadsheets export them in Europe and South America."""

import re
from collections.abc import Iterable, Sequence

GROUP_SEPARATOR_PATTERN = re.compile("[. '\u2019\u00a0\u202f]")
DECIMAL_COMMA_PATTERN = re.compile(
    rf"-?(?:[1-9]\d{{0,2}}(?:{GROUP_SEPARATOR_PATTERN.pattern}\d{{3}})+|0|[1-9]\d*)(?:,\d+(?:[eE][-+]?\d+)?)?", re.ASCII
)
AMBIGUOUS_NUMBER_PATTERN = re.compile(r"-?[1-9]\d{0,2},\d{3}")  # In English, this comma is a thousands separator.
NUMERIC_TEXT_PATTERN = re.compile(r"-?\d[\d., ]*")


def find_decimal_comma_columns(rows: Iterable[Sequence[str]]) -> set[int]:
    """Return the indexes of the columns in `rows` that have a value like `12,50` and none like `12.5` or `1,2,3`."""
    confirmed_indexes, rejected_indexes = set(), set()
    for cells in rows:
        for index, cell in enumerate(cells):
            if "," not in cell and "." not in cell:
                continue
            if DECIMAL_COMMA_PATTERN.fullmatch(cell):
                if "," in cell and not AMBIGUOUS_NUMBER_PATTERN.fullmatch(cell):
                    confirmed_indexes.add(index)
            elif NUMERIC_TEXT_PATTERN.fullmatch(cell):
                rejected_indexes.add(index)
    return confirmed_indexes - rejected_indexes


def convert_decimal_comma(cell: str) -> str:
    """Convert a `cell` like `1.234,50` to `1234.50`. Return a `cell` that is not a number unchanged."""
    return GROUP_SEPARATOR_PATTERN.sub("", cell).replace(",", ".") if DECIMAL_COMMA_PATTERN.fullmatch(cell) else cell
