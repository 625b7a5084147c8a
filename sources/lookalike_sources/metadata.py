"""Convert user metadata, such as the columns of a manifest, to values that PostgreSQL's jsonb accepts."""

import math
import re
from collections.abc import Mapping
from datetime import date, time
from typing import Any

from lookalike_sources.credentials import redact_credentials

INVALID_JSONB_CHARACTERS = re.compile("[\0\ud800-\udfff]")  # NUL and surrogates.


def convert_to_json_value(value: Any) -> Any:
    """Convert `value` recursively. NaN, infinities and bytes become None, and credentials in URLs are redacted."""
    if isinstance(value, str):
        return redact_credentials(INVALID_JSONB_CHARACTERS.sub("\ufffd", value))
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if value is None or isinstance(value, int):
        return value
    if isinstance(value, Mapping):
        return {convert_to_json_value(str(name)): convert_to_json_value(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [convert_to_json_value(item) for item in value]
    if isinstance(value, date | time):
        return value.isoformat()
    if hasattr(value, "tolist"):  # NumPy arrays and scalars.
        return convert_to_json_value(value.tolist())
    return None if isinstance(value, bytes) else str(value)
