"""Formats and prints output. Results go to standard output, and messages to standard error.

Control characters in paths and metadata are escaped, so that they can't act as terminal escape sequences.
"""

import dataclasses
import json
import sys
from collections.abc import Iterable, Sequence
from datetime import date
from pathlib import Path
from typing import Any

from lookalike_core.errors import InvalidRequest
from lookalike_core.paths import escape_control_characters


def print_stderr(message: str) -> None:
    print(escape_control_characters(message), file=sys.stderr, flush=True)


def print_json(value: Any) -> None:
    print(json.dumps(value, default=_convert_to_json), flush=True)


def _convert_to_json(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        return vars(value)
    if isinstance(value, memoryview):
        return value.hex()
    return value.isoformat() if isinstance(value, date) else str(value)


def format_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    """Return `header` and `rows` as aligned columns. No cell is truncated or wrapped, so paths can be copied."""
    cells = [
        [escape_control_characters("" if value is None else str(value)) for value in row] for row in (header, *rows)
    ]
    widths = [max(len(row[column]) for row in cells) for column in range(len(header))]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def check_output_path(path: Path | None) -> None:
    """Raise InvalidRequest if `path` can't be a file. Call this before the work, which may take hours."""
    if path and (path.is_dir() or not path.parent.is_dir()):
        raise InvalidRequest(f"Can't write {path}. Specify a file in an existing directory.")


def write_file(path: Path, text: str) -> None:
    try:
        path.write_text(text, encoding="utf-8")
    except OSError as error:
        raise InvalidRequest(f"Can't write {path}: {error.strerror}. Choose another path.") from error
    print_stderr(f"Wrote {path}")


def format_duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    if seconds < 100:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"
