"""A client's connections to the database and the task queue. Embedded services start on first use."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Concatenate, ParamSpec, TypeVar

from sqlalchemy import Connection, Engine

from lookalike.embedded.servers import EmbeddedServers
from lookalike_core.errors import InvalidRequest, ServerUnavailable
from lookalike_db import schema
from lookalike_db.connection import begin_transaction, create_database_engine, run_read_query, translate_database_errors
from lookalike_db.queue import heartbeats
from lookalike_db.records import JobRecord

if TYPE_CHECKING:
    from lookalike_services.task_queue import TaskQueue

BROKER_CHECK_TIMEOUT_SECONDS = 2  # Below the timeout of the health check in docker-compose.yml.

P = ParamSpec("P")
T = TypeVar("T")


class Backend:
    def __init__(self, servers: EmbeddedServers) -> None:
        self.servers = servers
        self.settings = servers.settings
        self.roots: Sequence[bytes] = ()
        """The real paths of the HTTP server's local roots, which confine file reads and submitted sources."""
        self._engine: Engine | None = None
        self._lookup_engine = create_database_engine(servers.database_url, for_lookups=True)
        self._queue: TaskQueue | None = None
        self._lock = threading.RLock()

    @property
    def engine(self) -> Engine:
        """The connection pool. The first access starts the embedded database and migrates the schema."""
        with self._lock:
            if self._engine is None:
                engine = create_database_engine(self.servers.database_url)
                self.servers.wait_for_database()
                schema.ensure_schema(engine)
                self._engine = engine
            return self._engine

    @property
    def queue(self) -> "TaskQueue":
        with self._lock:
            if self._queue is None:
                from lookalike_services.task_queue import TaskQueue  # Searches don't need Celery.

                queue = TaskQueue(self.servers.broker_url, self.engine.url.database)
                self.servers.wait_for_broker()
                queue.get_length()  # Raises now if the broker is unreachable.
                self._queue = queue
            return self._queue

    @contextmanager
    def transaction(self) -> Iterator[Connection]:
        with self._restart_database_on_error(), begin_transaction(self.engine) as db:
            yield db

    def run_lookup(self, read: Callable[Concatenate[Connection, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Return `read(db, *args, **kwargs)`, run without the round trips of a transaction.

        `read` must not write: it is called again if the pooled connection turns out to be closed.
        """
        with self._restart_database_on_error():
            _ = self.engine  # Starts the server and checks the schema.
            return run_read_query(self._lookup_engine, lambda db: read(db, *args, **kwargs))

    def prepare_for_jobs(self) -> None:
        """Check the database and the broker, and start embedded workers unless they are disabled or unnecessary."""
        with self._lock:
            if self._should_start_workers():
                self.servers.start_services(self.servers.workers)
            self.servers.start_services(self.servers.broker, self.servers.database)
            _ = self.queue
            if self.servers.database:
                with self.transaction() as db:
                    schema.update_extension(db)

    def submit_job(self, insert_job: Callable[[Connection], JobRecord]) -> int:
        """Commit the job that `insert_job` inserts, queue its first batches, and return its id."""
        self.prepare_for_jobs()
        with self.transaction() as db:
            job = insert_job(db)
        self.advance_job(job)
        return job.id

    def advance_job(self, job: JobRecord) -> None:
        """Queue the first batches of `job` now, without waiting for a worker's periodic task to notice it."""
        from lookalike_workers.scheduling.coordinator import advance_job

        with translate_database_errors():
            for job_id in filter(None, (job.training_job_id, job.id)):
                advance_job(self.engine, self.queue, job_id)

    def check_servers(self, has_progressed: bool) -> None:
        """Restart killed embedded services. With `has_progressed`, first reset their counts of consecutive exits."""
        with self._lock:
            if has_progressed:
                self.servers.reset_exit_counts()
            self.servers.check_services()

    def get_broker_error(self) -> str | None:
        """Return the broker's connection error, or None. An embedded broker may be stopped if no worker is alive."""
        if self.servers.broker is None:
            from lookalike_services.broker import get_queue_length  # Searches don't need kombu.

            try:
                get_queue_length(self.servers.broker_url, "lookalike", BROKER_CHECK_TIMEOUT_SECONDS)
            except (ServerUnavailable, InvalidRequest) as error:
                return str(error)
            return None
        if not self.servers.broker.is_running and not self.run_lookup(heartbeats.has_live_worker):
            return None
        return self.servers.get_broker_error(BROKER_CHECK_TIMEOUT_SECONDS)

    def close(self) -> None:
        with self._lock:
            if self._queue:
                self._queue.close()
            if self._engine:
                self._engine.dispose()
            self._lookup_engine.dispose()
            self._engine = self._queue = None
            self.servers.close()

    @contextmanager
    def _restart_database_on_error(self) -> Iterator[None]:
        try:
            yield
        except ServerUnavailable:
            with self._lock:  # If the database's supervisor was killed, this lets the next call succeed.
                self.servers.start_services(self.servers.database)
            raise

    def _should_start_workers(self) -> bool:
        """Obey `settings.workers` if it is set. Otherwise return True unless an external database has its own workers.

        Temporary workers don't count: they are embedded, and stop with the command that started them.
        """
        if self.settings.workers is not None:
            return self.settings.workers > 0
        if self.servers.database:
            return True
        with self.transaction() as db:
            return all(worker.temporary for worker in heartbeats.list_live_workers(db))
