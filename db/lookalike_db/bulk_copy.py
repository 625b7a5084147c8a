"""Bulk loading with COPY."""

import csv
import io
import struct
from collections.abc import Iterable, Sequence

from sqlalchemy import Connection

from lookalike_db.connection import open_driver_cursor

BINARY_HEADER = b"PGCOPY\n\xff\r\n\0" + bytes(8)  # The signature, then no flags and no header extension.
BINARY_TRAILER = b"\xff\xff"
CHUNK_BYTES = 1 << 20

pack_bigint = struct.Struct(">q").pack
pack_integer = struct.Struct(">i").pack


def copy_binary(db: Connection, table: str, rows: Iterable[Sequence[bytes]]) -> None:
    """Load `rows` into `table`. Each field must be in PostgreSQL's binary format, and none can be NULL."""
    parts = [BINARY_HEADER]
    for row in rows:
        parts.append(struct.pack(">h", len(row)))
        for field in row:
            parts += (pack_integer(len(field)), field)
    parts.append(BINARY_TRAILER)
    with open_driver_cursor(db) as cursor:
        cursor.copy_expert(f"COPY {table} FROM STDIN (FORMAT binary)", io.BytesIO(b"".join(parts)), CHUNK_BYTES)


def copy_csv(db: Connection, table: str, rows: Iterable[Sequence[object]]) -> None:
    """Load `rows` into `table`. None and the empty string both become NULL."""
    buffer = io.StringIO()
    csv.writer(buffer).writerows(rows)
    buffer.seek(0)
    with open_driver_cursor(db) as cursor:
        cursor.copy_expert(f"COPY {table} FROM STDIN (FORMAT csv)", buffer, CHUNK_BYTES)


def format_bytea(data: bytes) -> str:
    """Return `data` as a bytea field for `copy_csv`."""
    return "\\x" + data.hex()
