"""Anchors: a sample of the vectors that users may have saved, with which a new model is aligned.

They come from the current model. When a model of another dimension replaces it, they are copied to `retired_vectors`,
since a later model may have the old dimension again.
"""

from sqlalchemy import Connection

from lookalike_db.connection import execute_sql
from lookalike_db.index import vector_tables
from lookalike_db.records import ModelRecord

ANCHOR_COUNT = 2_000
# Fewer anchors above this dimension bound the size and the fitting time of the alignment's rotation.
HIGH_DIMENSION, HIGH_DIMENSION_ANCHOR_COUNT = 4_096, 256

RETIRED_ANCHORS = "retired_vectors WHERE collection_id = :collection_id AND dimension = :dimension"


def load_anchors(db: Connection, current: ModelRecord, dimension: int) -> dict[int, bytes] | None:
    """Return the anchors of `dimension` by content id, as big-endian float16 values.

    `current` is the collection's current model. Return None if the collection never had vectors of `dimension`.
    """
    parameters = {"collection_id": current.collection_id, "dimension": dimension}
    if dimension == current.dimension:
        source = f"({_build_anchor_query(current)}) anchors"
    elif execute_sql(db, f"SELECT EXISTS (SELECT FROM {RETIRED_ANCHORS})", **parameters).scalar():
        source = RETIRED_ANCHORS
    else:
        return None
    rows = execute_sql(db, f"SELECT content_id, {vector_tables.EMBEDDING_BYTES} FROM {source}", **parameters)
    return {content_id: bytes(data) for content_id, data in rows}


def store_retired_anchors(db: Connection, model: ModelRecord) -> None:
    """Retain the anchors of `model`, which a model of another dimension is about to replace."""
    sql = f"""DELETE FROM {RETIRED_ANCHORS};
        INSERT INTO retired_vectors SELECT :collection_id, :dimension, * FROM ({_build_anchor_query(model)}) anchors"""
    execute_sql(db, sql, collection_id=model.collection_id, dimension=model.dimension)


def _build_anchor_query(model: ModelRecord) -> str:
    """Return the query for the vectors of `model` whose contents have the smallest hashes: a uniform sample."""
    count = ANCHOR_COUNT if model.dimension <= HIGH_DIMENSION else HIGH_DIMENSION_ANCHOR_COUNT
    return f"""SELECT content_id, embedding
        FROM contents JOIN {vector_tables.get_table_name(model.id)} ON content_id = id
        WHERE collection_id = :collection_id ORDER BY hash LIMIT {count}"""
