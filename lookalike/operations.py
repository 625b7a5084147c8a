"""The client's internal interface: what the CLI and the HTTP API need beyond the public Python API.

They reach it as `client.operations`, so that neither depends on the backend or on the database package.
"""

import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from lookalike.backend import Backend
from lookalike.background_refits import iterate_background_refits
from lookalike.duplicates.groups import DuplicateReport
from lookalike.embedded import installer
from lookalike.jobs import Job
from lookalike_db import schema
from lookalike_db.connection import CopyStreams, execute_sql, execute_user_sql, get_driver_error
from lookalike_db.queue import heartbeats


class Operations:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._servers = backend.servers

    @property
    def home(self) -> Path:
        return self._backend.settings.home

    @property
    def has_embedded_database(self) -> bool:
        return self._servers.database is not None

    @property
    def uses_embedded_services(self) -> bool:
        """Whether a queued job depends on a database, broker or workers that stop when the client closes."""
        return bool(self._servers.database or self._servers.broker or self._servers.workers.is_acquired)

    def confine_to_roots(self, real_paths: Sequence[bytes]) -> None:
        """Prevent the client's reads and submitted sources from following symbolic links outside `real_paths`."""
        self._backend.roots = real_paths

    def start_workers(self) -> None:
        """Start the embedded workers and broker, if the settings enable them, so that unfinished jobs resume."""
        self._backend.prepare_for_jobs()

    def check_servers(self) -> None:
        """Restart any embedded service that was killed. Raise ServerUnavailable if one can't run."""
        self._backend.check_servers(has_progressed=False)

    def ping_database(self) -> None:
        """Raise ServerUnavailable if PostgreSQL does not answer."""
        with self._backend.transaction() as db:
            execute_sql(db, "SELECT 1")

    def get_broker_error(self) -> str | None:
        return self._backend.get_broker_error()

    def has_live_worker(self, host: str) -> bool:
        return self._backend.run_lookup(heartbeats.has_live_worker_on_host, host)

    def migrate_schema(self) -> str | None:
        """Upgrade the schema and pgvector. Return instructions if a database setting needs an administrator."""
        with self._backend.transaction() as db:
            schema.update_extension(db)
            return schema.enable_iterative_scans(db)

    def preload_models(self, loaded_model_ids: set[int]) -> None:
        """Load the newest current models that are not in `loaded_model_ids`, and add their ids to it."""
        from lookalike.embedded.encoder_server import preload_models  # Imports NumPy.

        preload_models(self._backend.engine, self._backend.settings.device, loaded_model_ids)

    def iterate_background_refits(self, collection_name: str) -> Iterator[Job]:
        """Yield the background refits that a command must wait for after a job on `collection_name`.

        Large refits are included only if the workers stop with the command, which would leave them unfinished.
        """
        return iterate_background_refits(self._backend, collection_name, self._servers.workers.is_temporary)

    def scan_for_duplicates(
        self, collection_name: str, against: str | None, on_progress: Callable[[int, int, int], None]
    ) -> DuplicateReport:
        """Do what `Collection.duplicates` does, but return an incomplete report instead of raising IncompleteCheck."""
        from lookalike.duplicates.finding import scan_for_duplicates

        return scan_for_duplicates(self._backend, collection_name, against, on_progress)

    def execute_sql(
        self, query: str, read_input: Callable[[int], bytes], write_output: Callable[[bytes], Any]
    ) -> tuple[list[str], Sequence[Sequence[Any]]]:
        """Return the column names and rows of `query`. A COPY statement uses `read_input` or `write_output`."""
        return execute_user_sql(self._backend.engine, query, copy_streams=CopyStreams(read_input, write_output))

    def get_redacted_database_url(self) -> str:
        return self._backend.engine.url.set(drivername="postgresql").render_as_string(hide_password=True)

    def build_psql_command(self) -> tuple[list[str], dict[str, str]]:
        """Return the arguments and the environment that open psql on the database."""
        url = self._backend.engine.url
        # The password goes in the environment, since other users can read a command line.
        environment = os.environ | ({"PGPASSWORD": str(url.password)} if url.password else {})
        program = (not self.has_embedded_database and shutil.which("psql")) or installer.get_program_path("psql")
        return [program, url._replace(drivername="postgresql", password=None).render_as_string()], environment


def get_sqlstate(error: BaseException) -> str:
    """Return the SQLSTATE code of the PostgreSQL error that caused `error`, or "" if it had another cause."""
    driver_error = error.__cause__ and get_driver_error(error.__cause__)
    return getattr(driver_error, "pgcode", None) or ""
