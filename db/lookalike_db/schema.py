"""Creates and upgrades the schema. Where the role lacks a privilege, the error gives the SQL for an administrator."""

import re
from pathlib import Path

from sqlalchemy import Connection, Engine
from sqlalchemy.exc import DBAPIError

from lookalike_core.errors import ServerUnavailable
from lookalike_db import locks
from lookalike_db.connection import (
    SET_SEARCH_PATH,
    begin_transaction,
    execute_sql,
    get_driver_error,
    is_disk_full,
    is_outage,
)

REVISION = "0002"
MIGRATION_DIRECTORY = Path(__file__).with_name("migrations")
MIN_POSTGRESQL_VERSION = 14
MIN_PGVECTOR_VERSION = (0, 8)  # The first with iterative index scans.
# Without iterative scans, hnsw.ef_search silently caps LIMIT. The cast loads pgvector's library, after which a database
# owner who is not a superuser may set its parameters.
ENABLE_ITERATIVE_SCANS = "SELECT '[1]'::vector; ALTER DATABASE {database} SET hnsw.iterative_scan = strict_order;"


def ensure_schema(engine: Engine) -> None:
    """Migrate the database to REVISION, if its schema is older. Any number of processes may call this concurrently."""
    with begin_transaction(engine) as db:
        if _get_revision(db) == REVISION:
            execute_sql(db, SET_SEARCH_PATH)  # Another process may have created the extension since this session began.
            return
    with begin_transaction(engine) as db:
        locks.acquire_lock(db, locks.SCHEMA)
        revision = _get_revision(db)
        if revision and revision > REVISION:
            raise ServerUnavailable(f"A newer Lookalike wrote this database (schema {revision}). Upgrade Lookalike.")
        if revision != REVISION:
            _create_extension_and_schemas(db)
            _run_migrations(db)
            enable_iterative_scans(db)
    engine.dispose()  # Sessions that were opened before the extension existed lack it in their search path.


def enable_iterative_scans(db: Connection) -> str | None:
    """Make iterative HNSW scans the database's default. Return a note for the user if this role lacks the privilege.

    Every indexing job calls this, because pg_dump omits the setting.
    """
    execute_sql(db, "SELECT '[1]'::vector")
    if execute_sql(db, "SELECT current_setting('hnsw.iterative_scan')").scalar() != "off":
        return None
    sql = ENABLE_ITERATIVE_SCANS.format(database=_select_identifier(db, "current_database()"))
    if _try_privileged_sql(db, sql) is None:
        return None
    return f"Your own SQL queries on the views may return too few rows until an administrator runs: {sql}"


def update_extension(db: Connection) -> None:
    """Update pgvector's catalog entries to the installed patch release, if this role owns the extension.

    A patch release fixes the shared library, which is in use either way, so a permission error is ignored.
    """
    sql = "SELECT installed_version, default_version FROM pg_available_extensions WHERE name = 'vector'"
    installed, available = (_parse_version(version) for version in execute_sql(db, sql).one())
    if installed < available and installed[:2] == available[:2]:
        locks.acquire_lock(db, locks.SCHEMA)
        _try_privileged_sql(db, "ALTER EXTENSION vector UPDATE")


def grant_reading(db: Connection, role: str) -> None:
    """Let `role` read every collection's view and call the SQL functions, and nothing else. Create `role` if needed."""
    quoted_role = execute_sql(db, "SELECT quote_ident(:role)", role=role).scalar_one()
    if not execute_sql(db, "SELECT 1 FROM pg_roles WHERE rolname = :role", role=role).scalar():
        _execute_privileged_sql(db, f"CREATE ROLE {quoted_role} LOGIN;")
    _execute_privileged_sql(
        db,
        f"GRANT USAGE ON SCHEMA lookalike, collections TO {quoted_role}; "
        f"GRANT SELECT ON ALL TABLES IN SCHEMA collections TO {quoted_role}; "
        f"ALTER DEFAULT PRIVILEGES IN SCHEMA collections GRANT SELECT ON TABLES TO {quoted_role};",
    )


def _parse_version(version: str) -> tuple[int, ...]:
    return tuple(int(number) for number in re.findall(r"\d+", version))


def _get_revision(db: Connection) -> str | None:
    """Return the database's schema revision, or None if it has no schema yet."""
    sql = "SELECT 1 FROM pg_tables WHERE schemaname = 'lookalike' AND tablename = 'alembic_version'"
    if not execute_sql(db, sql).scalar():
        return None
    return execute_sql(db, "SELECT version_num FROM lookalike.alembic_version").scalar()


def _create_extension_and_schemas(db: Connection) -> None:
    """Create whichever are missing. Raise ServerUnavailable if PostgreSQL or pgvector is too old."""
    if int(execute_sql(db, "SHOW server_version_num").scalar_one()) < MIN_POSTGRESQL_VERSION * 10_000:
        raise ServerUnavailable(f"Lookalike needs PostgreSQL {MIN_POSTGRESQL_VERSION} or later. Upgrade the server.")
    execute_sql(db, "RESET search_path")  # The extension goes where the user's queries find its operators.
    _execute_privileged_sql(
        db, "CREATE EXTENSION IF NOT EXISTS vector;", "install pgvector 0.8 or later and run in this database"
    )
    version = execute_sql(db, "SELECT extversion FROM pg_extension WHERE extname = 'vector'").scalar_one()
    if _parse_version(version) < MIN_PGVECTOR_VERSION:
        raise ServerUnavailable(
            f"This database has pgvector {version}, and Lookalike needs 0.8 or later. "
            "Ask an administrator to install it and run: ALTER EXTENSION vector UPDATE;"
        )
    owner = _select_identifier(db, "current_user")
    statements = [
        f"CREATE SCHEMA {name} AUTHORIZATION {owner};"
        for name in ("lookalike", "collections")
        if not execute_sql(db, "SELECT to_regnamespace(:name)", name=name).scalar()
    ]
    if statements:
        _execute_privileged_sql(db, " ".join(statements))
    execute_sql(db, SET_SEARCH_PATH)


def _run_migrations(db: Connection) -> None:
    from alembic import command  # Importing alembic takes longer than most CLI commands.
    from alembic.config import Config

    config = Config(attributes={"connection": db})
    config.set_main_option("script_location", str(MIGRATION_DIRECTORY).replace("%", "%%"))
    command.upgrade(config, REVISION)


def _select_identifier(db: Connection, expression: str) -> str:
    """Return the value of the SQL `expression`, quoted as an identifier."""
    return execute_sql(db, f"SELECT quote_ident({expression})").scalar_one()


def _try_privileged_sql(db: Connection, sql: str) -> str | None:
    """Execute `sql` in a savepoint. Return None on success, or the error message if PostgreSQL rejects it."""
    try:
        with db.begin_nested():
            db.exec_driver_sql(sql, execution_options={"no_parameters": True})
    except DBAPIError as error:
        if is_outage(error) or is_disk_full(error):
            raise
        return str(get_driver_error(error)).partition("\n")[0]
    return None


def _execute_privileged_sql(db: Connection, sql: str, instruction: str = "run") -> None:
    """Execute `sql`, or raise ServerUnavailable with `instruction` and `sql` for an administrator."""
    if message := _try_privileged_sql(db, sql):
        raise ServerUnavailable(f"PostgreSQL says: {message}. Ask an administrator to {instruction}: {sql}")
