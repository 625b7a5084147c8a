"""Creates the draft model that a job builds, with the vocabularies and projection that it inherits from another model.

In every function, `current` is the collection's published model, or None if it has none yet. A model's `signature`
holds the feature version ("code"), the hashes of network weights and the "edition", which is the id of the last job
that the user ran to refit the vocabularies. Block fingerprints depend on the signature.

A shared model is a model of the collection `model_source_id`, which this collection copies instead of fitting its own.
A feature upgrade is a copy of the current model with a newer feature version.
"""

from collections.abc import Mapping

from sqlalchemy import Connection

from lookalike_core.enums import JobKind, VocabularyMode
from lookalike_core.feature_version import FEATURE_VERSION
from lookalike_core.recipes import Recipe, StoredRecipe, is_same_recipe
from lookalike_db.catalog import collections
from lookalike_db.index import models, vector_tables
from lookalike_db.queue import jobs, pending_items
from lookalike_db.records import CollectionRecord, JobRecord, ModelRecord
from lookalike_services import refit_policy


def get_or_create_draft(db: Connection, job: JobRecord, current: ModelRecord | None) -> ModelRecord | None:
    """Return the draft that `job` builds, or None if the job needs no model other than `current`."""
    collection = collections.get_collection(db, job.collection_id)
    if draft := models.get_draft(db, job.id):
        if job.recipe or not _is_draft_obsolete(db, job, collection, draft, current):
            if current and draft.has_projection and draft.predecessor_id != current.id:
                return _replace_misaligned_draft(db, job, draft, current)
            return draft
        models.retire_model(db, draft.id)
    if job.recipe and not job.published:
        return _create_requested_draft(db, job, job.recipe, current)
    if current is None:
        return _create_first_draft(db, job, collection)
    if collection.frozen:
        return None
    if refit_policy.is_background_refit(job) and (draft := _create_background_draft(db, job, collection, current)):
        return draft
    return None if collection.model_source_id else _create_growth_draft(db, job, current)


def discard_empty_draft(db: Connection, job: JobRecord, draft: ModelRecord) -> None:
    """Retire `draft`, which has no readable image to fit on. Set `job.published` to prevent another draft."""
    models.retire_model(db, draft.id)
    jobs.update_job(db, job.id, published=True)


def _is_draft_obsolete(
    db: Connection, job: JobRecord, collection: CollectionRecord, draft: ModelRecord, current: ModelRecord | None
) -> bool:
    """Return True if `collection` was frozen, or another job has published a model that makes `draft` unnecessary."""
    if current is None or current.id == draft.base_id:
        return current is not None and collection.frozen
    if collection.frozen or collection.model_source_id or current.trained_on:
        return True
    if not is_same_recipe(current.recipe, draft.recipe):
        return True
    return current.projection_images >= pending_items.count_images_without_vectors(db, job.id, current)


def _create_first_draft(db: Connection, job: JobRecord, collection: CollectionRecord) -> ModelRecord | None:
    """Create the first model of `collection`, unless `job` has no images."""
    if not pending_items.count_images_without_vectors(db, job.id, None):
        return None
    if shared_model := refit_policy.get_newer_shared_model(db, collection, None):
        return _copy_model(db, job, shared_model, None, shared_model.signature)
    return _create_draft(db, job, collection.recipe, None, {})


def _create_requested_draft(
    db: Connection, job: JobRecord, recipe: StoredRecipe, current: ModelRecord | None
) -> ModelRecord:
    """Create the draft for a `job` in which the user gave a recipe or a training set, or requested a refit."""
    if job.training_job_id and (trained_model := models.get_draft(db, job.training_job_id)):
        draft = _create_draft(db, job, recipe, current, trained_model.signature)
        draft = _inherit_vocabularies(db, draft, trained_model)
        training_source = collections.list_sources(db, trained_model.collection_id)[0]
        draft = models.update_model(db, draft.id, trained_on=training_source.location)
        return _inherit_trained_projection(db, draft, trained_model) if trained_model.has_projection else draft
    if current is None or job.vocabulary_mode == VocabularyMode.REFIT:
        # Only this request may change a collection's network weights. The new edition reuses no stored block.
        return _create_draft(db, job, recipe, current, {"edition": str(job.id)} if current else {})
    draft = _create_draft(db, job, recipe, current, current.signature)
    content_count = vector_tables.count_vectors(db, current)
    pending_count = pending_items.count_images_without_vectors(db, job.id, current)
    if refit_policy.needs_vocabulary_refit(job, current, content_count, pending_count):
        return draft
    return _inherit_vocabularies(db, draft, current)


def _create_background_draft(
    db: Connection, job: JobRecord, collection: CollectionRecord, current: ModelRecord
) -> ModelRecord | None:
    """Create a copy of a newer shared model, or a feature upgrade of `current`. Return None if neither is due."""
    if shared_model := refit_policy.get_newer_shared_model(db, collection, current):
        return _copy_model(db, job, shared_model, current, shared_model.signature)
    if collection.model_source_id or not refit_policy.has_outdated_features(current):
        return None
    draft = _copy_model(db, job, current, current, current.signature | {"code": str(FEATURE_VERSION)})
    # The draft gets new fingerprints, so every image is encoded again.
    return models.update_model(
        db, draft.id, fingerprints=None, lineage=[*current.lineage, draft.id], last_content_id=current.last_content_id
    )


def _create_growth_draft(db: Connection, job: JobRecord, current: ModelRecord) -> ModelRecord | None:
    """Create a draft if the collection has grown or drifted, unless a background job will run that refit."""
    if current.projection_trained:
        return None
    pending_count = pending_items.count_images_without_vectors(db, job.id, current)
    content_count = vector_tables.count_vectors(db, current) if pending_count else current.projection_images
    if pending_count and refit_policy.needs_vocabulary_refit(job, current, content_count, pending_count):
        return _create_draft(db, job, current.recipe, current, current.signature)
    is_inline = job.kind == JobKind.REFIT or content_count <= max(pending_count, refit_policy.MAX_INLINE_REFIT_CONTENTS)
    if is_inline and refit_policy.needs_projection_refit(db, current, pending_count):
        return _inherit_vocabularies(db, _create_draft(db, job, current.recipe, current, current.signature), current)
    return None


def _replace_misaligned_draft(db: Connection, job: JobRecord, draft: ModelRecord, current: ModelRecord) -> ModelRecord:
    """Replace `draft`, which is aligned with a model that `current` has superseded. Stored blocks are reused."""
    replacement = _inherit_vocabularies(db, _create_draft(db, job, draft.recipe, current, draft.signature), draft)
    if draft.projection_trained:
        replacement = _inherit_trained_projection(db, replacement, draft)
    models.retire_model(db, draft.id)
    return replacement


def _create_draft(
    db: Connection, job: JobRecord, recipe: StoredRecipe, current: ModelRecord | None, signature: Mapping[str, str]
) -> ModelRecord:
    return models.create_draft(db, job, current.id if current else None, recipe, signature)


def _inherit_vocabularies(db: Connection, draft: ModelRecord, parent: ModelRecord) -> ModelRecord:
    """Copy the vocabularies of `parent` that the recipe of `draft` uses, and return the updated draft."""
    models.copy_arrays(db, parent.id, draft.id, "vocabulary", Recipe.from_stored(draft.recipe).vocabulary_keys)
    return models.update_model(
        db,
        draft.id,
        vocabulary_images=parent.vocabulary_images,
        trained_on=parent.trained_on,
        fingerprints=(parent.fingerprints or None) if is_same_recipe(parent.recipe, draft.recipe) else None,
    )


def _inherit_trained_projection(db: Connection, draft: ModelRecord, parent: ModelRecord) -> ModelRecord:
    """Copy the projection of `parent` to `draft`. If the draft replaces a model, the fitting stage aligns it later."""
    models.copy_arrays(db, parent.id, draft.id, "projection")
    draft = models.update_model(db, draft.id, projection_trained=True, projection_images=0)
    if draft.base_id:
        return draft
    vector_tables.create_table(db, draft.id, parent.dimension)
    return models.update_model(db, draft.id, dimension=parent.dimension, lineage=[draft.id])


def _copy_model(
    db: Connection, job: JobRecord, parent: ModelRecord, current: ModelRecord | None, signature: Mapping[str, str]
) -> ModelRecord:
    """Create a draft with the vocabularies and the projection of `parent`, so that it computes the same vectors."""
    draft = _inherit_vocabularies(db, _create_draft(db, job, parent.recipe, current, signature), parent)
    models.copy_arrays(db, parent.id, draft.id, "projection")
    vector_tables.create_table(db, draft.id, parent.dimension)
    return models.update_model(
        db,
        draft.id,
        predecessor_id=draft.base_id,
        dimension=parent.dimension,
        lineage=parent.lineage,
        projection_images=parent.projection_images,
        projection_trained=parent.projection_trained,
        unrelated_distance=parent.unrelated_distance,
    )
