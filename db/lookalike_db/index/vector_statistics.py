"""Statistics of a model's stored vectors."""

from sqlalchemy import Connection

from lookalike_db.connection import execute_sql, execute_sql_file
from lookalike_db.index import vector_tables
from lookalike_db.records import ModelRecord

DRIFT_SAMPLE_SIZE = 500  # For each of the two means. Sampling noise is then far below the refit threshold.


def count_added_vectors(db: Connection, model: ModelRecord) -> int:
    """Return the number of contents that were added after `model` was fitted."""
    sql = f"SELECT count(*) FROM {vector_tables.get_table_name(model.id)} WHERE content_id > :last_content_id"
    return execute_sql(db, sql, last_content_id=model.last_content_id).scalar_one()


def measure_drift(db: Connection, model: ModelRecord, added_count: int) -> float:
    """Return how far the mean of the `added_count` added vectors lies from the mean of those `model` was fitted on.

    The result is a squared distance, relative to the vectors' variance. It is 1 if no fitted content remains.
    """
    drift = execute_sql_file(
        db,
        "index/measure_drift",
        {"vectors": vector_tables.get_table_name(model.id)},
        last_content_id=model.last_content_id,
        added_step=max(1, added_count // DRIFT_SAMPLE_SIZE),
        fitted_step=max(1, model.projection_images // DRIFT_SAMPLE_SIZE),
        limit=2 * DRIFT_SAMPLE_SIZE,
        variance=model.unrelated_distance**2 / 2,
    ).scalar()
    return 1.0 if drift is None else drift


def measure_unrelated_distance(db: Connection, model: ModelRecord) -> float:
    """Return the median distance between random pairs of the vectors of `model`, but at least 1."""
    fragments = {"vectors": vector_tables.get_table_name(model.id)}
    return execute_sql_file(db, "index/measure_unrelated_distance", fragments).scalar_one()
