"""Builds and checks a model's HNSW index, and sets the size of a search's candidate list (ef_search)."""

import logging
from collections.abc import Sequence

from sqlalchemy import Connection
from sqlalchemy.exc import DBAPIError

from lookalike_core.limits import EF_SEARCH
from lookalike_db.connection import execute_sql, execute_sql_file, is_shared_memory_full
from lookalike_db.index import vector_tables
from lookalike_db.records import ModelRecord

MAX_DIMENSION = 4_000  # pgvector's limit for an index on halfvec.
MAX_EF_SEARCH = 1_000  # pgvector's limit.
M = 16  # The number of links per node and layer.
GRAPH_BYTES_PER_VECTOR = 900  # The memory that pgvector's build needs at this M, besides the vector itself.
EF_CONSTRUCTIONS = (200, 800)  # Tried in order. docs/performance.md has the measurements.
# A probe is a stored vector that `measure_miss_rate` searches for, to check the index.
MAX_PROBES, MIN_VECTORS_PER_PROBE = 1_000, 50
MAX_MISS_RATE = 0.01  # A fraction of the probes. Recall is about 0.015 below the fraction that is found.

log = logging.getLogger(__name__)


def is_index_built(db: Connection, model: ModelRecord) -> bool:
    """Return True if the HNSW index of `model` exists, or if `model.dimension` is too large for one."""
    index = execute_sql(db, "SELECT to_regclass(:name)", name=_get_index_name(model.id)).scalar()
    return index is not None or model.dimension > MAX_DIMENSION


def build_index(db: Connection, model: ModelRecord, ef_constructions: Sequence[int] = EF_CONSTRUCTIONS) -> None:
    """Build the index of `model` with the first of `ef_constructions` that meets MAX_MISS_RATE, or else the last.

    An index misses vectors in tight clusters that are larger than ef_construction, such as a video's frames: an
    insertion that enters the wrong cluster never leaves it. Only such collections need the slower build.
    """
    vector_count = vector_tables.count_vectors(db, model)
    graph_bytes = vector_count * (2 * model.dimension + GRAPH_BYTES_PER_VECTOR)
    execute_sql_file(db, "index/configure_index_build", graph_bytes=graph_bytes)
    for ef_construction in ef_constructions:
        _create_index(db, model.id, ef_construction)
        if ef_construction == ef_constructions[-1] or measure_miss_rate(db, model, vector_count) <= MAX_MISS_RATE:
            return
        execute_sql(db, f"DROP INDEX {_get_index_name(model.id)}")


def measure_miss_rate(db: Connection, model: ModelRecord, vector_count: int) -> float:
    """Search for a sample of the `vector_count` vectors of `model`, and return the fraction that the index misses."""
    set_ef_search(db, EF_SEARCH)
    percent = 100 / max(MIN_VECTORS_PER_PROBE, vector_count / MAX_PROBES)
    fragments = {"vectors": vector_tables.get_table_name(model.id)}
    return execute_sql_file(db, "index/measure_miss_rate", fragments, percent=percent).scalar_one()


def set_ef_search(db: Connection, ef_search: int) -> None:
    """Set `ef_search`, up to MAX_EF_SEARCH, and enable iterative scans, which continue until LIMIT is reached.

    In a transaction, both last until it ends. An autocommit session keeps them, so an unchanged value is not resent.
    """
    ef_search, is_local = min(ef_search, MAX_EF_SEARCH), not db.connection.autocommit
    if is_local or db.info.get("ef_search") != ef_search:
        execute_sql_file(db, "index/set_ef_search", ef_search=str(ef_search), is_local=is_local)
        db.info["ef_search"] = None if is_local else ef_search


def _create_index(db: Connection, model_id: int, ef_construction: int) -> None:
    """Build with parallel workers, or without them if the graph does not fit into the server's /dev/shm.

    A parallel build allocates all of maintenance_work_mem in /dev/shm before it reads a row, so it fails early.
    """
    sql = f"""CREATE INDEX vectors_{model_id:d}_hnsw ON {vector_tables.get_table_name(model_id)}
        USING hnsw (embedding halfvec_l2_ops) WITH (m = {M}, ef_construction = {ef_construction:d})"""
    try:
        with db.begin_nested():
            execute_sql(db, sql)
    except DBAPIError as error:
        if not is_shared_memory_full(error):
            raise
        log.warning("Building the index without parallel workers: %s", str(error.orig).partition("\n")[0])
        execute_sql(db, "SET LOCAL max_parallel_maintenance_workers = 0")
        execute_sql(db, sql)


def _get_index_name(model_id: int) -> str:
    return f"{vector_tables.get_table_name(model_id)}_hnsw"
