"""The HNSW build checks its index, and repeats with a larger ef_construction if the index misses vectors."""

from types import SimpleNamespace

import numpy as np
import pytest

from lookalike_db.connection import execute_sql
from lookalike_db.index import hnsw, vector_tables

MODEL = SimpleNamespace(id=1_000_000, dimension=48, has_projection=True)
LOW_EF_CONSTRUCTION, HIGH_EF_CONSTRUCTION = 16, 200


@pytest.mark.parametrize(("cluster_count", "expected"), [(1, LOW_EF_CONSTRUCTION), (150, HIGH_EF_CONSTRUCTION)])
def test_index_is_rebuilt_when_tight_clusters_cause_misses(client, monkeypatch, cluster_count, expected):
    """Scale the real case down: each cluster has more vectors than the low ef_construction."""
    monkeypatch.setattr(hnsw, "M", 8)
    monkeypatch.setattr(hnsw, "EF_SEARCH", 32)
    monkeypatch.setattr(hnsw, "MIN_VECTORS_PER_PROBE", 5)
    rng, vector_count = np.random.default_rng(0), 6000
    noise = 0.05 * rng.normal(size=(vector_count, 6)) @ rng.normal(size=(6, MODEL.dimension))
    rows = rng.normal(size=(cluster_count, MODEL.dimension))[np.arange(vector_count) % cluster_count] + noise
    table = vector_tables.get_table_name(MODEL.id)
    with client.backend.engine.connect() as db:  # Never committed.
        vector_tables.create_table(db, MODEL.id, MODEL.dimension)
        insert = f"""INSERT INTO {table} (embedding, content_id)
            SELECT * FROM unnest(CAST(:rows AS halfvec[])) WITH ORDINALITY"""
        execute_sql(db, insert, rows=[str(row) for row in rows.round(3).tolist()])
        hnsw.build_index(db, MODEL, (LOW_EF_CONSTRUCTION, HIGH_EF_CONSTRUCTION))

        options = execute_sql(
            db, "SELECT reloptions FROM pg_class WHERE oid = to_regclass(:name)", name=f"{table}_hnsw"
        )
        assert f"ef_construction={expected}" in options.scalar_one()
        assert hnsw.measure_miss_rate(db, MODEL, vector_count) <= 3 * hnsw.MAX_MISS_RATE
