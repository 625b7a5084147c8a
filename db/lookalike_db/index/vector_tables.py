"""Vector storage: a table per model, attached as a partition to a parent table per collection and dimension.

The collection's public view reads the parent. Publishing a model attaches its table and updates one row. The view is
replaced only if the dimension changes, so publishing normally waits for no reader.
"""

from collections.abc import Iterable, Sequence
from typing import Any

from pgvector import HalfVector
from sqlalchemy import Connection

from lookalike_core.errors import InvalidRequest
from lookalike_db.bulk_copy import copy_binary, pack_bigint
from lookalike_db.connection import execute_sql, execute_sql_file
from lookalike_db.records import CollectionRecord, ModelRecord

EMPTY_TABLE = "(SELECT 0::bigint AS content_id WHERE false)"
"""A subquery to use in place of the table of a model that has none yet."""
EMBEDDING_BYTES = "substr(halfvec_send(embedding), 5)"
"""The `embedding` column as big-endian float16 values, without the 4-byte header of pgvector's binary format."""


def get_table_name(model_id: int) -> str:
    return f"lookalike.vectors_{model_id:d}"


def get_table_or_empty(model: ModelRecord | None) -> str:
    """Return the name of the vector table of `model`, or EMPTY_TABLE if there is none."""
    return get_table_name(model.id) if model and model.has_projection else EMPTY_TABLE


def create_table(db: Connection, model_id: int, dimension: int) -> None:
    # The CHECK constraint lets ATTACH PARTITION skip its validation scan.
    sql = f"""CREATE TABLE {get_table_name(model_id)} (
        content_id bigint PRIMARY KEY,
        model_id integer NOT NULL DEFAULT {model_id:d} CHECK (model_id = {model_id:d}),
        embedding halfvec({dimension:d}) NOT NULL)"""
    execute_sql(db, sql)


def drop_table(db: Connection, model_id: int) -> None:
    execute_sql(db, f"DROP TABLE IF EXISTS {get_table_name(model_id)}")


def store_vectors(db: Connection, model_id: int, content_ids: Sequence[int], embeddings: Iterable[Any]) -> None:
    """Store one of `embeddings` for each of `content_ids`, except for contents that were deleted or have a vector.

    Concurrent batches may share contents, so the rows pass through a temporary table and are inserted in id order,
    which cannot deadlock.
    """
    sql = "CREATE TEMP TABLE IF NOT EXISTS new_vectors (content_id bigint, embedding halfvec) ON COMMIT DELETE ROWS"
    execute_sql(db, sql)
    rows = (
        (pack_bigint(content_id), HalfVector(embedding).to_binary())
        for content_id, embedding in zip(content_ids, embeddings, strict=True)
    )
    copy_binary(db, "new_vectors", rows)
    sql = f"""INSERT INTO {get_table_name(model_id)} (content_id, embedding)
        SELECT content_id, embedding FROM new_vectors WHERE EXISTS (SELECT FROM contents WHERE id = content_id)
        ORDER BY content_id ON CONFLICT DO NOTHING"""
    execute_sql(db, sql)


def delete_vectors(db: Connection, model_id: int, content_ids: Sequence[int]) -> None:
    sql = f"DELETE FROM {get_table_name(model_id)} WHERE content_id = ANY(CAST(:ids AS bigint[]))"
    execute_sql(db, sql, ids=list(content_ids))


def delete_orphaned_vectors(db: Connection, model_id: int) -> None:
    """Delete the vectors of deleted contents from the draft `model_id`.

    Deleting a content skips drafts, because an index build may lock a draft's table for a long time.
    """
    sql = f"DELETE FROM {get_table_name(model_id)} WHERE NOT EXISTS (SELECT FROM contents WHERE id = content_id)"
    execute_sql(db, sql)


def count_vectors(db: Connection, model: ModelRecord | None) -> int:
    return execute_sql(db, f"SELECT count(*) FROM {get_table_or_empty(model)} v").scalar_one()


def vacuum_tables(db: Connection, model: ModelRecord) -> None:
    """Update the planner's statistics and free the space of the samples. `db` must not be in a transaction.

    An embedded server may stop before autovacuum has run.
    """
    tables = f"{get_table_name(model.id)} (content_id, model_id), images, contents, samples"
    execute_sql(db.execution_options(isolation_level="AUTOCOMMIT"), f"VACUUM (ANALYZE, SKIP_LOCKED) {tables}")


def attach_partition(db: Connection, model: ModelRecord) -> None:
    """Attach the table of `model` to its parent table, unless it is attached already."""
    table, parent = get_table_name(model.id), _get_parent_name(model)
    if execute_sql(
        db, "SELECT relispartition FROM pg_class WHERE oid = CAST(:table AS regclass)", table=table
    ).scalar():
        return
    sql = f"""CREATE TABLE IF NOT EXISTS {parent} (
            content_id bigint NOT NULL, model_id integer NOT NULL, embedding halfvec({model.dimension:d}) NOT NULL
        ) PARTITION BY LIST (model_id);
        ALTER TABLE {parent} ATTACH PARTITION {table} FOR VALUES IN ({model.id:d})"""
    execute_sql(db, sql)


def list_reading_transactions(db: Connection, model: ModelRecord) -> set[str]:
    """Return the virtual ids of the transactions that have read the parent table of `model`."""
    sql = """SELECT virtualtransaction FROM pg_locks
        WHERE relation = to_regclass(:parent) AND mode = 'AccessShareLock'
            AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"""
    return set(execute_sql(db, sql, parent=_get_parent_name(model)).scalars())


def attach_to_view(
    db: Connection, collection: CollectionRecord, model: ModelRecord, previous_dimension: int | None
) -> None:
    """Attach the table of `model` under the view of `collection`, which shows its rows once the model is current.

    The view is recreated, with its grants, if it is missing or `model.dimension` differs from `previous_dimension`.
    """
    attach_partition(db, model)
    view = _get_view_name(db, collection.name)
    if model.dimension != previous_dimension or not execute_sql(db, "SELECT to_regclass(:view)", view=view).scalar():
        grant_statements = execute_sql_file(db, "index/select_view_grants", view=view).scalars().all()
        drop_view(db, collection.name)
        fragments = {"view": view, "parent": _get_parent_name(model)}
        execute_sql_file(db, "index/create_view", fragments, collection_id=collection.id, name=collection.name)
        for statement in grant_statements:
            db.exec_driver_sql(statement, execution_options={"no_parameters": True})


def check_no_view_dependents(db: Connection, collection_name: str) -> None:
    """Raise InvalidRequest if any of the user's database objects depend on the view of `collection_name`."""
    view = _get_view_name(db, collection_name)
    if dependents := execute_sql_file(db, "index/select_view_dependents", view=view).scalars().all():
        raise InvalidRequest(
            f"This would break {', '.join(dependents)}, which reads the collection {collection_name!r}. "
            "Drop each dependent object first, and create it again afterwards."
        )


def drop_view(db: Connection, collection_name: str) -> None:
    check_no_view_dependents(db, collection_name)
    execute_sql(db, f"DROP VIEW IF EXISTS {_get_view_name(db, collection_name)}")


def drop_empty_parents(db: Connection, collection_id: int) -> None:
    """Drop the parent tables of the collection `collection_id` that have no partition."""
    pattern = rf"collection\_{collection_id:d}\_%"
    for parent in execute_sql_file(db, "index/select_empty_parents", pattern=pattern).scalars().all():
        execute_sql(db, f"DROP TABLE lookalike.{parent}")


def _get_parent_name(model: ModelRecord) -> str:
    return f"lookalike.collection_{model.collection_id:d}_{model.dimension:d}"


def _get_view_name(db: Connection, collection_name: str) -> str:
    return "collections." + db.dialect.identifier_preparer.quote_identifier(collection_name)
