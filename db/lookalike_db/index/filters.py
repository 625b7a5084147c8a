"""Parses filters such as `taken_at>=2024-01-01`, and translates them into SQL conditions on images.

A filter's field is one of BUILT_IN_FIELDS, or else a key of the image's metadata. The prefix `metadata.` selects a key
that has the name of a built-in field.
"""

import operator
import os
import re
from collections.abc import Callable
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Numeric, and_, case, cast, func, not_

from lookalike_core.errors import InvalidRequest
from lookalike_core.paths import encode_path, escape_invalid_utf8

OPERATOR_PATTERN = re.compile(r"(<=|>=|!=|<>|==|=|<|>|~)")
# A comma is a decimal comma unless three digits follow it: 1,250 may be either 1250 or 1.25.
NUMBER_PATTERN = (
    r"^\s*[-+]?(?:[0-9]{1,30}(?:\.[0-9]{0,30}|,[0-9]{1,2}|,[0-9]{4,30})?|\.[0-9]{1,30})(?:[eE][-+]?[0-9]{1,3})?\s*$"
)
# Compared as text, $100 would be less than $20.
FORMATTED_NUMBER_PATTERN = (
    r"(?:[$€£¥]\s*|[A-Z]{3}\s+)[-+]?[0-9.,]+"  # With a currency before it,
    r"|[-+]?[0-9.,]+\s*(?:[$€£¥%]|[^\W\d]{1,4})"  # a unit after it,
    r"|[-+]?[0-9.]+,[0-9.,]+|[-+]?[0-9]{1,3}(?:[\s'_][0-9]{3})+(?:[.,][0-9]+)?"  # or thousands separators.
)
DECIMAL_PATTERN = r"[-+]?[0-9]+[.,](?:[0-9]{1,2}|[0-9]{4,})"  # Three decimals are ambiguous, as above.
MAX_FILTER_CHARS = 4_000
MAX_QUOTED_CHARS = 80  # The maximum length of a user's text in an error message.
COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "=": operator.eq,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
NUMERIC_FIELDS = ("id", "width", "height", "bytes", "latitude", "longitude")
TIME_FIELDS = ("taken_at", "modified_at")
TEXT_FIELDS = ("path", "format", "camera")
FILTER_COLUMN_NAMES = (*NUMERIC_FIELDS, *TIME_FIELDS, *TEXT_FIELDS, "metadata")
BUILT_IN_FIELDS = ("folder", *NUMERIC_FIELDS, *TIME_FIELDS, *TEXT_FIELDS)


def list_key_variants(name: str) -> tuple[str, ...]:
    """Return the metadata keys that `name` refers to: a table's header is stored in lower case, other keys as given."""
    return tuple(dict.fromkeys([name, name.lower()]))


class Filter(NamedTuple):
    field: str
    operator: str
    value: str

    @classmethod
    def parse(cls, text: str) -> "Filter":
        """Parse `text`, which is a field, an operator and an optionally quoted value. Else raise InvalidRequest."""
        excerpt = escape_invalid_utf8(text)[:MAX_QUOTED_CHARS]
        parts = [part.strip() for part in OPERATOR_PATTERN.split(escape_invalid_utf8(text), maxsplit=1)]
        if len(parts) < 3 or not parts[0] or len(text) > MAX_FILTER_CHARS:
            raise InvalidRequest(
                f"Can't read the filter {excerpt!r}. Write a field, one of = != < <= > >= ~, and a value, "
                f"as in taken_at>=2024-01-01, in at most {MAX_FILTER_CHARS:,} characters."
            )
        field, symbol, value = parts
        if field == "folder":  # The value is compared with stored paths, so it needs their escaping.
            value = OPERATOR_PATTERN.split(encode_path(text), maxsplit=1)[2].strip()
        if len(value) > 1 and value[0] == value[-1] and value[0] in "'\"":
            value = value[1:-1]
        elif symbol != "~" and value.startswith(("<", ">", "=")):
            raise InvalidRequest(
                f"The filter {excerpt!r} has the unknown operator {symbol}{value[0]}. "
                "Use one of = != < <= > >= ~, or put the value in quotation marks."
            )
        return cls(field, {"==": "=", "<>": "!="}.get(symbol, symbol), value)

    def __str__(self) -> str:
        return f"{self.field}{self.operator}{self.value}"

    @property
    def metadata_keys(self) -> tuple[str, ...]:
        """The metadata keys that the field may refer to. Empty for a built-in field."""
        return () if self.field in BUILT_IN_FIELDS else list_key_variants(self.field.removeprefix("metadata."))

    @property
    def compares_metadata_number(self) -> bool:
        is_ordering = self.operator in ("<", "<=", ">", ">=")
        return bool(is_ordering and self.metadata_keys and re.match(NUMBER_PATTERN, self.value))

    def to_metadata_filter(self) -> "Filter":
        """Return this filter on the metadata key that has the name of its field."""
        return self if self.metadata_keys else self._replace(field=f"metadata.{self.field}")

    def get_metadata_text(self, columns: Any) -> ColumnElement[str]:
        """Return the field's value in `columns["metadata"]`, as text."""
        first, *others = (columns["metadata"][key].astext for key in self.metadata_keys)
        return func.coalesce(first, *others) if others else first

    def build_invalid_number_condition(self, columns: Any) -> ColumnElement[bool]:
        """Return the condition that the metadata value is neither blank nor a number."""
        text = self.get_metadata_text(columns)
        return and_(text.regexp_match(r"\S"), not_(text.regexp_match(NUMBER_PATTERN)))

    def to_sql(self, columns: Any, invalid_numbers_pass: bool = True) -> ColumnElement[bool]:
        """Return the filter as a condition. `columns` maps each of FILTER_COLUMN_NAMES to a SQL expression.

        With `invalid_numbers_pass`, a value such as $12 passes a numeric comparison, so that
        `filter_validation.validate_numbers` finds it among the results and reports it.
        """
        if self.operator == "!=":
            return not_(func.coalesce(self._replace(operator="=").to_sql(columns), False))
        if self.field == "folder":
            return self._build_directory_condition(columns["path"])
        if self.field in (*NUMERIC_FIELDS, *TIME_FIELDS) and self.operator == "~":
            raise InvalidRequest(f"~ finds text, and {self.field} is not text. Use = != < <= > or >=.")
        if self.field in TIME_FIELDS:
            return self._build_time_condition(columns[self.field])
        if self.field in NUMERIC_FIELDS:
            if not re.match(NUMBER_PATTERN, self.value):
                raise InvalidRequest(f"The filter on {self.field} needs a plain number, not {self.value!r}.")
            return COMPARISONS[self.operator](columns[self.field], self._parse_number())
        text = columns[self.field] if self.field in TEXT_FIELDS else self.get_metadata_text(columns)
        return self._build_text_condition(text, invalid_numbers_pass)

    def _build_text_condition(self, text: Any, invalid_numbers_pass: bool) -> ColumnElement[bool]:
        """Compare `text`, which is a text column or a metadata value. The latter may hold a number."""
        if self.operator == "~":
            return func.strpos(func.lower(text.collate("default")), func.lower(self.value)) > 0
        if self.field == "format":
            return COMPARISONS[self.operator](text, self.value.upper().replace("JPG", "JPEG"))
        if self.compares_metadata_number:
            comparison = COMPARISONS[self.operator](cast(func.replace(text, ",", "."), Numeric), self._parse_number())
            fallback = text.regexp_match(r"\S") if invalid_numbers_pass else None
            return case((text.regexp_match(NUMBER_PATTERN), comparison), else_=fallback)
        if self.metadata_keys and self.operator != "=" and re.fullmatch(FORMATTED_NUMBER_PATTERN, self.value):
            raise InvalidRequest(f"The filter on {self.field} needs a plain number such as 1250.5, not {self.value!r}.")
        if self.metadata_keys and self.operator == "=" and re.fullmatch(DECIMAL_PATTERN, self.value):
            return func.replace(text, ",", ".") == self.value.replace(",", ".")  # Either decimal separator matches.
        return COMPARISONS[self.operator](text, self.value)

    def _parse_number(self) -> int | Decimal:
        number = Decimal(self.value.replace(",", "."))
        return int(number) if number == int(number) else number

    def _build_directory_condition(self, path: Any) -> ColumnElement[bool]:
        if self.operator != "=":
            raise InvalidRequest("The filter on folder takes = or !=. To find text in a path, use path~TEXT.")
        directory = self.value
        if "://" not in directory:
            directory = escape_invalid_utf8(os.path.abspath(os.path.expanduser(directory)))  # noqa: PTH100, PTH111
        directory = directory.rstrip("/")
        # A range condition can use the index on paths. In ASCII, '0' follows '/'.
        return and_(path > directory + "/", path < directory + "0")

    def _build_time_condition(self, column: Any) -> ColumnElement[bool]:
        """Compare `column`. A date covers its whole day. `taken_at` has no time zone; other times default to UTC."""
        try:
            if re.fullmatch(r"\d{4}-\d\d-\d\d", self.value):
                first = datetime.combine(date.fromisoformat(self.value), time())
                last = first + timedelta(days=1, microseconds=-1)
            else:
                first = last = datetime.fromisoformat(self.value)
        except (ValueError, OverflowError):
            raise InvalidRequest(
                f"The filter on {self.field} needs a date such as 2024-01-31 or 2024-01-31T18:30, not {self.value!r}."
            ) from None
        zone = None if self.field == "taken_at" else first.tzinfo or UTC
        first, last = first.replace(tzinfo=zone), last.replace(tzinfo=zone)
        if self.operator == "=":
            return column.between(first, last)
        return COMPARISONS[self.operator](column, first if self.operator in ("<", ">=") else last)
