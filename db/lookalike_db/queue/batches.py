"""Batches and their leases. A batch's row exists until its results are committed.

A batch is unsent, sent (`sent_at` is set), or leased by one worker process (`lease` is set). Each function that takes
a `BatchRecord` is fenced: if the row no longer has that record's lease, it changes nothing and returns False.
"""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection

from lookalike_core.enums import BatchKind
from lookalike_db.connection import execute_sql, execute_sql_file
from lookalike_db.records import BatchMessage, BatchRecord, ClaimedBatch
from lookalike_db.row_mapping import fetch_all, fetch_first


def add_batch(db: Connection, job_id: int, kind: BatchKind, ids: Sequence[int] = ()) -> None:
    sql = "INSERT INTO batches (job_id, kind, ids) VALUES (:job_id, :kind, CAST(:ids AS bigint[]))"
    execute_sql(db, sql, job_id=job_id, kind=kind, ids=list(ids))


def has_open_batches(db: Connection, job_id: int) -> bool:
    # Each of the two conditions has a partial index.
    sql = """SELECT EXISTS (SELECT FROM batches WHERE job_id = :job_id AND sent_at IS NULL)
        OR EXISTS (SELECT FROM batches WHERE job_id = :job_id AND sent_at IS NOT NULL)"""
    return execute_sql(db, sql, job_id=job_id).scalar_one()


def delete_batch(db: Connection, batch_id: int) -> None:
    execute_sql(db, "DELETE FROM batches WHERE id = :id", id=batch_id)


def delete_job_batches(db: Connection, job_id: int) -> None:
    execute_sql(db, "DELETE FROM batches WHERE job_id = :job_id", job_id=job_id)


def delete_unclaimed_batches(db: Connection, job_id: int) -> None:
    execute_sql(db, "DELETE FROM batches WHERE job_id = :job_id AND lease IS NULL", job_id=job_id)


def mark_batches_sent(db: Connection, job_id: int) -> list[BatchMessage]:
    """Mark batches of the job `job_id` as sent, up to two in flight per worker process, and return them."""
    return fetch_all(BatchMessage, execute_sql_file(db, "queue/mark_batches_sent", job_id=job_id))


def mark_batches_resent(db: Connection, timeout_seconds: float) -> list[BatchMessage]:
    """Return the batches that are unclaimed `timeout_seconds` after they were sent, and mark them as sent now."""
    return fetch_all(BatchMessage, execute_sql_file(db, "queue/mark_batches_resent", seconds=timeout_seconds))


def claim_batch(db: Connection, batch_id: int, lease_seconds: float) -> ClaimedBatch | None:
    """Lease the batch `batch_id` to this session's process. Return None if it was deleted or is already leased."""
    sql = """UPDATE batches SET lease = gen_random_uuid(), lease_owner = current_setting('application_name'),
            expires_at = clock_timestamp() + make_interval(secs => :seconds), sent_at = coalesce(sent_at, now())
        WHERE id = (SELECT id FROM batches WHERE id = :id AND lease IS NULL FOR UPDATE)
        RETURNING *, (SELECT version_num FROM alembic_version) AS revision"""
    return fetch_first(ClaimedBatch, execute_sql(db, sql, id=batch_id, seconds=lease_seconds))


def renew_lease(db: Connection, batch: BatchRecord, lease_seconds: float) -> bool:
    assignment = "expires_at = clock_timestamp() + make_interval(secs => :seconds)"
    return _update_leased_batch(db, batch, assignment, seconds=lease_seconds)


def set_decoding(db: Connection, batch: BatchRecord, decoding: bool) -> bool:
    """Record whether the only image of `batch` is being decoded, so that a crash can be attributed to it."""
    return _update_leased_batch(db, batch, "decoding = :decoding", decoding=decoding)


def release_batch(db: Connection, batch: BatchRecord, after_error: bool = False, delay_seconds: float = 0) -> bool:
    """End the lease on `batch`, which is sent again after `delay_seconds`. `after_error` increments its error count."""
    assignments = """lease = NULL, lease_owner = NULL, expires_at = NULL, decoding = false,
        sent_at = now() + make_interval(secs => :delay), error_count = error_count + :increment"""
    return _update_leased_batch(db, batch, assignments, delay=delay_seconds, increment=int(after_error))


def complete_batch(db: Connection, batch: BatchRecord) -> bool:
    """Delete `batch`, as the last statement of the transaction that stores its results. Roll back on False."""
    sql = "DELETE FROM batches WHERE id = :id AND lease = :lease"
    return bool(execute_sql(db, sql, id=batch.id, lease=batch.lease).rowcount)


def terminate_expired_sessions(db: Connection) -> None:
    """Terminate the sessions of each process whose lease has expired: a hung process would keep its locks forever."""
    sql = """SELECT pg_terminate_backend(pid) FROM pg_stat_activity
        WHERE usename = current_user AND application_name IN (
            SELECT lease_owner FROM batches WHERE sent_at IS NOT NULL AND expires_at < now())"""
    execute_sql(db, sql)


def reclaim_expired_batches(db: Connection) -> list[BatchRecord]:
    """Requeue each batch whose lease has expired or whose owner has exited, count the loss, and return them."""
    return fetch_all(BatchRecord, execute_sql_file(db, "queue/reclaim_expired_batches"))


def split_batch(db: Connection, batch_id: int) -> None:
    """Replace the batch `batch_id` by single-image batches, to isolate an image that crashes the decoder."""
    sql = """WITH original AS (DELETE FROM batches WHERE id = :id RETURNING *)
        INSERT INTO batches (job_id, kind, ids, lease_loss_count)
        SELECT job_id, kind, ARRAY[unnest(ids)], lease_loss_count FROM original"""
    execute_sql(db, sql, id=batch_id)


def _update_leased_batch(db: Connection, batch: BatchRecord, assignments: str, **parameters: Any) -> bool:
    sql = f"UPDATE batches SET {assignments} WHERE id = :id AND lease = :lease"
    return bool(execute_sql(db, sql, id=batch.id, lease=batch.lease, **parameters).rowcount)
