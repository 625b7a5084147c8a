"""Jobs: one row per request, from which any process can derive the remaining work."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, TypedDict, Unpack

from sqlalchemy import ColumnElement, Connection, func, insert, select, update

from lookalike_core.enums import JobKind, JobStage, JobState, VocabularyMode
from lookalike_core.paths import escape_invalid_utf8
from lookalike_core.recipes import StoredRecipe
from lookalike_db.catalog.scan_diff import ScanChanges
from lookalike_db.connection import execute_sql, execute_sql_file
from lookalike_db.index import models
from lookalike_db.queue import batches
from lookalike_db.records import JobProgress, JobRecord
from lookalike_db.row_mapping import fetch_all, fetch_first, fetch_one
from lookalike_db.tables import jobs

MAX_FINISHED_JOBS = 100  # Retained per collection.


class JobChanges(TypedDict, total=False):
    """The columns of `jobs` that callers may set."""

    state: JobState
    stage: JobStage
    source_ids: Sequence[int]
    unscanned_source_ids: Sequence[int]
    missing_source_ids: Sequence[int]
    recipe: StoredRecipe | None
    preset: str | None
    vocabulary_mode: VocabularyMode
    training_job_id: int | None
    reread: bool
    remove_missing: bool
    dependency_job_ids: Sequence[int]
    published: bool
    needs_cleanup: bool
    total: int
    summary: Mapping[str, Any]
    notes: Sequence[str]
    waiting: str | None
    incompatible_workers: Sequence[str]
    error: str | None
    stage_started_at: ColumnElement[Any]
    progressed_at: ColumnElement[Any]
    finished_at: ColumnElement[Any] | None


def create_job(db: Connection, collection_id: int, kind: JobKind, **values: Unpack[JobChanges]) -> JobRecord:
    statement = insert(jobs).values(collection_id=collection_id, kind=kind, **values)
    return fetch_one(JobRecord, db.execute(statement.returning(jobs)))


def get_job(db: Connection, job_id: int) -> JobRecord | None:
    return fetch_first(JobRecord, db.execute(select(jobs).where(jobs.c.id == job_id)))


def lock_job(db: Connection, job_id: int) -> JobRecord | None:
    """Lock and return the job `job_id`. A transaction that changes both a job and its batches calls this first."""
    return fetch_first(JobRecord, db.execute(select(jobs).where(jobs.c.id == job_id).with_for_update(key_share=True)))


def update_job(db: Connection, job_id: int, **values: Unpack[JobChanges]) -> JobRecord:
    return fetch_one(JobRecord, db.execute(update(jobs).where(jobs.c.id == job_id).values(values).returning(jobs)))


def list_unfinished_jobs(db: Connection, collection_id: int) -> list[JobRecord]:
    """Return the running, failed and canceled jobs of the collection `collection_id`, newest first."""
    query = select(jobs).where(jobs.c.collection_id == collection_id, jobs.c.state != JobState.DONE)
    return fetch_all(JobRecord, db.execute(query.order_by(jobs.c.id.desc())))


def list_idle_job_ids(db: Connection) -> Sequence[int]:
    """Return the running jobs that have no batch in flight, and therefore need the coordinator."""
    sql = """SELECT id FROM jobs WHERE state = 'running'
        AND NOT EXISTS (SELECT FROM batches WHERE job_id = jobs.id AND sent_at IS NOT NULL)"""
    return execute_sql(db, sql).scalars().all()


def list_job_progress(
    db: Connection, collection_id: int | None = None, job_id: int | None = None, limit: int = MAX_FINISHED_JOBS
) -> list[JobProgress]:
    """Return the job `job_id`, or else up to `limit` jobs of `collection_id` or of all named collections.

    Running jobs come first, then the newest.
    """
    rows = execute_sql_file(db, "queue/select_job_progress", collection_id=collection_id, job_id=job_id, limit=limit)
    return fetch_all(JobProgress, rows)


def add_note(db: Connection, job_id: int, note: str) -> None:
    """Append `note` to the notes of the job `job_id`. An identical earlier note is removed."""
    sql = "UPDATE jobs SET notes = array_append(array_remove(notes, :note), :note) WHERE id = :id"
    execute_sql(db, sql, id=job_id, note=escape_invalid_utf8(note))


def begin_stage(db: Connection, job_id: int, stage: JobStage, item_count: int) -> None:
    """Move the job `job_id` to `stage`, which has `item_count` items, or 0 if its progress cannot be counted."""
    if stage != JobStage.SCANNING:
        # The user's `remove_missing` covers the first scan only. A job scans again if a drive disappears later.
        execute_sql(db, "UPDATE jobs SET remove_missing = false WHERE id = :id AND remove_missing", id=job_id)
    now = func.clock_timestamp()
    update_job(db, job_id, stage=stage, total=item_count, stage_started_at=now, progressed_at=now, waiting=None)


def record_progress(db: Connection, job: JobRecord, step_seconds: Mapping[str, float]) -> None:
    """Record that a batch of the locked `job` has finished, and add its `step_seconds` to the job's timings."""
    timings = job.timings | {step: job.timings.get(step, 0) + seconds for step, seconds in step_seconds.items()}
    sql = """UPDATE jobs SET timings = :timings, progressed_at = now(), waiting = NULL, incompatible_workers = '{}'
        WHERE id = :id"""
    execute_sql(db, sql, id=job.id, timings=json.dumps(timings))


def record_waiting_reason(db: Connection, job_id: int, reason: str, incompatible_worker: str | None) -> float:
    """Store the `reason` that the job makes no progress, and return the seconds since its last progress.

    `incompatible_worker` is the name of a worker that lacks the model's weights or code version, if that is the reason.
    """
    sql = """UPDATE jobs SET waiting = :reason, incompatible_workers = array_remove(
            array_append(array_remove(incompatible_workers, :worker), :worker), NULL)
        WHERE id = :id RETURNING extract(epoch FROM now() - progressed_at)"""
    seconds = execute_sql(db, sql, id=job_id, reason=escape_invalid_utf8(reason), worker=incompatible_worker).scalar()
    return float(seconds or 0)


def record_scan(
    db: Connection, job_id: int, source_id: int, skipped_by_suffix: Mapping[str, int], changes: ScanChanges
) -> None:
    """Store the `changes` that the scan of `source_id` made, and its counts of files `skipped_by_suffix`."""
    counts = {
        "skipped": sum(skipped_by_suffix.values()),
        "borrowed": changes.foreign_count,  # The key that earlier versions stored.
        "updated": changes.updated_count,
        "skipped_by_suffix": skipped_by_suffix,
    }
    execute_sql_file(
        db,
        "queue/record_scan",
        job_id=job_id,
        scan=json.dumps({source_id: counts}),
        removed_count=changes.removed_count,
        needs_cleanup=bool(changes.removed_count or changes.changed_count),
        dependency_job_ids=list(changes.dependency_job_ids),
        rescan_source_ids=[source_id] if changes.needs_rescan else [],
    )


def finish_job(db: Connection, job: JobRecord) -> None:
    """Mark `job` as done, store its summary, and delete the collection's oldest finished jobs."""
    summary = execute_sql_file(db, "queue/select_job_summary", job_id=job.id, source_ids=job.source_ids).one()._asdict()
    now = func.clock_timestamp()
    update_job(db, job.id, state=JobState.DONE, stage=JobStage.DONE, summary=summary, waiting=None, finished_at=now)
    execute_sql_file(db, "queue/delete_old_jobs", collection_id=job.collection_id, retained_count=MAX_FINISHED_JOBS)


def stop_job(db: Connection, job_id: int, state: JobState, error: str | None = None) -> bool:
    """Set the running job `job_id` to `state`, FAILED or CANCELED. Return False if it was not running.

    Its stored results are retained, so that it can be resumed.
    """
    sql = """UPDATE jobs SET state = :state, error = :error, waiting = NULL, finished_at = now()
        WHERE id = :id AND state = 'running'"""
    if not execute_sql(db, sql, id=job_id, state=state, error=error and escape_invalid_utf8(error)).rowcount:
        return False
    batches.delete_job_batches(db, job_id)
    models.reopen_draft(db, job_id)
    return True


def cancel_job(db: Connection, job: JobRecord) -> bool:
    """Cancel `job` and the job that indexes its training set. Return whether `job` was running."""
    if job.training_job_id:
        stop_job(db, job.training_job_id, JobState.CANCELED)
    return stop_job(db, job.id, JobState.CANCELED)


def resume_job(db: Connection, job: JobRecord, **values: Unpack[JobChanges]) -> JobRecord:
    """Make `job` run and scan its sources again, whatever its state. Also set the columns in `values`."""
    values["state"] = JobState.RUNNING
    values["unscanned_source_ids"] = [] if job.kind == JobKind.UPLOAD else job.source_ids
    values.update({"error": None, "finished_at": None, "waiting": None, "incompatible_workers": []})
    return update_job(db, job.id, **values)
