"""Checks and resets a collection's running, failed and canceled jobs, before its recipe or model source changes."""

from sqlalchemy import Connection

from lookalike_core.enums import JobState
from lookalike_db.index import models
from lookalike_db.queue import jobs


def has_running_job(db: Connection, collection_id: int) -> bool:
    return any(job.state == JobState.RUNNING for job in jobs.list_unfinished_jobs(db, collection_id))


def retire_drafts(db: Connection, collection_id: int) -> None:
    """Retire the draft model of each unfinished job of `collection_id`, so that a resumed job cannot publish it."""
    for job in jobs.list_unfinished_jobs(db, collection_id):
        if draft := models.get_draft(db, job.id):
            models.retire_model(db, draft.id)
