"""Contents and their stored blocks.

A content is a distinct file content of a collection, identified by its SHA-256; identical images share one. A block is
the output of one extractor for one content, stored under a fingerprint of everything that determined it.
"""

import json
from collections import defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection

from lookalike_db import locks
from lookalike_db.bulk_copy import copy_binary, pack_bigint
from lookalike_db.connection import execute_sql, execute_sql_file
from lookalike_db.index import vector_tables

TOAST_CHUNK_BYTES = 1996  # PostgreSQL stores a long value in chunks of this size, four to a page.


@dataclass(frozen=True)
class StoredContent:
    id: int
    fingerprints: list[int]
    """The fingerprints of its stored blocks."""


def find_contents(db: Connection, collection_id: int, hashes: Iterable[bytes]) -> dict[bytes, StoredContent]:
    """Return the collection's contents that have one of `hashes`, by hash."""
    sql = """SELECT c.hash, c.id, ARRAY(SELECT fingerprint FROM blocks WHERE content_id = c.id)
        FROM unnest(CAST(:hashes AS bytea[])) AS requested (hash),
            LATERAL (SELECT * FROM contents WHERE collection_id = :collection_id AND hash = requested.hash LIMIT 1) c"""
    rows = execute_sql(db, sql, collection_id=collection_id, hashes=list(hashes))
    return {bytes(digest): StoredContent(content_id, fingerprints) for digest, content_id, fingerprints in rows}


def add_contents(
    db: Connection, collection_id: int, columns_by_hash: Mapping[bytes, Mapping[str, Any]]
) -> dict[bytes, int]:
    """Insert the contents in `columns_by_hash`, and return the ids of the inserted contents by hash.

    An existing content is unchanged, except that it gains GPS coordinates if it had none.
    """
    rows = json.dumps([{"hash": digest.hex(), **columns} for digest, columns in columns_by_hash.items()], default=str)
    upserted = execute_sql_file(db, "catalog/upsert_contents", collection_id=collection_id, rows=rows)
    return {bytes(digest): content_id for digest, content_id, is_new in upserted if is_new}


def format_block_row(content_id: int, fingerprint: int, data: bytes) -> tuple[bytes, ...]:
    """Return a row of `blocks` for `copy_binary`, with `data` split into an inline head and whole TOAST chunks.

    A partial last chunk would waste a quarter of each TOAST page.
    """
    head_size = len(data) % TOAST_CHUNK_BYTES
    return pack_bigint(content_id), pack_bigint(fingerprint), data[:head_size], data[head_size:]


def store_blocks(
    db: Connection, blocks: Iterable[tuple[int, int, bytes]], new_content_ids: Container[int] = ()
) -> None:
    """Store `blocks`, given as (content id, fingerprint, data). A block that exists already is skipped.

    `new_content_ids` were inserted by this transaction. No other batch can see them, so their blocks are copied
    directly. Other blocks may conflict with a concurrent batch's, so they pass through a temporary table and are
    inserted in key order, which cannot deadlock.
    """
    exclusive_rows: list[tuple[bytes, ...]] = []
    shared_rows: list[tuple[bytes, ...]] = []
    for content_id, fingerprint, data in blocks:
        rows = exclusive_rows if content_id in new_content_ids else shared_rows
        rows.append(format_block_row(content_id, fingerprint, data))
    if exclusive_rows:
        copy_binary(db, "blocks", exclusive_rows)
    if shared_rows:
        execute_sql(db, "CREATE TEMP TABLE new_blocks (LIKE blocks INCLUDING STORAGE) ON COMMIT DROP")
        copy_binary(db, "new_blocks", shared_rows)
        sql = "INSERT INTO blocks SELECT * FROM new_blocks ORDER BY content_id, fingerprint ON CONFLICT DO NOTHING"
        execute_sql(db, sql)


def load_blocks(
    db: Connection, content_ids: Sequence[int], fingerprints: Mapping[str, int]
) -> tuple[list[int], dict[str, list[bytes]]]:
    """Load the blocks that `fingerprints` lists by block key.

    Return those of `content_ids` that have all of these blocks, in the order given, and for each key their blocks.
    """
    # OFFSET 0 keeps the planner from flattening the subquery into a join.
    sql = """SELECT b.* FROM unnest(CAST(:ids AS bigint[])) AS requested (id), LATERAL (
        SELECT content_id, fingerprint, head || tail FROM blocks
        WHERE content_id = requested.id AND fingerprint = ANY(CAST(:fingerprints AS bigint[])) OFFSET 0) b"""
    rows = execute_sql(db, sql, ids=list(content_ids), fingerprints=list(fingerprints.values()))
    blocks: dict[int, dict[int, bytes]] = defaultdict(dict)
    for content_id, fingerprint, data in rows:
        blocks[content_id][fingerprint] = bytes(data)
    complete_ids = [content_id for content_id in content_ids if len(blocks[content_id]) == len(fingerprints)]
    return complete_ids, {
        key: [blocks[content_id][fingerprint] for content_id in complete_ids]
        for key, fingerprint in fingerprints.items()
    }


def copy_predecessor_blocks(db: Connection, model_id: int, content_ids: Sequence[int]) -> None:
    """Let the model `model_id` use its predecessor's blocks for `content_ids`, whose files cannot be read."""
    execute_sql_file(db, "catalog/copy_predecessor_blocks", model_id=model_id, content_ids=list(content_ids))


def get_last_content_id(db: Connection, collection_id: int) -> int:
    """Return the largest content id of the collection `collection_id`, or 0 if it is empty."""
    sql = "SELECT coalesce(max(id), 0) FROM contents WHERE collection_id = :id"
    return execute_sql(db, sql, id=collection_id).scalar_one()


def delete_unused_contents(db: Connection, collection_id: int) -> None:
    """Delete the contents that no image has, with their blocks and their vectors of the current model."""
    sql = """SELECT id FROM contents c
        WHERE collection_id = :id AND NOT EXISTS (SELECT FROM images WHERE content_id = c.id)"""
    if not (unused_ids := execute_sql(db, sql, id=collection_id).scalars().all()):
        return
    # The lock blocks indexing, so it is taken only after the query above. The deletion checks each content again.
    locks.acquire_lock(db, locks.COLLECTION, collection_id)
    if deleted_ids := execute_sql_file(db, "catalog/delete_unused_contents", ids=unused_ids).scalars().all():
        sql = "SELECT id FROM models WHERE collection_id = :id AND state = 'current'"
        for model_id in execute_sql(db, sql, id=collection_id).scalars().all():
            vector_tables.delete_vectors(db, model_id, deleted_ids)


def delete_gps_coordinates(db: Connection, collection_id: int) -> None:
    """Erase the collection's coordinates. The caller holds its COLLECTION lock, so no batch is still storing any."""
    execute_sql(db, "UPDATE sources SET has_gps = false WHERE collection_id = :id", id=collection_id)
    sql = "UPDATE contents SET latitude = NULL, longitude = NULL WHERE collection_id = :id AND latitude IS NOT NULL"
    execute_sql(db, sql, id=collection_id)
