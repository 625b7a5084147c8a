"""Maps query results to the frozen dataclasses of `lookalike_db.records`, by column name.

Columns without a field are ignored. A NULL becomes the field's default, if it has one.
"""

import dataclasses
from collections.abc import Callable, Iterator
from enum import EnumType
from functools import cache
from typing import Any, TypeVar

from sqlalchemy import Result, Row

Record = TypeVar("Record")


def iterate_records(record_type: type[Record], result: Result) -> Iterator[Record]:
    """Map the rows of `result` lazily, so that a streamed result stays streamed."""
    return map(_get_mapper(record_type, result), result)


def fetch_all(record_type: type[Record], result: Result) -> list[Record]:
    return list(map(_get_mapper(record_type, result), result.all()))


def fetch_first(record_type: type[Record], result: Result) -> Record | None:
    map_row, row = _get_mapper(record_type, result), result.first()
    return None if row is None else map_row(row)


def fetch_one(record_type: type[Record], result: Result) -> Record:
    """Map the only row of `result`. Raise if it has none or several."""
    return _get_mapper(record_type, result)(result.one())


def _get_mapper(record_type: Any, result: Result) -> Callable[[Row], Any]:
    return _create_mapper(record_type, tuple(result.keys()))


@cache
def _create_mapper(record_type: Any, column_names: tuple[str, ...]) -> Callable[[Row], Any]:
    """Resolve column indexes and conversions once per query shape, since searches map rows on every call."""
    fields = dataclasses.fields(record_type)
    indexes = [(field.name, column_names.index(field.name)) for field in fields]
    converters = [(field.name, convert) for field in fields if (convert := _get_converter(field.type))]
    defaulted_names = [
        field.name
        for field in fields
        if field.default is not dataclasses.MISSING or field.default_factory is not dataclasses.MISSING
    ]

    def map_row(row: Row) -> Any:
        values = {name: row[index] for name, index in indexes}
        for name, convert in converters:
            if values[name] is not None:
                values[name] = convert(values[name])
        for name in defaulted_names:
            if values[name] is None:
                del values[name]
        return record_type(**values)

    return map_row


def _get_converter(field_type: Any) -> Callable[[Any], Any] | None:
    if field_type in (bytes, bytes | None):  # psycopg2 returns a memoryview for bytea.
        return bytes
    if field_type == list[bytes]:
        return lambda values: list(map(bytes, values))
    if isinstance(field_type, EnumType):
        # A value that a later version wrote stays a string, so that the caller can report the unknown value.
        members: dict[Any, Any] = dict(field_type._value2member_map_)
        return lambda value: members.get(value, value)
    return None
