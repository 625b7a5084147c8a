"""Creates connection pools, runs SQL, and translates database errors into Lookalike's."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import psycopg2
import psycopg2.errors
from sqlalchemy import Connection, CursorResult, Engine, create_engine, event, make_url, text
from sqlalchemy.exc import ArgumentError, DBAPIError

from lookalike_core.errors import InvalidRequest, LookalikeError, ServerUnavailable

# Unqualified names resolve to Lookalike's tables and to pgvector's types, in whichever schema the extension is.
SET_SEARCH_PATH = """
SELECT set_config('search_path', concat_ws(', ', 'lookalike', (
    SELECT extnamespace::regnamespace FROM pg_extension WHERE extname = 'vector')), false)
"""
# In seconds, except the count. A server that fails without closing its sockets is detected within about 30 seconds.
TIMEOUT_OPTIONS = {"connect_timeout": 10, "keepalives_idle": 15, "keepalives_interval": 5, "keepalives_count": 3}
# connection_exception, the shutdown codes of operator_intervention, and idle_in_transaction_session_timeout.
OUTAGE_SQLSTATE_PREFIXES = ("08", "57P", "25P03")

T = TypeVar("T")


def create_database_engine(
    url: str, name: str = "lookalike", for_lookups: bool = False, **session_settings: object
) -> Engine:
    """Create a connection pool whose sessions have the application_name `name`. It connects on first use.

    With `for_lookups`, sessions autocommit and are not pinged, so a statement takes one round trip instead of four.
    `session_settings` are PostgreSQL configuration parameters for each session.
    """
    try:
        parsed_url = make_url(url)
        # An unescaped @ would make part of the password the host name, which error messages include.
        if not parsed_url.drivername.startswith("postgres") or "@" in f"{parsed_url.host}{parsed_url.database}":
            raise ValueError
        if password := parsed_url.query.get("password"):
            parsed_url = parsed_url.set(password=str(password)).difference_update_query(["password"])
        timeout_options = {key: value for key, value in TIMEOUT_OPTIONS.items() if key not in parsed_url.query}
        engine = create_engine(
            parsed_url.set(drivername="postgresql+psycopg2"),
            connect_args={**timeout_options, "application_name": name, "client_encoding": "utf8"},
            pool_pre_ping=not for_lookups,
            isolation_level="AUTOCOMMIT" if for_lookups else None,
            hide_parameters=True,
            use_native_hstore=False,
        )
    except (ArgumentError, ValueError):
        raise InvalidRequest(
            "LOOKALIKE_DATABASE_URL must look like postgresql://user:password@host:5432/database, "
            "with the password percent-encoded."
        ) from None

    @event.listens_for(engine, "connect")
    def configure_session(connection: Any, _record: object) -> None:
        with connection, connection.cursor() as cursor:
            cursor.execute(SET_SEARCH_PATH)
            # A parallel hash join keeps its table in /dev/shm, which is 64 MB in a container by default.
            for setting, value in {"jit": "off", "enable_parallel_hash": "off", **session_settings}.items():
                cursor.execute("SELECT set_config(%s, %s, false)", (setting, str(value)))

    return engine


_parse_sql = lru_cache(256)(text)  # Every search runs the same few statements.


def execute_sql(db: Connection, sql: str, /, **parameters: Any) -> CursorResult:
    """Execute `sql` with `parameters` bound to its `:name` placeholders."""
    return db.execute(_parse_sql(sql), parameters)


def execute_sql_file(
    db: Connection, name: str, fragments: Mapping[str, str] | None = None, /, **parameters: Any
) -> CursorResult:
    """Execute `read_sql_file(name)` with `parameters` bound to its `:name` placeholders.

    `fragments` replace its `{name}` placeholders without quoting, so they must never contain unquoted user input.
    """
    sql = read_sql_file(name)
    return db.execute(text(sql.format_map(fragments) if fragments else sql), parameters)


@cache
def read_sql_file(name: str) -> str:
    """Return the text of a SQL file. The `name` `queue/create_batches` refers to `queue/sql/create_batches.sql`."""
    subpackage, stem = name.split("/")
    return (Path(__file__).parent / subpackage / "sql" / f"{stem}.sql").read_text(encoding="utf-8")


def open_driver_cursor(db: Connection) -> Any:
    """Return a psycopg2 cursor, for COPY and for SQL that SQLAlchemy must not process."""
    return db.connection.cursor()


def get_driver_error(error: BaseException) -> psycopg2.Error | None:
    """Return the psycopg2 error that `error` is or wraps, or None if it is not a database error."""
    cause = error.orig if isinstance(error, DBAPIError) else error
    return cause if isinstance(cause, psycopg2.Error) else None


def is_outage(error: BaseException) -> bool:
    """Return True if `error` is a lost or refused connection, as opposed to a failed statement."""
    cause = get_driver_error(error)
    if cause is None:
        return False
    if cause.pgcode:
        return cause.pgcode.startswith(OUTAGE_SQLSTATE_PREFIXES)
    return type(cause) in (psycopg2.OperationalError, psycopg2.InterfaceError, psycopg2.DatabaseError)


def is_transient(error: BaseException) -> bool:
    """Return True if `error` is an outage or a deadlock, after which a retry may succeed."""
    return is_outage(error) or isinstance(get_driver_error(error), psycopg2.errors.DeadlockDetected)


def is_shared_memory_full(error: BaseException) -> bool:
    """Return True if PostgreSQL could not allocate a dynamic shared memory segment for parallel workers."""
    cause = get_driver_error(error)
    return cause is not None and cause.diag.source_file == "dsm_impl.c"  # The message may be translated.


def is_disk_full(error: BaseException) -> bool:
    cause = get_driver_error(error)
    if cause is None or is_shared_memory_full(error):
        return False
    return cause.pgcode == "53100" or "No space left on device" in str(cause)


def translate_database_error(error: BaseException) -> LookalikeError:
    """Return the error to show to users for the database error `error`, with its remedy if one is known."""
    cause = get_driver_error(error)
    message = str(cause or error).strip().partition("\n")[0]
    if is_shared_memory_full(error):
        return ServerUnavailable(f"PostgreSQL's shared memory is full ({message}). Enlarge its /dev/shm (shm_size).")
    if is_disk_full(error):
        return ServerUnavailable(f"The database's disk is full ({message}). Free some space, then run this again.")
    if is_outage(error):
        return ServerUnavailable(f"Can't reach PostgreSQL: {message}. Check the server and LOOKALIKE_DATABASE_URL.")
    hint = cause.diag.message_hint if cause else None
    return LookalikeError(f"PostgreSQL refused: {message}" + (f". {hint}" if hint else ""))


@contextmanager
def translate_database_errors() -> Iterator[None]:
    """Raise each database error in the `with` statement as a LookalikeError."""
    try:
        yield
    except (DBAPIError, psycopg2.Error) as error:
        raise translate_database_error(error) from error


@contextmanager
def begin_transaction(engine: Engine) -> Iterator[Connection]:
    """Yield a connection whose transaction commits when the `with` statement ends. Database errors are translated."""
    with translate_database_errors(), engine.begin() as db:
        yield db


def run_read_query(engine: Engine, query: Callable[[Connection], T]) -> T:
    """Return the result of `query` on a connection of `engine`, which was created with `for_lookups`.

    Such a pool does not ping its sessions, so `query` is retried once if its session turns out to be closed.
    """
    with translate_database_errors():
        try:
            with engine.connect() as db:
                return query(db)
        except DBAPIError as error:
            if not error.connection_invalidated:
                raise
        with engine.connect() as db:
            return query(db)


class CopyStreams(NamedTuple):
    """The input of COPY FROM STDIN and the output of COPY TO STDOUT, as the single file object that psycopg2 takes."""

    read: Callable[[int], bytes]
    write: Callable[[bytes], int]


def execute_user_sql(
    engine: Engine, sql: str, parameters: Any = None, copy_streams: CopyStreams | None = None
) -> tuple[list[str], list[tuple[Any, ...]]]:
    """Execute a user's `sql` and return (column names, rows). `parameters` fill psycopg2's `%s` placeholders.

    As in psql, the session autocommits and has the server's default settings. It is not returned to the pool.
    """
    with translate_database_errors(), engine.connect().execution_options(isolation_level="AUTOCOMMIT") as db:
        db.detach()
        with open_driver_cursor(db) as cursor:
            cursor.execute("RESET ALL")
            try:
                if copy_streams:  # copy_expert also runs any other statement, so `sql` needs no parsing.
                    cursor.copy_expert(cursor.mogrify(sql, parameters), copy_streams)
                else:
                    cursor.execute(sql, parameters)
                if cursor.description is None:
                    return [], []
                return [column.name for column in cursor.description], cursor.fetchall()
            except psycopg2.ProgrammingError as error:
                if error.pgcode is None and "COPY" in str(error):
                    raise InvalidRequest(
                        "client.sql has no stream for COPY TO STDOUT or FROM STDIN. "
                        "Use `lookalike sql`, or a driver of your own on client.database_url."
                    ) from None
                raise
            except ValueError as error:
                raise InvalidRequest(f"Python can't send this query or hold its result: {error}. Try psql.") from error
