"""The cleanup stage and task: delete contents without an image, old models and unused training sets."""

from psycopg2.errors import LockNotAvailable
from sqlalchemy import Connection, Engine
from sqlalchemy.exc import DBAPIError

from lookalike_core.enums import JobState, ModelState
from lookalike_db.catalog import collections, contents
from lookalike_db.index import models
from lookalike_db.queue import jobs
from lookalike_db.records import ModelRecord
from lookalike_workers.batch_context import BatchContext


def clean_up_job(context: BatchContext) -> None:
    """Delete unused data. This stage runs last, so that a moved file is linked to its content before the deletion."""
    with context.open_transaction() as db:
        contents.delete_unused_contents(db, context.job.collection_id)
    with context.time_step("database"):
        delete_unused_data(context.worker.engine)
    with context.open_result_transaction() as db:
        jobs.update_job(db, context.job.id, needs_cleanup=False)


def has_unused_data(db: Connection) -> bool:
    """Return True if `delete_unused_data` has something to delete."""
    return bool(models.list_droppable_models(db) or collections.list_unused_training_sets(db))


def delete_unused_data(engine: Engine) -> None:
    """Drop old models and unused training sets. Skip a model whose table is locked. The next call retries it."""
    with engine.begin() as db:
        old_models, training_sets = models.list_droppable_models(db), collections.list_unused_training_sets(db)
    for model in old_models:
        if model.state != ModelState.RETIRED and not _retire_abandoned_draft(engine, model):
            continue
        with engine.begin() as db:
            models.delete_exclusive_blocks(db, model)
        try:
            with engine.begin() as db:
                models.drop_model(db, model)
        except DBAPIError as error:
            if not isinstance(error.orig, LockNotAvailable):
                raise
    for training_set in training_sets:
        with engine.begin() as db:
            collections.drop_collection(db, training_set)


def _retire_abandoned_draft(engine: Engine, draft: ModelRecord) -> bool:
    """Retire the `draft` of a failed or canceled job. Return False if the job has resumed or published `draft`."""
    with engine.begin() as db:
        job = jobs.lock_job(db, draft.job_id)
        model = models.get_model(db, draft.id)
        if (job and job.state == JobState.RUNNING) or not model or model.state not in models.UNPUBLISHED_STATES:
            return False
        models.retire_model(db, draft.id)
        return True
