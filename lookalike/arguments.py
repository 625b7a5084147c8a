"""Validates and converts the Python API's arguments: numbers, which may be NumPy scalars, and filters."""

import math
from collections.abc import Mapping, Sequence
from numbers import Number
from typing import TYPE_CHECKING, Any

from lookalike_core.errors import InvalidRequest
from lookalike_db.index.filters import Filter

if TYPE_CHECKING:
    from typing_extensions import TypeIs


def is_number(value: object) -> "TypeIs[int]":
    """Return whether `value` is a built-in or NumPy number, or a 0-D array."""
    return isinstance(value, Number) or getattr(value, "shape", None) == ()


def to_float(value: Any, name: str) -> float:
    """Return `value` as a float. `name` is the parameter's name, for the error message."""
    try:
        if is_number(value):
            return float(value)
    except (TypeError, ValueError, OverflowError):
        pass
    raise InvalidRequest(f"{name}={value!r} must be a number.")


def to_integer(value: Any, name: str, minimum: int | None = None) -> int:
    """Return `value` as an int of at least `minimum`. `name` is the parameter's name, for the error message.

    A whole float is accepted, since pandas converts integer columns to floats.
    """
    number = to_float(value, name)
    if not math.isfinite(number) or not number.is_integer():
        raise InvalidRequest(f"{name}={value} must be a whole number.")
    if minimum is not None and number < minimum:
        raise InvalidRequest(f"{name}={value} must be {minimum} or more.")
    return int(value)


def parse_filters(where: str | Sequence[str]) -> tuple[Filter, ...]:
    """Parse `where`, which is one condition or several, such as "taken_at>=2024-01-01"."""
    return tuple(map(Filter.parse, [where] if isinstance(where, str) else where))


def to_sql_parameter(value: Any) -> Any:
    """Return `value` with each NumPy scalar or array in it replaced by built-in values, which psycopg2 can adapt."""
    if hasattr(value, "__array_interface__") and hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, Mapping):
        return {key: to_sql_parameter(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items: Sequence[Any] = [to_sql_parameter(item) for item in value]
        return tuple(items) if isinstance(value, tuple) else items
    return value
