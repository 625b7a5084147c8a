"""Decides when a collection needs a new model, and queues the background jobs that build one."""

from sqlalchemy import Connection

from lookalike_core.enums import JobKind, JobState, VocabularyMode
from lookalike_core.feature_version import FEATURE_VERSION
from lookalike_db.catalog import collections
from lookalike_db.index import models, vector_statistics
from lookalike_db.queue import jobs
from lookalike_db.records import CollectionRecord, JobRecord, ModelRecord

VOCABULARY_IMAGE_COUNT = 256  # Vocabularies that were fitted on this many images are final.
# Others are refitted when the collection grows by this factor. The total cost is at most 5 decodings per image.
VOCABULARY_GROWTH_FACTOR = 1.25
MAX_INLINE_REFIT_CONTENTS = 10_000  # In a larger collection, a background job refits after a small addition.

# Below this many contents, a PCA represents its sample better than later images, and a refit takes seconds.
SMALL_SAMPLE_CONTENTS = 2_048
# Thresholds on the added contents, as fractions of the fitted contents, for (a small sample, a large sample).
GROWTH_FRACTIONS = (0.1, 1.0)  # This growth always causes a refit.
DRIFT_FRACTIONS = (0.02, 0.05)  # This growth causes a refit if the drift exceeds MAX_DRIFT.
MIN_DRIFT_CONTENTS = 8  # Drift is not measured on fewer added contents.
# Further photos from the fitted data set have a drift below 0.01. Those from another data set have 0.05 to 0.6.
MAX_DRIFT = 0.04


def needs_vocabulary_refit(job: JobRecord, current: ModelRecord, content_count: int, pending_count: int) -> bool:
    """Return True if `content_count` contents plus `pending_count` new images outgrow the sample of `current`."""
    if current.trained_on or not current.vocabulary_images or job.vocabulary_mode == VocabularyMode.KEEP:
        return False
    if max(current.vocabulary_images, content_count) >= VOCABULARY_IMAGE_COUNT:
        return False
    threshold = min(VOCABULARY_IMAGE_COUNT, VOCABULARY_GROWTH_FACTOR * current.vocabulary_images)
    return content_count + pending_count >= threshold


def needs_projection_refit(db: Connection, current: ModelRecord, pending_count: int = 0) -> bool:
    """Return True if the collection has grown or drifted away from the sample that `current` was fitted on.

    `pending_count` is the number of images without a vector. Drift is measured only if there are none.
    """
    if current.projection_trained:
        return False
    fitted_count, added_count = current.projection_images, vector_statistics.count_added_vectors(db, current)
    is_large = fitted_count >= SMALL_SAMPLE_CONTENTS
    if added_count + pending_count >= max(1, GROWTH_FRACTIONS[is_large] * fitted_count):
        return True
    if pending_count or added_count < max(MIN_DRIFT_CONTENTS, DRIFT_FRACTIONS[is_large] * fitted_count):
        return False
    return vector_statistics.measure_drift(db, current, added_count) > MAX_DRIFT


def get_newer_shared_model(
    db: Connection, collection: CollectionRecord, current: ModelRecord | None
) -> ModelRecord | None:
    """Return the current model of the collection that `collection` copies, unless `current` is already its copy."""
    shared_model = models.get_current_model(db, collection.model_source_id) if collection.model_source_id else None
    return shared_model if shared_model and (current is None or current.lineage != shared_model.lineage) else None


def is_background_refit(job: JobRecord) -> bool:
    """Return True if `job` is a refit that this module queued. A refit that the user requested has a recipe."""
    return job.kind == JobKind.REFIT and not job.recipe


def has_outdated_features(model: ModelRecord) -> bool:
    return models.get_feature_version(model) < FEATURE_VERSION


def queue_due_refits(db: Connection, collection_id: int) -> None:
    """Start or resume the due background refits of `collection_id`, and of the collections that share its model."""
    candidates = [collections.get_collection(db, collection_id), *models.list_sharing_collections(db, collection_id)]
    for collection in candidates:
        unfinished_jobs = jobs.list_unfinished_jobs(db, collection.id)
        if any(job.state == JobState.RUNNING for job in unfinished_jobs) or not _needs_background_refit(db, collection):
            continue
        if unfinished_refit := next(filter(is_background_refit, unfinished_jobs), None):
            jobs.resume_job(db, unfinished_refit)
        else:
            jobs.create_job(db, collection.id, JobKind.REFIT)


def queue_feature_upgrades(db: Connection) -> None:
    """Start a background refit of each collection whose blocks have an earlier feature version.

    An upgrade that failed or was canceled is not resumed until the collection's next job has finished.
    """
    for collection_id in models.list_idle_outdated_collections(db, FEATURE_VERSION):
        jobs.create_job(db, collection_id, JobKind.REFIT)


def _needs_background_refit(db: Connection, collection: CollectionRecord) -> bool:
    current = models.get_current_model(db, collection.id)
    if current is None or collection.frozen:
        return False
    if collection.model_source_id:
        return get_newer_shared_model(db, collection, current) is not None
    return has_outdated_features(current) or needs_projection_refit(db, current)
