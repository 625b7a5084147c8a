"""Workers' heartbeats, and the queries with which a worker reports on jobs that make no progress."""

from datetime import datetime

from sqlalchemy import Connection

from lookalike_core.paths import escape_invalid_utf8
from lookalike_db.connection import execute_sql
from lookalike_db.records import JobRecord, WorkerRecord
from lookalike_db.row_mapping import fetch_all

# A killed worker loses its sessions at once, long before its heartbeat expires.
IS_ALIVE = "expires_at > now() AND EXISTS (SELECT FROM pg_stat_activity WHERE application_name = workers.name)"


def upsert_heartbeat(db: Connection, host: str, process_count: int, temporary: bool, lease_seconds: float) -> None:
    """Upsert the heartbeat of the worker that this session's application_name names, to expire in `lease_seconds`.

    A `temporary` worker stops with the command that started it.
    """
    sql = """INSERT INTO workers (name, host, process_count, temporary, expires_at)
        VALUES (current_setting('application_name'), :host, :process_count, :temporary,
            now() + make_interval(secs => :seconds))
        ON CONFLICT (name) DO UPDATE SET expires_at = excluded.expires_at, process_count = excluded.process_count"""
    execute_sql(db, sql, host=host, process_count=process_count, temporary=temporary, seconds=lease_seconds)


def list_live_workers(db: Connection) -> list[WorkerRecord]:
    """Return the live workers that have at least one process, ordered by name."""
    sql = f"SELECT * FROM workers WHERE process_count > 0 AND {IS_ALIVE} ORDER BY name"
    return fetch_all(WorkerRecord, execute_sql(db, sql))


def has_live_worker(db: Connection) -> bool:
    """Return True if any worker is alive, including one without processes."""
    return execute_sql(db, f"SELECT EXISTS (SELECT FROM workers WHERE {IS_ALIVE})").scalar_one()


def has_live_worker_on_host(db: Connection, host: str) -> bool:
    """Return True if any worker on `host` is alive."""
    sql = f"SELECT EXISTS (SELECT FROM workers WHERE host = :host AND {IS_ALIVE})"
    return execute_sql(db, sql, host=host).scalar_one()


def delete_dead_workers(db: Connection) -> None:
    sql = f"DELETE FROM workers WHERE name IN (SELECT name FROM workers WHERE NOT ({IS_ALIVE}) FOR UPDATE SKIP LOCKED)"
    execute_sql(db, sql)


def get_last_progress_time(db: Connection) -> datetime | None:
    """Return when a running job last made progress, or None if no job is running or any batch is leased."""
    sql = """SELECT max(progressed_at) FROM jobs WHERE state = 'running'
        AND NOT EXISTS (SELECT FROM batches WHERE sent_at IS NOT NULL AND lease IS NOT NULL)"""
    return execute_sql(db, sql).scalar()


def lock_unclaimed_jobs(db: Connection) -> list[JobRecord]:
    """Lock and return the running jobs that have no leased batch. Skip those that are already locked."""
    sql = """SELECT * FROM jobs WHERE state = 'running'
            AND NOT EXISTS (SELECT FROM batches WHERE job_id = jobs.id AND sent_at IS NOT NULL AND lease IS NOT NULL)
        FOR NO KEY UPDATE SKIP LOCKED"""
    return fetch_all(JobRecord, execute_sql(db, sql))


def clear_waiting_reason(db: Connection, reason: str) -> bool:
    """Clear `reason` from every job that is not locked. Return False if a locked job still has it."""
    reason = escape_invalid_utf8(reason)
    select_jobs = "SELECT id FROM jobs WHERE state = 'running' AND waiting = :reason"
    sql = f"UPDATE jobs SET waiting = NULL WHERE id IN ({select_jobs} FOR NO KEY UPDATE SKIP LOCKED)"
    execute_sql(db, sql, reason=reason)
    return execute_sql(db, select_jobs, reason=reason).first() is None


def add_note_to_running_jobs(db: Connection, note: str) -> None:
    """Append `note` to each running job that lacks it and is not locked."""
    sql = """UPDATE jobs SET notes = array_append(notes, :note) WHERE id IN (
        SELECT id FROM jobs WHERE state = 'running' AND :note <> ALL(notes) FOR NO KEY UPDATE SKIP LOCKED)"""
    execute_sql(db, sql, note=escape_invalid_utf8(note))
