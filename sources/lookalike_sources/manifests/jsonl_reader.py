"""Read JSON Lines manifests. Values keep their JSON types."""

import json
from collections.abc import Iterator
from typing import BinaryIO

from lookalike_sources.manifests.rows import (
    ManifestEncodingError,
    ManifestError,
    ManifestRow,
    encode_path,
    make_manifest_row,
    open_text,
)


def read_jsonl_rows(file: BinaryIO, encoding: str, path_column: str | None) -> Iterator[ManifestRow]:
    """Yield a row for each nonblank line of `file`, which is either an object or a string that holds only the path."""
    with open_text(file, encoding) as text:
        for line_number, line in enumerate(text, 1):
            if not line.strip():
                continue
            position = f"line {line_number}"
            try:
                record = json.loads(line)
            except (ValueError, RecursionError) as error:
                if "\0" in line:  # Typical of UTF-16 that is decoded as UTF-8.
                    raise ManifestEncodingError(f"{position}, which has NUL bytes,") from None
                raise ManifestError(f"{position} is not JSON ({error}). Put one object on each line.") from None
            if isinstance(record, str):
                yield encode_path(record), {}
            elif isinstance(record, dict):
                yield make_manifest_row(record, position, path_column)
            else:
                raise ManifestError(f"{position} is not a JSON object. Put one object on each line.")
