"""The building and publishing stages: build a draft's HNSW index, and make the draft the collection's model."""

import time

from sqlalchemy import Connection

from lookalike_core.enums import ModelState
from lookalike_core.recipes import Recipe
from lookalike_db import locks
from lookalike_db.catalog import collections
from lookalike_db.index import hnsw, models, vector_statistics, vector_tables
from lookalike_db.queue import jobs, pending_items
from lookalike_db.records import CollectionRecord, JobRecord, ModelRecord
from lookalike_workers.batch_context import BatchContext

PLANNING_TIMEOUT_SECONDS = 2  # Far longer than query planning takes, so an older transaction has finished planning.
POLL_SECONDS = 0.01


def build_index(context: BatchContext) -> None:
    draft = context.get_target_model()
    with context.open_result_transaction("build") as db:
        hnsw.build_index(db, draft)


def publish_draft(context: BatchContext) -> None:
    """Make the job's draft the current model, under the exclusive collection lock, which blocks adding images.

    If an image that was added earlier has no vector in the draft, set the draft to CLOSING instead. The coordinator
    then queues the missing vectors and another publishing batch.
    """
    job, draft = context.job, context.get_target_model()
    with context.time_step("database"), context.worker.engine.connect() as db:
        vector_tables.vacuum_tables(db, draft)
    with context.open_transaction() as db:
        _store_unrelated_distance(db, draft)
    if draft.predecessor_id:
        _attach_draft_partition(context, draft)
    with context.open_result_transaction() as db:
        jobs.lock_job(db, job.id)
        locks.acquire_lock(db, locks.COLLECTION, draft.collection_id)
        collection = collections.get_collection(db, draft.collection_id)
        current = models.get_model(db, collection.model_id)
        if current and current.id != draft.predecessor_id:
            return  # Another job has published a model. The coordinator realigns or discards the draft.
        if pending_items.count_missing_vectors(db, job.id, draft, current):
            models.update_model(db, draft.id, state=ModelState.CLOSING)
            return
        models.publish_model(db, collection, draft, _get_preset(db, job, collection))
        needs_cleanup = bool(current or job.training_job_id or job.needs_cleanup)
        jobs.update_job(db, job.id, published=True, needs_cleanup=needs_cleanup)
        if current:
            jobs.add_note(db, job.id, _format_refit_note(collection, draft, current))
        if draft.dimension > hnsw.MAX_DIMENSION:
            note = (
                f"Vectors of length {draft.dimension:,} are too long for an HNSW index (at most "
                f"{hnsw.MAX_DIMENSION:,}), so every search reads them all."
            )
            jobs.add_note(db, job.id, note)


def _attach_draft_partition(context: BatchContext, draft: ModelRecord) -> None:
    """Attach the vector table of `draft` as a partition, and wait for statements that may have been planned earlier.

    Such a statement raises if a draft with another recipe is published before its execution starts.
    """
    with context.open_transaction() as db:
        vector_tables.attach_partition(db, draft)
    deadline = time.monotonic() + PLANNING_TIMEOUT_SECONDS
    with context.open_transaction() as db:
        transaction_ids = vector_tables.list_reading_transactions(db, draft)
    while transaction_ids and time.monotonic() < deadline:
        time.sleep(POLL_SECONDS)
        with context.open_transaction() as db:
            transaction_ids &= vector_tables.list_reading_transactions(db, draft)


def _get_preset(db: Connection, job: JobRecord, collection: CollectionRecord) -> str | None:
    """Return the preset name that `collection` has after `job` publishes its draft."""
    if job.recipe:
        return job.preset
    if collection.model_source_id:
        return collections.get_collection(db, collection.model_source_id).preset
    return collection.preset


def _store_unrelated_distance(db: Connection, draft: ModelRecord) -> None:
    """Measure the typical distance between unrelated images, at which a result's score is 0.

    A PCA centers and L2-normalizes the vectors, so the column's default of √2 is correct after a PCA. A copy of
    another collection's model keeps the value of the original.
    """
    is_copy = models.get_public_id(draft) != draft.id
    if Recipe.from_stored(draft.recipe).reduction.method == "none" and not is_copy:
        models.update_model(db, draft.id, unrelated_distance=vector_statistics.measure_unrelated_distance(db, draft))


def _format_refit_note(collection: CollectionRecord, new_model: ModelRecord, old_model: ModelRecord) -> str:
    new_id, old_id = models.get_public_id(new_model), models.get_public_id(old_model)
    note = f"The collection {collection.name!r} was refitted: model {new_id} replaces model {old_id}."
    if old_id in new_model.lineage:
        return f"{note} Saved vectors and statements remain valid."
    return f"{note} The models are not aligned, so encode saved queries again."
