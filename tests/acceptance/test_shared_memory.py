"""PostgreSQL in a container, whose /dev/shm is smaller than the HNSW graph of a parallel index build."""

import shutil
import subprocess
import sys
from types import SimpleNamespace

import pytest

from lookalike_core.settings import load_settings
from lookalike_db.connection import execute_sql
from lookalike_db.index import hnsw, vector_tables
from lookalike_workers.worker_context import WorkerContext

SMALL_SHM_PREFIX = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs -o size=64m none /dev/shm && exec "$@"', "sh"]
SERVER_SCRIPT = """
import sys, lookalike
with lookalike.connect(home=sys.argv[1]) as client:
    print(client.backend.engine.url.set(drivername="postgresql"), flush=True)
    sys.stdin.read()
"""
MODEL = SimpleNamespace(id=1_000_000, dimension=64, has_projection=True)


@pytest.fixture(scope="module")
def engine(tmp_path_factory):
    """Yield a worker's connection pool, on a server whose /dev/shm has Docker's default size of 64 MB."""
    if not shutil.which("unshare") or subprocess.run([*SMALL_SHM_PREFIX, "true"], capture_output=True).returncode:
        pytest.skip("requires permission to mount a tmpfs")
    home = tmp_path_factory.mktemp("home")
    command = [*SMALL_SHM_PREFIX, sys.executable, "-P", "-c", SERVER_SCRIPT, home]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as server:
        engine = WorkerContext(load_settings(database_url=server.stdout.readline().strip()), None, "worker").engine
        yield engine
        engine.dispose()


@pytest.mark.parametrize(("memory", "is_parallel"), [("48MB", True), ("128MB", False)])
def test_index_build_is_parallel_only_when_graph_fits(engine, memory, is_parallel, caplog):
    caplog.set_level("INFO", "sqlalchemy.dialects.postgresql")  # This logger receives the server's notices.
    with engine.connect() as db:  # Never committed.
        vector_tables.create_table(db, MODEL.id, MODEL.dimension)
        execute_sql(
            db,
            f"""INSERT INTO {vector_tables.get_table_name(MODEL.id)} (content_id, embedding)
            SELECT id, ARRAY(SELECT sin(id * axis) FROM generate_series(1, {MODEL.dimension}) axis)::halfvec
            FROM generate_series(1, 2000) id""",
        )
        execute_sql(db, f"ALTER TABLE {vector_tables.get_table_name(MODEL.id)} SET (parallel_workers = 1)")
        execute_sql(db, f"SET LOCAL maintenance_work_mem = '{memory}'; SET LOCAL client_min_messages = debug1")
        hnsw.build_index(db, MODEL, (32,))
        assert hnsw.is_index_built(db, MODEL)
        assert ("using 1 parallel workers" in caplog.text) == is_parallel


def test_vacuum_and_large_joins_need_no_shared_memory(engine):
    with engine.connect().execution_options(isolation_level="AUTOCOMMIT") as db:
        execute_sql(
            db, "CREATE TABLE public.wide AS SELECT id, repeat('x', 900) AS text FROM generate_series(1, 100000) id"
        )
        execute_sql(db, "ANALYZE public.wide")
        execute_sql(db, "SET work_mem = '128MB'; SET parallel_setup_cost = 0; SET parallel_tuple_cost = 0")
        join = "SELECT count(a.text || b.text) FROM public.wide a JOIN public.wide b USING (id)"
        assert execute_sql(db, join).scalar() == 100_000
        assert execute_sql(db, "SHOW max_parallel_maintenance_workers").scalar() == "0"
