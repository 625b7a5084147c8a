"""A snapshot of the collections, the jobs and the workers."""

from dataclasses import asdict, dataclass

from sqlalchemy import Connection

from lookalike.jobs import JobStatus
from lookalike_core.enums import JobState, SourceKind
from lookalike_core.paths import escape_invalid_utf8
from lookalike_db.catalog import collections
from lookalike_db.index import models
from lookalike_db.queue import heartbeats, jobs
from lookalike_db.records import CollectionRecord

MAX_FINISHED_JOBS = 5


@dataclass(frozen=True)
class CollectionStatus:
    name: str
    images: int
    """The number of searchable images."""
    contents: int
    """The number of distinct files among `images`. Identical copies share one content."""
    failed: int
    preset: str | None
    """None for a custom recipe."""
    model: int | None
    length: int | None
    """The dimension of the vectors."""
    frozen: bool
    sources: list[str]


@dataclass(frozen=True)
class WorkerStatus:
    name: str
    host: str
    processes: int


@dataclass(frozen=True)
class Status:
    collections: list[CollectionStatus]
    jobs: list[JobStatus]
    """All running jobs, then the latest finished ones."""
    workers: list[WorkerStatus]
    broker_error: str | None = None
    """The broker's connection error. While the broker is down, no job advances, but searches work."""


def load_collection_status(db: Connection, collection: CollectionRecord) -> CollectionStatus:
    model = models.get_model(db, collection.model_id)
    sources = collections.list_sources(db, collection.id)
    return CollectionStatus(
        name=collection.name,
        **asdict(collections.count_images(db, collection.id, model)),
        preset=collection.preset,
        model=models.get_public_id(model) if model else None,
        length=model.dimension if model else None,
        frozen=collection.frozen,
        sources=[escape_invalid_utf8(source.location) for source in sources if source.kind != SourceKind.UPLOAD],
    )


def load_status(db: Connection, collection: CollectionRecord | None) -> Status:
    """Return the status of `collection`, or of all collections if it is None, without checking the broker."""
    records = [collection] if collection else collections.list_collections(db)
    workers = [
        WorkerStatus(worker.name.removeprefix("lookalike "), worker.host, worker.process_count)
        for worker in heartbeats.list_live_workers(db)
    ]
    job_statuses = list_jobs(db, collection)
    running_count = sum(job.state == JobState.RUNNING for job in job_statuses)
    collection_statuses = [load_collection_status(db, record) for record in records]
    return Status(collection_statuses, job_statuses[: running_count + MAX_FINISHED_JOBS], workers)


def list_jobs(db: Connection, collection: CollectionRecord | None) -> list[JobStatus]:
    """Return the running and then the finished jobs of `collection`, or of all collections if it is None."""
    has_workers = bool(heartbeats.list_live_workers(db))
    records = jobs.list_job_progress(db, collection.id if collection else None)
    return [JobStatus.from_record(record, has_workers) for record in records]
