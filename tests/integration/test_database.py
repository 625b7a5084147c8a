"""The schema, privileges on a managed server, and backups."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import make_url

import lookalike
from lookalike.embedded import installer
from lookalike_core.errors import LookalikeError, ServerUnavailable
from lookalike_db import schema
from lookalike_db.tables import metadata
from lookalike_workers import worker_context
from tests.support.cli_runner import Cli, wait_until
from tests.support.image_factory import QUICK_RECIPE, create_photo, edit_image, encode_jpeg, write_photos

SELECT_NON_LOOKALIKE_OBJECTS = """
SELECT relname FROM pg_class WHERE relnamespace = 'public'::regnamespace
UNION ALL SELECT nspname FROM pg_namespace WHERE nspname !~ '^(pg_|information_schema|public|lookalike|collections)'
"""


@pytest.fixture
def connect(client, tmp_path):
    """Return a function that connects to `database` as `role`, by URL, as users connect to their own servers."""
    clients = []

    def connect(database, role="lookalike"):
        url = make_url(client.database_url).set(database=database, username=role).render_as_string()
        clients.append(lookalike.connect(url, client.backend.servers.broker_url, home=tmp_path / "home", workers=1))
        return clients[-1]

    yield connect
    for opened_client in clients:
        opened_client.close()


def run_as_admin(client, database, program, *arguments):
    """Run the PostgreSQL `program` with `arguments` on `database`, as the superuser role of `client`."""
    url = make_url(client.database_url).set(database=database).render_as_string()
    subprocess.run(
        [installer.get_program_path(program), "--dbname", url, *map(str, arguments)], check=True, capture_output=True
    )


def test_table_definitions_match_migrations(client):
    def is_lookalike_object(name, kind, _):
        return name == "lookalike" if kind == "schema" else kind != "table" or f"lookalike.{name}" in metadata.tables

    with client.backend.transaction() as db:
        db.exec_driver_sql("SET LOCAL search_path = public")
        context = MigrationContext.configure(db, opts={"include_schemas": True, "include_name": is_lookalike_object})
        assert compare_metadata(context, metadata) == []


def test_unprivileged_role_gets_sql_for_administrator(client, connect, tmp_path):
    client.sql("CREATE ROLE tenant LOGIN")
    client.sql("CREATE DATABASE managed")
    run_as_admin(client, "managed", "psql", "-c", "CREATE TABLE images (id int); CREATE TABLE alembic_version (v text)")
    tenant_client = connect("managed", "tenant")
    for statement in ("CREATE EXTENSION", "CREATE SCHEMA"):
        with pytest.raises(ServerUnavailable, match=statement) as raised:
            tenant_client.status()
        run_as_admin(client, "managed", "psql", "-c", statement + str(raised.value).partition(statement)[2])
    run_as_admin(client, "managed", "psql", "-c", "ALTER DATABASE managed SET hnsw.iterative_scan = off")
    tenant_client.close()

    photos = tenant_client.collection("photos")
    for image_count in (3, 12):
        write_photos(tmp_path / "photos", range(image_count))
        summary = photos.index(tmp_path / "photos", recipe=QUICK_RECIPE)
    assert "ALTER DATABASE managed SET hnsw.iterative_scan" in summary.notes[0]
    assert photos.search(edit_image(create_photo(5)))[0].path.endswith("0005.jpg")
    rows = tenant_client.sql("SELECT * FROM lookalike.neighbors('photos', %s, 7)", [f"{tmp_path}/photos/0001.jpg"])
    assert len(rows) == 7
    photos.drop()
    assert {row["relname"] for row in tenant_client.sql(SELECT_NON_LOOKALIKE_OBJECTS)} == {"images", "alembic_version"}


def test_iterative_scans_are_enabled_without_superuser(client, connect):
    client.sql("CREATE ROLE database_owner LOGIN")
    client.sql("CREATE DATABASE owned OWNER database_owner")
    client.sql("ALTER ROLE database_owner SET search_path = public, extensions")
    client.sql("ALTER DATABASE owned SET hnsw.iterative_scan = off")
    setup = "CREATE SCHEMA extensions AUTHORIZATION database_owner; CREATE EXTENSION vector SCHEMA extensions"
    run_as_admin(client, "owned", "psql", "-c", setup)
    assert connect("owned", "database_owner").sql("SHOW hnsw.iterative_scan") == [
        {"hnsw.iterative_scan": "strict_order"}
    ]


def test_reader_role_has_read_only_access(client, collection, tmp_path):
    client.grant_reading("analyst")
    (path, *_) = write_photos(tmp_path, range(5))
    collection.index(tmp_path, recipe=QUICK_RECIPE)
    url = make_url(client.database_url).set(username="analyst").render_as_string()

    def run_psql(query):
        return subprocess.run([installer.get_program_path("psql"), url, "-XAtc", query], capture_output=True, text=True)

    assert run_psql(f"SELECT count(*) FROM lookalike.neighbors('{collection.name}', '{path}', 3)").stdout == "3\n"
    for query in ("DELETE FROM lookalike.images", "SELECT * FROM lookalike.uploads", "CREATE TABLE collections.t ()"):
        assert "permission denied" in run_psql(query).stderr


def test_restored_dump_supports_search_and_indexing(client, connect, tmp_path):
    """Run the manual's backup and restore commands, as two roles that are not superusers."""
    for name in ("live", "restored"):
        client.sql(f"CREATE ROLE {name}_owner LOGIN")
        client.sql(f"CREATE DATABASE {name} OWNER {name}_owner")
        run_as_admin(client, name, "psql", "-c", "CREATE EXTENSION vector")
    client.sql("CREATE ROLE live_reader LOGIN")
    live_client = connect("live", "live_owner")
    live = live_client.collection("photos")
    write_photos(tmp_path / "photos", range(12))
    live.index(tmp_path / "photos", recipe=QUICK_RECIPE)
    live.upload([("sent.jpg", encode_jpeg(create_photo(50)))]).wait()
    live_client.grant_reading("live_reader")

    manual = (Path(__file__).parents[2] / "docs" / "deploy.md").read_text()
    script = manual.partition("## Backup and restore")[2].partition("```sh\n")[2].partition("```")[0]
    live_url, restored_url = (
        make_url(client.database_url).set(database=name, username=f"{name}_owner").render_as_string()
        for name in ("live", "restored")
    )
    directories = [Path(installer.get_program_path("pg_dump")).parent, Path(sys.executable).parent, os.environ["PATH"]]
    variables = {"DATABASE": live_url, "EMPTY_DATABASE": restored_url, "PATH": os.pathsep.join(map(str, directories))}
    environment = Cli(home=tmp_path / "home").environment | variables
    result = subprocess.run(["sh", "-ec", script], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")

    restored = connect("restored", "restored_owner").collection("photos")
    assert restored.search(edit_image(create_photo(50))) == live.search(edit_image(create_photo(50)))
    write_photos(tmp_path / "photos", range(12, 40))
    assert (restored.index().indexed, restored.status().images) == (28, 41)


def test_worker_rejects_batches_when_schema_is_newer(client, collection, tmp_path):
    write_photos(tmp_path, range(2))
    wait_until(lambda: client.status().workers)
    client.sql("UPDATE lookalike.alembic_version SET version_num = '9999'")
    try:
        job = collection.submit(tmp_path, recipe=QUICK_RECIPE)
        assert "not the database's" in wait_until(lambda: job.status().waiting)
        job.cancel()
    finally:
        client.sql("UPDATE lookalike.alembic_version SET version_num = %s", [schema.REVISION])


def test_client_rejects_newer_schema(client, connect):
    client.sql("CREATE DATABASE newer")
    connect("newer").sql("UPDATE lookalike.alembic_version SET version_num = '9999'")
    with pytest.raises(LookalikeError, match="newer Lookalike"):
        connect("newer").status()


@pytest.mark.parametrize(("interval", "expected"), [(1000, "1s"), (-1, "0")])
def test_worker_connects_when_server_rejects_connection_check(client, monkeypatch, interval, expected):
    """An `interval` of -1 is rejected with the SQLSTATE that PostgreSQL on Windows gives for any nonzero interval."""
    monkeypatch.setattr(worker_context, "CONNECTION_CHECK_INTERVAL_MS", interval)
    engine = worker_context.WorkerContext(client.backend.settings, None, "worker").engine
    with engine.begin() as db:
        assert db.exec_driver_sql("SHOW client_connection_check_interval").scalar() == expected
        assert db.exec_driver_sql("SHOW idle_in_transaction_session_timeout").scalar() == "20s"  # lease_seconds
    engine.dispose()


def test_migrate_updates_extension_to_installed_patch_release(client, connect, tmp_path):
    client.sql("CREATE DATABASE patched")
    patched_client = connect("patched")
    select_version = "SELECT extversion FROM pg_extension WHERE extname = 'vector'"
    expected = patched_client.sql(select_version)
    patched_client.sql("UPDATE pg_extension SET extversion = '0.8.0' WHERE extname = 'vector'")
    Cli(home=tmp_path, database_url=patched_client.backend.servers.database_url).run("migrate")
    assert patched_client.sql(select_version) == expected != [{"extversion": "0.8.0"}]
