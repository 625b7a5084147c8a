"""Finds the background refits that a caller waits for after its job has finished."""

from collections.abc import Iterator

from sqlalchemy import Connection

from lookalike.backend import Backend
from lookalike.jobs import Job
from lookalike_core.enums import JobKind, JobState
from lookalike_db.catalog import collections
from lookalike_db.index import models
from lookalike_db.queue import jobs
from lookalike_db.records import JobRecord
from lookalike_services.refit_policy import MAX_INLINE_REFIT_CONTENTS


def iterate_background_refits(backend: Backend, collection_name: str, include_large: bool) -> Iterator[Job]:
    """Yield the running background refits of `collection_name`, and then of the collections that share its model.

    The caller must wait for each refit before requesting the next, since a refit may start another. Refits of more
    than `MAX_INLINE_REFIT_CONTENTS` contents are yielded only with `include_large`.
    """
    seen_ids: set[int] = set()
    while True:
        with backend.transaction() as db:
            collection = collections.get_collection_by_name(db, collection_name)
            running_ids = [
                job.id
                for member in (collection, *models.list_sharing_collections(db, collection.id))
                for job in jobs.list_unfinished_jobs(db, member.id)
                if _is_running_background_refit(job) and job.id not in seen_ids
                if include_large or _count_contents(db, member.id) <= MAX_INLINE_REFIT_CONTENTS
            ]
        if not running_ids:
            return
        seen_ids.add(running_ids[0])
        yield Job(backend, running_ids[0])


def _is_running_background_refit(job: JobRecord) -> bool:
    """Return whether `job` is a running refit that the workers started. Only a user's refit has a `recipe`."""
    return job.state == JobState.RUNNING and job.kind == JobKind.REFIT and not job.recipe


def _count_contents(db: Connection, collection_id: int) -> int:
    return collections.count_images(db, collection_id, models.get_current_model(db, collection_id)).contents
