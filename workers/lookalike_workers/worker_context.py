"""The state of a worker process: its settings, its task queue and its database engine."""

import os
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from psycopg2.errors import InvalidParameterValue
from sqlalchemy import Engine, event

from lookalike_core.settings import Settings
from lookalike_db.connection import create_database_engine
from lookalike_services.task_queue import TaskQueue

CONNECTION_CHECK_INTERVAL_MS = 1000


@dataclass
class WorkerContext:
    settings: Settings
    queue: TaskQueue
    name: str
    """The worker's name, shared by all its processes."""
    process_count: int = 1
    """The number of child processes that run tasks. It is 0 for a worker that runs only the sweep."""
    thread_count: int = 1
    """The number of threads with which each process reads and decodes files."""
    device_note: str | None = None
    """The reason that this worker uses the CPU although its machine has a GPU."""
    _main_pid: int = field(default_factory=os.getpid)
    _engines_by_pid: dict[int, Engine] = field(default_factory=dict)

    def __getstate__(self) -> dict[str, Any]:
        """A spawned child receives this object by pickle, without the parent's connection pool."""
        return self.__dict__ | {"_engines_by_pid": {}}

    @property
    def engine(self) -> Engine:
        """The engine of the calling process, since connections cannot be shared across a fork.

        Its `application_name` identifies the process. By that name, the sweep detects a dead lease owner, and
        terminates the sessions of a hung lease owner.
        """
        pid = os.getpid()
        if pid not in self._engines_by_pid:
            assert self.settings.database_url
            engine = create_database_engine(
                self.settings.database_url,
                self.name if pid == self._main_pid else f"{self.name} {pid}",
                idle_in_transaction_session_timeout=int(self.settings.lease_seconds * 1000),
                statement_timeout=0,  # A managed server's default timeout would abort an index build.
                # A parallel VACUUM can exhaust a small /dev/shm. The index build restores the default for itself.
                max_parallel_maintenance_workers=0,
            )
            event.listen(engine, "connect", _enable_connection_check)
            self._engines_by_pid[pid] = engine
        return self._engines_by_pid[pid]

    def format_report(self, message: str) -> str:
        """Return `message` with this worker's name appended, for use as a job's waiting reason."""
        return f"{message} (reported by {self.name.removeprefix('lookalike ')})"


def _enable_connection_check(connection: Any, _record: object) -> None:
    """Make the server abort a long statement whose client was killed.

    PostgreSQL on Windows rejects every nonzero interval. The sweep then ends the session when its lease expires.
    """
    with suppress(InvalidParameterValue), connection, connection.cursor() as cursor:
        cursor.execute("SET client_connection_check_interval = %s", [CONNECTION_CHECK_INTERVAL_MS])
