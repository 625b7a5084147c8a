"""The coordinator: determines a job's next stage from the database, and queues that stage's batches.

It keeps no state, so any worker can run it at any time, and a job survives the loss of any process between two calls.
Each call tries the stages in order, and starts the first that has pending work:

    scanning, training, sampling, fitting (vocabularies), encoding, fitting (projection), projecting, building,
    publishing, cleanup, waiting (for other jobs), done

Each `_start_*` and `_wait_*` function returns True if the job is now in its stage, and False if the stage has no work.
"""

import time
from collections.abc import Mapping, Sequence

from sqlalchemy import Connection, Engine
from sqlalchemy.exc import DBAPIError

from lookalike_core.enums import BatchKind, FitProgress, JobKind, JobStage, JobState, ModelState
from lookalike_core.recipes import Recipe
from lookalike_db import locks
from lookalike_db.connection import is_transient, translate_database_error
from lookalike_db.index import hnsw, models
from lookalike_db.queue import batches, jobs, pending_items
from lookalike_db.records import BatchMessage, JobRecord, ModelRecord
from lookalike_services import refit_policy
from lookalike_services.refit_policy import VOCABULARY_IMAGE_COUNT
from lookalike_services.task_queue import TaskQueue
from lookalike_workers.scheduling import draft_models

# A batch of each of these sizes takes a few seconds on one core.
MAX_SCAN_BATCH_SIZE = 2048
MAX_SAMPLE_BATCH_SIZE = 64
MAX_ENCODE_BATCH_SIZE = 128
MAX_PROJECT_BATCH_SIZE = 2048

# Identical files add nothing to a sample. The search for distinct contents ends after this many images.
MAX_SAMPLED_IMAGES = 4 * VOCABULARY_IMAGE_COUNT
# A draft whose HNSW index is built becomes CLOSING once it lacks at most this many vectors. Other jobs then stop adding
# images to the current model until the draft is published.
MAX_CLOSING_CONTENTS = 1_000


def advance_job(engine: Engine, queue: TaskQueue, job_id: int, step_seconds: Mapping[str, float] | None = None) -> None:
    """Send further batches of the job `job_id` to `queue`, and start its next stage if all batches are finished.

    `step_seconds` holds the timings of a batch that has just succeeded. A permanent database error fails the job.
    """
    try:
        messages = _schedule_batches(engine, job_id, step_seconds)
    except DBAPIError as error:
        if is_transient(error):
            raise
        with engine.begin() as db:
            jobs.stop_job(db, job_id, JobState.FAILED, str(translate_database_error(error)))
    else:
        queue.send_batches(messages)


def _schedule_batches(engine: Engine, job_id: int, step_seconds: Mapping[str, float] | None) -> Sequence[BatchMessage]:
    """Update the job under its row lock, and return the messages to send after the commit."""
    start_time = time.perf_counter()
    with engine.begin() as db:
        job = jobs.lock_job(db, job_id)
        if not job or job.state != JobState.RUNNING:
            return []
        if not batches.has_open_batches(db, job_id):
            locks.acquire_shared_collection_lock(db, job.collection_id)
            _enter_next_stage(db, job)
        messages = batches.mark_batches_sent(db, job_id)
        if step_seconds is not None:
            jobs.record_progress(db, job, {**step_seconds, "coordinate": time.perf_counter() - start_time})
    return messages


def _enter_next_stage(db: Connection, job: JobRecord) -> None:
    has_pending_work = (
        _start_scanning(db, job)
        or _wait_for_training(db, job)
        or _start_model_stage(db, job)
        or _start_cleanup(db, job)
        or _wait_for_dependencies(db, job)
    )
    if not has_pending_work:
        jobs.finish_job(db, job)
        refit_policy.queue_due_refits(db, job.collection_id)


def _start_model_stage(db: Connection, job: JobRecord) -> bool:
    """Start the first stage from sampling to publishing that has pending work.

    A job either adds its images to the collection's current model, or builds a draft model that replaces it.
    """
    current = models.get_current_model(db, job.collection_id)
    draft = draft_models.get_or_create_draft(db, job, current)
    if draft is None:
        return current is not None and (
            _start_encoding(db, job, current, current) or _start_projecting(db, job, current, current)
        )
    if draft.fit_progress == FitProgress.SAMPLING:
        return _start_sampling(db, job, draft) or _start_vocabulary_fit(db, job, draft)
    if job.kind == JobKind.TRAIN and not _needs_trained_projection(draft):
        return False
    if draft.fit_progress == FitProgress.VOCABULARIES_FITTED:
        return _start_encoding(db, job, draft, current) or _start_projection_fit(db, job, draft, current)
    return (
        _start_encoding(db, job, draft, current)
        or _start_projecting(db, job, draft, current)
        or _start_building(db, job, draft)
        or _start_single_batch_stage(db, job, JobStage.PUBLISHING, BatchKind.PUBLISH)
    )


def _start_scanning(db: Connection, job: JobRecord) -> bool:
    if not job.unscanned_source_ids:
        return False
    jobs.update_job(db, job.id, unscanned_source_ids=[])
    return _start_stage(db, job, JobStage.SCANNING, pending_items.queue_scan_batches(db, job, MAX_SCAN_BATCH_SIZE))


def _wait_for_training(db: Connection, job: JobRecord) -> bool:
    """Wait for the job that indexes the training set of `job`. If that job produced no model, fail `job`."""
    if not job.training_job_id or job.published or models.get_draft(db, job.id):
        return False
    training_job = jobs.get_job(db, job.training_job_id)
    if training_job and training_job.state == JobState.DONE and models.get_draft(db, training_job.id):
        return False
    if training_job and training_job.state == JobState.RUNNING:
        jobs.update_job(
            db,
            job.id,
            stage=JobStage.TRAINING,
            total=0,
            waiting=training_job.waiting,
            incompatible_workers=training_job.incompatible_workers,
        )
    else:
        cause = (training_job and training_job.error) or "It has no readable image."
        jobs.stop_job(db, job.id, JobState.FAILED, f"The training set can't be used. {cause}")
    return True


def _start_sampling(db: Connection, job: JobRecord, draft: ModelRecord) -> bool:
    if not _has_unfitted_vocabularies(db, draft):
        return False
    counts = pending_items.count_samples(db, draft.id)
    missing_count = max(0, min(VOCABULARY_IMAGE_COUNT - counts.contents, MAX_SAMPLED_IMAGES - counts.images))
    image_count = pending_items.queue_sample_batches(db, job, draft.id, missing_count, MAX_SAMPLE_BATCH_SIZE)
    return _start_stage(db, job, JobStage.SAMPLING, image_count)


def _start_vocabulary_fit(db: Connection, job: JobRecord, draft: ModelRecord) -> bool:
    """Queue the vocabulary fit, or discard `draft` if no image could be sampled.

    The batch is queued even if every vocabulary is inherited, because it also stores the block fingerprints.
    """
    if _has_unfitted_vocabularies(db, draft) and not pending_items.count_samples(db, draft.id).contents:
        draft_models.discard_empty_draft(db, job, draft)
        return False
    return _start_single_batch_stage(db, job, JobStage.FITTING, BatchKind.FIT_VOCABULARIES)


def _start_encoding(db: Connection, job: JobRecord, target: ModelRecord, current: ModelRecord | None) -> bool:
    """Queue the images that lack blocks of `target`, which is a draft or the `current` model."""
    image_count = pending_items.queue_encode_batches(db, job.id, target, current, MAX_ENCODE_BATCH_SIZE)
    return _start_stage(db, job, JobStage.ENCODING, image_count)


def _start_projection_fit(db: Connection, job: JobRecord, draft: ModelRecord, current: ModelRecord | None) -> bool:
    """Queue the projection fit, or discard `draft` if no image could be encoded."""
    if not pending_items.count_missing_vectors(db, job.id, draft, current):
        draft_models.discard_empty_draft(db, job, draft)
        return False
    return _start_single_batch_stage(db, job, JobStage.FITTING, BatchKind.FIT_PROJECTION)


def _start_projecting(db: Connection, job: JobRecord, target: ModelRecord, current: ModelRecord | None) -> bool:
    """Queue the contents that lack a vector of `target`, which is a draft or the `current` model."""
    content_count = pending_items.queue_project_batches(db, job.id, target, current, MAX_PROJECT_BATCH_SIZE)
    if not _start_stage(db, job, JobStage.PROJECTING, content_count):
        return False
    if target is not current and content_count <= MAX_CLOSING_CONTENTS and hnsw.is_index_built(db, target):
        models.update_model(db, target.id, state=ModelState.CLOSING)
    return True


def _start_building(db: Connection, job: JobRecord, draft: ModelRecord) -> bool:
    return not hnsw.is_index_built(db, draft) and _start_single_batch_stage(db, job, JobStage.BUILDING, BatchKind.BUILD)


def _start_cleanup(db: Connection, job: JobRecord) -> bool:
    return job.needs_cleanup and _start_single_batch_stage(db, job, JobStage.CLEANUP, BatchKind.CLEANUP)


def _wait_for_dependencies(db: Connection, job: JobRecord) -> bool:
    """Wait for the jobs that are indexing files of `job`. If any failed or was canceled, rescan to index its files."""
    dependencies = [other for job_id in job.dependency_job_ids if (other := jobs.get_job(db, job_id))]
    for dependency in dependencies:
        # A dependency in the WAITING stage has indexed its files, and may itself be waiting for `job`.
        if dependency.state == JobState.RUNNING and dependency.stage != JobStage.WAITING:
            reason = f"Job {dependency.id} is indexing the same files."
            jobs.update_job(db, job.id, stage=JobStage.WAITING, total=0, waiting=reason)
            return True
    if any(dependency.state in (JobState.FAILED, JobState.CANCELED) for dependency in dependencies):
        _enter_next_stage(db, jobs.resume_job(db, job, dependency_job_ids=[]))
        return True
    return False


def _start_stage(db: Connection, job: JobRecord, stage: JobStage, item_count: int) -> bool:
    """Record that `job` has entered `stage` with `item_count` queued items, unless there are none."""
    if item_count:
        jobs.begin_stage(db, job.id, stage, item_count)
    return item_count > 0


def _start_single_batch_stage(db: Connection, job: JobRecord, stage: JobStage, kind: BatchKind) -> bool:
    batches.add_batch(db, job.id, kind)
    jobs.begin_stage(db, job.id, stage, 0)
    return True


def _has_unfitted_vocabularies(db: Connection, draft: ModelRecord) -> bool:
    return bool(Recipe.from_stored(draft.recipe).vocabulary_keys - models.get_vocabulary_keys(db, draft.id))


def _needs_trained_projection(draft: ModelRecord) -> bool:
    """Return True if the `draft` of a training job has yet to fit a projection on the training set."""
    return not draft.has_projection and Recipe.from_stored(draft.recipe).reduction.fit_on != "collection"
