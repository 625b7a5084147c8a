"""The backoffs that remote hosts have requested, shared by all workers. Times are relative, since clocks may differ."""

from dataclasses import dataclass

from sqlalchemy import Connection

from lookalike_db.connection import execute_sql
from lookalike_db.row_mapping import fetch_all

# How long an ended backoff is retained, so that a worker which is new to the host also starts with a single request.
RETENTION_SECONDS = 300


@dataclass(frozen=True, kw_only=True)
class HostBackoff:
    host: str
    cause: str
    pause_count: int
    """Consecutive backoffs without a successful request."""
    remaining_seconds: float
    """Negative once the backoff has ended."""


def list_backoffs(db: Connection) -> list[HostBackoff]:
    """Return each backoff that no successful request has followed."""
    sql = """SELECT host, cause, pause_count,
            extract(epoch FROM retry_at - clock_timestamp())::float AS remaining_seconds
        FROM host_backoffs WHERE retry_at > clock_timestamp() - make_interval(secs => :retention)"""
    return fetch_all(HostBackoff, execute_sql(db, sql, retention=RETENTION_SECONDS))


def save_backoff(db: Connection, host: str, cause: str, remaining_seconds: float, pause_count: int) -> None:
    """Store a backoff of `host` for `remaining_seconds`. An existing backoff is never shortened."""
    sql = """INSERT INTO host_backoffs AS stored (host, cause, retry_at, pause_count)
        VALUES (:host, :cause, clock_timestamp() + make_interval(secs => :seconds), :pause_count)
        ON CONFLICT (host) DO UPDATE SET cause = excluded.cause, pause_count = excluded.pause_count,
            retry_at = greatest(stored.retry_at, excluded.retry_at)"""
    execute_sql(db, sql, host=host, cause=cause, seconds=remaining_seconds, pause_count=pause_count)


def delete_ended_backoffs(db: Connection, responsive_host: str | None = None) -> None:
    """Delete the backoffs that ended RETENTION_SECONDS ago, and that of `responsive_host` if it has ended."""
    sql = """DELETE FROM host_backoffs WHERE host IN (
        SELECT host FROM host_backoffs
        WHERE retry_at <= clock_timestamp() - make_interval(secs => CASE host WHEN :host THEN 0 ELSE :retention END)
        FOR UPDATE SKIP LOCKED)"""
    execute_sql(db, sql, host=responsive_host, retention=RETENTION_SECONDS)
