"""Creates the job for a request. If an unfinished job already has the same parameters, that job is resumed instead.

In every function, `name` is the collection's name. The caller commits `db`, and then runs the coordinator for the job.
"""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import Connection

from lookalike_core.enums import JobKind, JobState, SourceKind, VocabularyMode
from lookalike_core.errors import InvalidRequest, RecipeError
from lookalike_core.paths import escape_invalid_utf8
from lookalike_core.recipes import Recipe, StoredRecipe, is_same_recipe, load_preset
from lookalike_db import locks, schema
from lookalike_db.catalog import collections, contents, images
from lookalike_db.index import models, vector_tables
from lookalike_db.queue import jobs
from lookalike_db.records import CollectionRecord, JobRecord
from lookalike_services.model_sharing import share_model
from lookalike_services.unfinished_jobs import has_running_job, retire_drafts
from lookalike_sources import SourceSpec
from lookalike_sources.locations import is_url
from lookalike_sources.metadata import convert_to_json_value

MAX_UPLOAD_NAME_LENGTH = 255  # In characters, as on most file systems.


@dataclass
class ModelRequest:
    """The model options of a request. A field that is None keeps the collection's setting."""

    recipe: Recipe | None = None
    preset: str | None = None
    """The name of the preset that `recipe` was loaded from."""
    train: SourceSpec | None = None
    """The training set, on which the model is fitted in place of the collection's images."""
    model_from: str | None = None
    """The name of the collection whose model is to be shared."""

    def __post_init__(self) -> None:
        if self.model_from is not None and (self.recipe or self.train):
            raise InvalidRequest(
                "--model-from supplies the whole model, so it excludes --preset, --recipe and --train."
            )


@dataclass
class IndexRequest:
    """The sources to index, with options. An option that is None keeps its stored value."""

    sources: Sequence[SourceSpec]
    model: ModelRequest = field(default_factory=ModelRequest)
    exclude: Sequence[str] | None = None
    """Patterns of paths to skip."""
    keep_exclusions: bool = False
    """Add `exclude` to the stored patterns of the sources, in place of replacing them."""
    gps: bool | None = None
    """Whether the collection stores GPS coordinates. False also deletes the stored coordinates."""
    roots: Sequence[bytes] | None = None
    """The directories to which the local sources are confined from now on."""
    encoding: str | None = None
    """The text encoding of the manifests among `sources`."""
    remove_missing: bool = False
    """Remove the images of missing files even if their drive may be unmounted."""
    missing_source_ids: Sequence[int] = ()
    """The collection's sources that are unavailable. The scan checks whether they have moved to one of `sources`."""
    notes: Sequence[str] = ()
    """Messages for the job's summary."""


@dataclass(frozen=True)
class _JobParameters:
    kind: JobKind
    source_ids: list[int]
    recipe: StoredRecipe | None
    """Set if the request requires a new model."""
    preset: str | None
    training_source: SourceSpec | None
    vocabulary_mode: VocabularyMode = VocabularyMode.AUTO


def submit_index_job(db: Connection, name: str, request: IndexRequest) -> JobRecord:
    """Add the sources of `request` to the collection, which is created if necessary, and return the job."""
    collection = _get_or_create_collection(db, name, request.model)
    source_ids = _add_sources(db, collection, request)
    current = models.get_model(db, collection.model_id)
    training_source = request.model.train
    if training_source and current and current.trained_on == training_source.location:
        training_source = None
    if training_source:
        collections.update_collection(db, collection.id, model_source_id=None)
    notes = [escape_invalid_utf8(note) for note in (*request.notes, schema.enable_iterative_scans(db)) if note]
    recipe = collection.recipe if training_source else None
    job = _get_or_create_job(
        db, collection, _JobParameters(JobKind.INDEX, source_ids, recipe, collection.preset, training_source)
    )
    reread_source_ids = _list_sources_to_reread(db, collection, source_ids, request.gps)
    job = jobs.resume_job(
        db,
        job,
        notes=notes,
        reread=bool(reread_source_ids) or job.reread,
        missing_source_ids=request.missing_source_ids,
        remove_missing=request.remove_missing,
    )
    if request.gps is not None:
        _set_keep_gps(db, collection, request.gps)
    if reread_source_ids:
        images.queue_gps_reread(db, job.id, reread_source_ids)
    return job


def submit_retry_job(db: Connection, name: str, request: IndexRequest) -> JobRecord:
    """Return an indexing job for `request` that also completes the collection's failed and canceled jobs.

    Its scan takes over their files. Uploads are never scanned, so their jobs are resumed as its dependencies.
    """
    job = submit_index_job(db, name, request)
    resumed_ids = [
        jobs.resume_job(db, other).id
        for other in jobs.list_unfinished_jobs(db, job.collection_id)
        if other.kind == JobKind.UPLOAD and other.state != JobState.RUNNING
    ]
    return jobs.update_job(db, job.id, dependency_job_ids=job.dependency_job_ids + resumed_ids)


def submit_upload_job(
    db: Connection, name: str, files: Sequence[tuple[str, bytes]], metadata: Mapping[str, Any] | None
) -> JobRecord:
    """Store each (file name, bytes) of `files` with `metadata`, and return the job that indexes them.

    A file gets the path `upload:HASH/NAME`, so that different files with the same name never replace each other.
    """
    collection = _get_or_create_collection(db, name, ModelRequest())
    source_id = collections.add_source(db, collection.id, SourceKind.UPLOAD, b"upload:")
    job = jobs.create_job(db, collection.id, JobKind.UPLOAD, source_ids=[source_id])
    metadata = convert_to_json_value(metadata)
    for file_name, data in files:
        stored_name = escape_invalid_utf8(file_name)[-MAX_UPLOAD_NAME_LENGTH:]
        images.add_upload(db, job, f"upload:{hashlib.sha256(data).hexdigest()[:16]}/{stored_name}", data, metadata)
    return job


def submit_refit_job(db: Connection, name: str, request: ModelRequest, refit_vocabularies: bool) -> JobRecord:
    """Return a job that replaces the collection's model. With `refit_vocabularies`, it encodes every file again."""
    locks.acquire_lock(db, locks.SUBMISSIONS)
    collection = collections.get_collection_by_name(db, name)
    current = models.get_model(db, collection.model_id)
    if not current or not vector_tables.count_vectors(db, current):
        raise InvalidRequest(f"The collection {name!r} has no images to fit on yet. Index images first.")
    recipe = request.recipe or Recipe.from_stored(collection.recipe)
    is_new_recipe = recipe != Recipe.from_stored(current.recipe)
    if is_new_recipe and recipe.reduction.method == "pca" and recipe.reduction.length != current.dimension:
        vector_tables.check_no_view_dependents(db, name)
    collections.update_collection(db, collection.id, model_source_id=None)
    parameters = _JobParameters(
        kind=JobKind.REFIT,
        source_ids=[],
        recipe=recipe.model_dump(mode="json"),
        preset=request.preset if request.recipe else collection.preset,
        training_source=request.train,
        vocabulary_mode=VocabularyMode.REFIT if refit_vocabularies else VocabularyMode.AUTO,
    )
    return jobs.resume_job(db, _get_or_create_job(db, collection, parameters))


def _get_or_create_collection(db: Connection, name: str, request: ModelRequest) -> CollectionRecord:
    """Return the collection with the recipe of `request`. Raise RecipeError if its model or job uses another."""
    locks.acquire_lock(db, locks.SUBMISSIONS)
    if request.model_from is not None:
        return share_model(db, name, request.model_from)
    collection = collections.find_collection(db, name)
    if collection is None:
        preset = request.preset if request.recipe else "default"
        return collections.create_collection(db, name, request.recipe or load_preset("default"), preset)
    is_same_preset = request.preset is not None and request.preset == collection.preset
    if not request.recipe or is_same_preset or request.recipe == Recipe.from_stored(collection.recipe):
        return collection
    if collection.model_id:
        option = f"--preset {request.preset}" if request.preset else "--recipe FILE"
        raise RecipeError(
            f"The collection {name!r} has another recipe. Change it with `lookalike refit -c {name} {option}`, "
            "or index into a new collection with -c."
        )
    if has_running_job(db, collection.id):
        raise RecipeError(
            f"The collection {name!r} has an unfinished job with another recipe. Cancel it with "
            f"`lookalike cancel -c {name}`, or index into a new collection with -c."
        )
    retire_drafts(db, collection.id)
    recipe = request.recipe.model_dump(mode="json")
    return collections.update_collection(db, collection.id, recipe=recipe, preset=request.preset)


def _add_sources(db: Connection, collection: CollectionRecord, request: IndexRequest) -> list[int]:
    """Store the sources of `request` with their options, and return their sorted ids."""
    source_ids = sorted({collections.add_source(db, collection.id, *spec) for spec in request.sources})
    if request.roots is not None:
        local_ids = [source.id for source in collections.get_sources(db, source_ids) if not is_url(source.location)]
        collections.set_roots(db, local_ids, request.roots)
    if request.exclude is not None:
        collections.set_exclusions(db, source_ids, request.exclude, request.keep_exclusions)
    if request.encoding is not None:
        collections.set_encoding(db, source_ids, request.encoding)
    return source_ids


def _list_sources_to_reread(
    db: Connection, collection: CollectionRecord, source_ids: list[int], gps: bool | None
) -> list[int]:
    """Return those of `source_ids` that were read without GPS coordinates, if `gps` or `collection` requires them."""
    if not (collection.keep_gps if gps is None else gps):
        return []
    sources = collections.list_sources(db, collection.id)
    return [source.id for source in sources if source.id in source_ids and not source.has_gps]


def _set_keep_gps(db: Connection, collection: CollectionRecord, keep_gps: bool) -> None:
    if keep_gps:
        collections.update_collection(db, collection.id, keep_gps=True)
        return
    locks.acquire_lock(db, locks.COLLECTION, collection.id)  # Waits for batches that have read the previous value.
    collections.update_collection(db, collection.id, keep_gps=False)
    contents.delete_gps_coordinates(db, collection.id)


def _get_or_create_job(db: Connection, collection: CollectionRecord, parameters: _JobParameters) -> JobRecord:
    for job in jobs.list_unfinished_jobs(db, collection.id):
        if _has_parameters(db, job, parameters):
            locked_job = jobs.lock_job(db, job.id)
            if locked_job and locked_job.state != JobState.DONE:
                return locked_job
    training_source = parameters.training_source
    return jobs.create_job(
        db,
        collection.id,
        parameters.kind,
        source_ids=parameters.source_ids,
        recipe=parameters.recipe,
        preset=parameters.preset,
        training_job_id=_create_training_job(db, training_source, parameters.recipe).id if training_source else None,
        vocabulary_mode=parameters.vocabulary_mode,
    )


def _has_parameters(db: Connection, job: JobRecord, parameters: _JobParameters) -> bool:
    """Return True if resuming `job` does what `parameters` request."""
    return (
        (job.kind, job.source_ids) == (parameters.kind, parameters.source_ids)
        and is_same_recipe(job.recipe, parameters.recipe)
        # A job may switch from AUTO to KEEP while it runs, so only REFIT distinguishes requests.
        and (job.vocabulary_mode == VocabularyMode.REFIT) == (parameters.vocabulary_mode == VocabularyMode.REFIT)
        and _has_training_source(db, job, parameters.training_source)
    )


def _has_training_source(db: Connection, job: JobRecord, expected: SourceSpec | None) -> bool:
    """Return True if `job` trains on `expected`, where None means no training set.

    The training set of a failed or canceled job never matches, because the cleanup may delete it.
    """
    if not job.training_job_id:
        return expected is None
    training_job = jobs.get_job(db, job.training_job_id)
    if not training_job or job.state != JobState.RUNNING:
        return False
    sources = collections.get_sources(db, training_job.source_ids)
    return bool(sources) and SourceSpec(sources[0].kind, sources[0].location) == expected


def _create_training_job(db: Connection, source: SourceSpec, recipe: StoredRecipe | None) -> JobRecord:
    """Create an unnamed collection for the training set `source`, and the job that fits `recipe` on it."""
    collection = collections.create_collection(db, None, Recipe.from_stored(recipe), None)
    source_ids = [collections.add_source(db, collection.id, *source)]
    return jobs.create_job(
        db, collection.id, JobKind.TRAIN, source_ids=source_ids, unscanned_source_ids=source_ids, recipe=recipe
    )
