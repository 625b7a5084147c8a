"""The Python client. The CLI and the HTTP API are thin layers over it."""

import atexit
import dataclasses
import os
from collections.abc import Mapping, Sequence
from typing import Any, Self

from sqlalchemy import Connection

from lookalike.arguments import to_integer, to_sql_parameter
from lookalike.backend import Backend
from lookalike.collection import Collection
from lookalike.embedded.servers import EmbeddedServers
from lookalike.jobs import Job, JobStatus
from lookalike.operations import Operations
from lookalike.status import Status, list_jobs, load_status
from lookalike_core.settings import load_settings
from lookalike_db import schema
from lookalike_db.catalog import collections
from lookalike_db.connection import execute_user_sql
from lookalike_db.records import CollectionRecord


def connect(
    database_url: str | None = None,
    broker_url: str | None = None,
    *,
    home: str | os.PathLike[str] | None = None,
    workers: int | None = None,
) -> "Client":
    """Return a client. Each argument overrides its `LOOKALIKE_*` environment variable.

    Without `database_url` or `broker_url`, the client starts an embedded server, with its data under `home`.
    `workers` is the number of local worker processes to start for jobs.
    """
    settings = load_settings(database_url=database_url, broker_url=broker_url, home=home, workers=workers)
    return Client(EmbeddedServers(settings))


class Client:
    """A thread-safe connection to Lookalike. Embedded servers run from their first use until `close` or exit."""

    def __init__(self, servers: EmbeddedServers) -> None:
        self.backend = Backend(servers)
        self.operations = Operations(self.backend)
        atexit.register(self.close)

    @property
    def database_url(self) -> str:
        """The URL for psql, psycopg, SQLAlchemy or pandas. An embedded server runs while this client is open."""
        _ = self.backend.engine  # Starts the embedded server.
        # SQLAlchemy rejects the scheme postgres://, and libpq rejects postgresql+psycopg2://.
        return "postgresql://" + self.backend.servers.database_url.partition("://")[2]

    def collection(self, name: str = "default") -> Collection:
        """Return the collection `name`. If it does not exist, its first index or upload job creates it."""
        return Collection(self.backend, name)

    def status(self, collection: str | None = None) -> Status:
        """Return the collections, recent jobs and live workers. `collection` restricts the first two to one name."""
        with self.backend.transaction() as db:
            status = load_status(db, _get_optional_collection(db, collection))
        return dataclasses.replace(status, broker_error=self.backend.get_broker_error())

    def job(self, job_id: int) -> Job:
        return Job(self.backend, to_integer(job_id, "job_id"))

    def jobs(self, collection: str | None = None) -> list[JobStatus]:
        """Return the running jobs and then the latest finished ones, of `collection` or of all collections."""
        with self.backend.transaction() as db:
            return list_jobs(db, _get_optional_collection(db, collection))

    def sql(self, query: str, parameters: Sequence[Any] | Mapping[str, Any] | None = None) -> list[dict[str, Any]]:
        """Execute `query`, and return its rows. Placeholders for `parameters` are written %s or %(name)s."""
        columns, rows = execute_user_sql(self.backend.engine, query, to_sql_parameter(parameters))
        return [dict(zip(columns, row, strict=True)) for row in rows]

    def grant_reading(self, role: str) -> None:
        """Give the PostgreSQL role `role` read-only access to every collection. Create the role if necessary."""
        collections.validate_collection_name(role)
        with self.backend.transaction() as db:
            schema.grant_reading(db, role)

    def up(self, wait: bool = True) -> None:
        """Keep the embedded servers, workers and query encoder running after this program exits, until `down`.

        With `wait`, return only when the encoder has loaded the current models.
        """
        servers = self.backend.servers
        self.backend.prepare_for_jobs()
        servers.start_services(servers.encoder)
        servers.pin_services()
        if wait:
            servers.wait_for_encoder()

    def down(self) -> bool:
        """Stop the services that `up` started. Return False if they must run until other commands have exited."""
        self.backend.close()
        return self.backend.servers.stop_services()

    def close(self) -> None:
        self.backend.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
        atexit.unregister(self.close)


def _get_optional_collection(db: Connection, name: str | None) -> CollectionRecord | None:
    """Return the collection `name` that a listing is restricted to, or None if `name` is empty."""
    if not name:
        return None
    collections.validate_collection_name(name)
    return collections.get_collection_by_name(db, name)
