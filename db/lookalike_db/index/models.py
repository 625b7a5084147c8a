"""Models and their life cycle: a job creates a draft, fits and publishes it; later it is retired, then dropped.

A model's fitted parameters are named arrays in two parts, "vocabulary" and "projection". Its `signature` records the
feature version and the network weights that a worker must have to compute its blocks.
"""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import TypedDict, Unpack

from sqlalchemy import Connection, insert, select, update

from lookalike_core.enums import ModelState
from lookalike_core.feature_version import FEATURE_VERSION
from lookalike_core.recipes import StoredRecipe
from lookalike_db import locks
from lookalike_db.connection import execute_sql, execute_sql_file
from lookalike_db.index import anchors, vector_tables
from lookalike_db.records import CollectionRecord, JobRecord, ModelRecord
from lookalike_db.row_mapping import fetch_all, fetch_first, fetch_one
from lookalike_db.tables import arrays, collections, models

UNPUBLISHED_STATES = (ModelState.DRAFT, ModelState.CLOSING)


class ModelChanges(TypedDict, total=False):
    """The columns of `models` that callers may set."""

    state: ModelState
    fingerprints: Mapping[str, int] | None
    dimension: int
    vocabulary_images: int
    projection_images: int
    trained_on: bytes | None
    projection_trained: bool
    lineage: Sequence[int]
    predecessor_id: int | None
    last_content_id: int
    unrelated_distance: float


def get_model(db: Connection, model_id: int | None) -> ModelRecord | None:
    return fetch_first(ModelRecord, db.execute(select(models).where(models.c.id == model_id))) if model_id else None


def get_current_model(db: Connection, collection_id: int) -> ModelRecord | None:
    query = select(models).where(models.c.collection_id == collection_id, models.c.state == ModelState.CURRENT)
    return fetch_first(ModelRecord, db.execute(query))


def get_current_model_by_name(db: Connection, collection_name: str) -> ModelRecord | None:
    sql = "SELECT models.* FROM models JOIN collections ON model_id = models.id WHERE name = :name"
    return fetch_first(ModelRecord, execute_sql(db, sql, name=collection_name))


def get_draft(db: Connection, job_id: int) -> ModelRecord | None:
    """Return the unpublished model that the job `job_id` is building, if any."""
    query = select(models).where(models.c.job_id == job_id, models.c.state.in_(UNPUBLISHED_STATES))
    return fetch_first(ModelRecord, db.execute(query))


def is_live(db: Connection, model_id: int) -> bool:
    """Return True if the model `model_id` exists and is not retired."""
    sql = "SELECT EXISTS (SELECT FROM models WHERE id = :id AND state <> 'retired')"
    return execute_sql(db, sql, id=model_id).scalar_one()


def get_feature_version(model: ModelRecord) -> int:
    """Return the version of the code that computes the blocks of `model`. The default is FEATURE_VERSION."""
    return int(model.signature.get("code", FEATURE_VERSION))


def is_feature_upgrade(db: Connection, draft: ModelRecord) -> bool:
    """Return True if `draft` has its predecessor's vocabularies and a later feature version."""
    predecessor = get_model(db, draft.predecessor_id)
    return (
        predecessor is not None
        and get_feature_version(predecessor) < get_feature_version(draft)
        and load_arrays(db, predecessor.id, "vocabulary") == load_arrays(db, draft.id, "vocabulary")
        and predecessor.fingerprints.keys() == draft.fingerprints.keys()
    )


def get_public_id(model: ModelRecord) -> int:
    """Return the id that users see: the original's id if `model` is a shared copy, or else its own."""
    return model.lineage[-1]


def list_sharing_collections(db: Connection, collection_id: int) -> list[CollectionRecord]:
    """Return the collections that copy the models of the collection `collection_id`."""
    sql = "SELECT * FROM collections WHERE model_source_id = :id ORDER BY id"
    return fetch_all(CollectionRecord, execute_sql(db, sql, id=collection_id))


def list_idle_outdated_collections(db: Connection, feature_version: int) -> Sequence[int]:
    """Return the ids of the collections whose model is older than `feature_version`, and that no job is working on."""
    sql = """SELECT c.id FROM collections c JOIN models m ON m.id = c.model_id
        WHERE (m.signature ->> 'code')::integer < :version AND NOT c.frozen AND c.model_source_id IS NULL
            AND NOT EXISTS (SELECT FROM jobs WHERE collection_id = c.id
                AND (state = 'running' OR state <> 'done' AND kind = 'refit' AND recipe IS NULL))"""
    return execute_sql(db, sql, version=feature_version).scalars().all()


def create_draft(
    db: Connection, job: JobRecord, base_id: int | None, recipe: StoredRecipe, signature: Mapping[str, str]
) -> ModelRecord:
    """Insert an unfitted model for `job` to build. `base_id` is the collection's current model, if any."""
    statement = insert(models).values(
        collection_id=job.collection_id, job_id=job.id, base_id=base_id, recipe=recipe, signature=signature
    )
    return fetch_one(ModelRecord, db.execute(statement.returning(models)))


def update_model(db: Connection, model_id: int, **values: Unpack[ModelChanges]) -> ModelRecord:
    statement = update(models).where(models.c.id == model_id).values(values)
    return fetch_one(ModelRecord, db.execute(statement.returning(models)))


def extend_signature(db: Connection, model_id: int, signature: Mapping[str, str]) -> dict[str, str]:
    """Add the keys of `signature` that the model lacks, and return the result. The first worker's values prevail."""
    sql = "UPDATE models SET signature = CAST(:signature AS jsonb) || signature WHERE id = :id RETURNING signature"
    return execute_sql(db, sql, id=model_id, signature=json.dumps(signature)).scalar_one()


def store_arrays(db: Connection, model_id: int, part: str, data_by_name: Mapping[str, bytes]) -> None:
    """Store the arrays `data_by_name` in `part`, replacing any arrays with the same names."""
    sql = "DELETE FROM arrays WHERE model_id = :model_id AND part = :part AND name = ANY(CAST(:names AS text[]))"
    execute_sql(db, sql, model_id=model_id, part=part, names=list(data_by_name))
    for name, data in data_by_name.items():
        db.execute(insert(arrays).values(model_id=model_id, part=part, name=name, data=data))


def load_arrays(db: Connection, model_id: int, part: str) -> dict[str, bytes]:
    """Return the arrays of `part` by name, in NumPy's .npy format."""
    rows = db.execute(select(arrays.c.name, arrays.c.data).where(arrays.c.model_id == model_id, arrays.c.part == part))
    return {row.name: row.data for row in rows}


def get_vocabulary_keys(db: Connection, model_id: int) -> set[str]:
    """Return the keys of the blocks for which the model `model_id` has a vocabulary."""
    sql = "SELECT name FROM arrays WHERE model_id = :id AND part = 'vocabulary'"
    return set(execute_sql(db, sql, id=model_id).scalars())


def copy_arrays(
    db: Connection, source_model_id: int, target_model_id: int, part: str, names: Iterable[str] | None = None
) -> None:
    """Copy the arrays of `part` from `source_model_id` to `target_model_id`: those in `names`, or all if None."""
    execute_sql(
        db,
        """INSERT INTO arrays SELECT :target_id, part, name, data FROM arrays
        WHERE model_id = :source_id AND part = :part AND (:copy_all OR name = ANY(CAST(:names AS text[])))""",
        source_id=source_model_id,
        target_id=target_model_id,
        part=part,
        copy_all=names is None,
        names=list(names or ()),
    )


def store_samples(db: Connection, model_id: int, samples: Sequence[tuple[int, bytes, bytes]]) -> None:
    """Store the local descriptors to fit vocabularies on. `samples` are (image id, content hash, .npz data)."""
    sql = "INSERT INTO samples VALUES (:model_id, :image_id, :hash, :data) ON CONFLICT DO NOTHING"
    for image_id, content_hash, data in samples:
        execute_sql(db, sql, model_id=model_id, image_id=image_id, hash=content_hash, data=data)


def load_samples(db: Connection, model_id: int) -> list[bytes]:
    """Return one sample per content, in hash order, so that the fit does not depend on the order of the batches."""
    sql = "SELECT DISTINCT ON (hash) data FROM samples WHERE model_id = :id ORDER BY hash"
    return [bytes(data) for data in execute_sql(db, sql, id=model_id).scalars()]


def delete_samples(db: Connection, model_id: int) -> None:
    execute_sql(db, "DELETE FROM samples WHERE model_id = :id", id=model_id)


def publish_model(db: Connection, collection: CollectionRecord, model: ModelRecord, preset: str | None) -> None:
    """Make `model` the current model of `collection`, and retire the previous model. `preset` names the recipe.

    The caller holds the COLLECTION lock, and has checked that `model` has a vector for every searchable content.
    """
    previous = get_model(db, collection.model_id)
    vector_tables.delete_orphaned_vectors(db, model.id)
    vector_tables.attach_to_view(db, collection, model, previous.dimension if previous else None)
    if previous:
        if previous.dimension != model.dimension:
            anchors.store_retired_anchors(db, previous)
        retire_model(db, previous.id)
    update_model(db, model.id, state=ModelState.CURRENT)
    statement = update(collections).where(collections.c.id == collection.id)
    db.execute(statement.values(model_id=model.id, recipe=model.recipe, preset=preset))


def reopen_draft(db: Connection, job_id: int) -> None:
    """Set the draft of the job `job_id` from CLOSING to DRAFT, so that additions to the current model resume."""
    execute_sql(db, "UPDATE models SET state = 'draft' WHERE job_id = :id AND state = 'closing'", id=job_id)


def retire_model(db: Connection, model_id: int) -> None:
    """Mark the model `model_id` as retired. It is dropped once no snapshot is older than this transaction."""
    sql = "UPDATE models SET state = 'retired', retired_xid = pg_current_xact_id()::text::bigint WHERE id = :id"
    execute_sql(db, sql, id=model_id)


def list_droppable_models(db: Connection) -> list[ModelRecord]:
    """Return the retired models that no query can still read, and the superseded drafts of failed or canceled jobs."""
    return fetch_all(ModelRecord, execute_sql_file(db, "index/select_droppable_models"))


def delete_exclusive_blocks(db: Connection, model: ModelRecord) -> None:
    """Delete the blocks that only the retired `model` uses, and clear its fingerprints."""
    locks.acquire_shared_collection_lock(db, model.collection_id)
    execute_sql_file(db, "index/delete_exclusive_blocks", model_id=model.id, collection_id=model.collection_id)
    execute_sql(db, "UPDATE models SET fingerprints = '{}' WHERE id = :id", id=model.id)


def drop_model(db: Connection, model: ModelRecord) -> None:
    """Delete `model` and its vector table.

    Dropping a partition locks its parent, and searches would queue behind that lock request. So this fails with
    LockNotAvailable if a query is reading the parent.
    """
    execute_sql(db, "DELETE FROM models WHERE id = :id; SET LOCAL lock_timeout = '50ms'", id=model.id)
    vector_tables.drop_table(db, model.id)
    vector_tables.drop_empty_parents(db, model.collection_id)
