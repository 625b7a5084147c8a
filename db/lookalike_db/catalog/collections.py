"""Collections and their sources."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypedDict, Unpack

from sqlalchemy import Connection, select, update
from sqlalchemy.dialects.postgresql import insert

from lookalike_core.enums import SourceKind
from lookalike_core.errors import InvalidRequest, NotFound
from lookalike_core.paths import encode_path, escape_invalid_utf8
from lookalike_core.recipes import Recipe, StoredRecipe
from lookalike_db import locks
from lookalike_db.catalog import table_rows
from lookalike_db.connection import execute_sql, execute_sql_file
from lookalike_db.index import vector_tables
from lookalike_db.records import CollectionRecord, ModelRecord, SourceRecord
from lookalike_db.row_mapping import fetch_all, fetch_first, fetch_one
from lookalike_db.tables import collections, sources

MAX_NAME_BYTES = 63  # A collection's name is also its view's, and PostgreSQL silently truncates longer identifiers.


class CollectionChanges(TypedDict, total=False):
    """The columns of `collections` that callers may set."""

    recipe: StoredRecipe
    preset: str | None
    frozen: bool
    keep_gps: bool
    model_source_id: int | None


@dataclass(frozen=True, kw_only=True)
class CollectionCounts:
    images: int
    """The number of images that can be searched."""
    contents: int
    """The number of distinct contents among them."""
    failed: int
    """The number of files that could not be read or decoded."""


def validate_collection_name(name: str) -> None:
    if not re.fullmatch(r"\w([\w .-]*\w)?", name) or len(name.encode()) > MAX_NAME_BYTES:
        raise InvalidRequest(
            f"{escape_invalid_utf8(name)[:80]!r} is not a valid collection name. "
            f"Use up to {MAX_NAME_BYTES} bytes of letters, digits and '_', with '-', '.' or spaces between them."
        )


def find_collection(db: Connection, name: str) -> CollectionRecord | None:
    return fetch_first(CollectionRecord, db.execute(select(collections).where(collections.c.name == name)))


def get_collection_by_name(db: Connection, name: str) -> CollectionRecord:
    """Return the collection, or raise NotFound. `name` must have passed `validate_collection_name`."""
    if collection := find_collection(db, name):
        return collection
    existing_names = ", ".join(existing.name for existing in list_collections(db))
    remedy = f"Choose one of: {existing_names}." if existing_names else "Create one with `lookalike index SOURCE`."
    raise NotFound(f"There is no collection {name!r}. {remedy}")


def get_collection(db: Connection, collection_id: int) -> CollectionRecord:
    return fetch_one(CollectionRecord, db.execute(select(collections).where(collections.c.id == collection_id)))


def list_collections(db: Connection) -> list[CollectionRecord]:
    """Return the collections ordered by name, except the unnamed collections that hold training sets."""
    query = select(collections).where(collections.c.name.is_not(None)).order_by(collections.c.name)
    return fetch_all(CollectionRecord, db.execute(query))


def create_collection(db: Connection, name: str | None, recipe: Recipe, preset: str | None) -> CollectionRecord:
    """Insert a collection. `name` is None for a training set, and `preset` is the origin of `recipe`, if any."""
    statement = insert(collections).values(name=name, recipe=recipe.model_dump(mode="json"), preset=preset)
    return fetch_one(CollectionRecord, db.execute(statement.returning(collections)))


def update_collection(db: Connection, collection_id: int, **values: Unpack[CollectionChanges]) -> CollectionRecord:
    statement = update(collections).where(collections.c.id == collection_id).values(values)
    return fetch_one(CollectionRecord, db.execute(statement.returning(collections)))


def count_images(db: Connection, collection_id: int, model: ModelRecord | None) -> CollectionCounts:
    """Count the images of the collection `collection_id`, whose current model is `model`."""
    # With these ids in a subquery, the planner would expect them to match most images, and scan the whole table.
    sql = "SELECT id FROM jobs WHERE collection_id = :id AND state <> 'done'"
    unfinished_job_ids = execute_sql(db, sql, id=collection_id).scalars().all()
    rows = execute_sql_file(
        db,
        "catalog/count_images",
        {"vectors": vector_tables.get_table_or_empty(model)},
        collection_id=collection_id,
        unfinished_job_ids=unfinished_job_ids,
    )
    return fetch_one(CollectionCounts, rows)


def drop_collection(db: Connection, collection: CollectionRecord) -> None:
    """Delete `collection` with its view, vector tables, images, contents, models and jobs."""
    locks.acquire_lock(db, locks.IMAGES, collection.id)
    execute_sql(db, "SELECT FROM jobs WHERE collection_id = :id ORDER BY id FOR UPDATE", id=collection.id)
    locks.acquire_lock(db, locks.COLLECTION, collection.id)
    if collection.name:
        vector_tables.drop_view(db, collection.name)
    model_ids = execute_sql(db, "SELECT id FROM models WHERE collection_id = :id", id=collection.id).scalars().all()
    for model_id in model_ids:
        vector_tables.drop_table(db, model_id)
    vector_tables.drop_empty_parents(db, collection.id)
    execute_sql_file(db, "catalog/delete_collection", collection_id=collection.id)


def list_unused_training_sets(db: Connection) -> list[CollectionRecord]:
    """Return the unnamed collections whose models no running job still needs."""
    sql = """SELECT * FROM collections c WHERE name IS NULL AND NOT EXISTS (
        SELECT FROM jobs training JOIN jobs main ON main.training_job_id = training.id
        WHERE training.collection_id = c.id AND main.state = 'running' AND NOT main.published)"""
    return fetch_all(CollectionRecord, execute_sql(db, sql))


def add_source(db: Connection, collection_id: int, kind: SourceKind, location: bytes) -> int:
    """Insert a source unless the collection already has it, and return its id."""
    statement = insert(sources).values(collection_id=collection_id, kind=kind, location=location)
    upsert = statement.on_conflict_do_update(index_elements=["collection_id", "kind", "location"], set_={"kind": kind})
    return db.execute(upsert.returning(sources.c.id)).scalar_one()


def set_roots(db: Connection, source_ids: Sequence[int], roots: Sequence[bytes]) -> None:
    """Restrict the sources `source_ids` to files under the directories `roots`. Empty `roots` lift the restriction."""
    db.execute(update(sources).where(sources.c.id.in_(source_ids)).values(roots=roots))


def set_exclusions(db: Connection, source_ids: Sequence[int], patterns: Sequence[str], keep_existing: bool) -> None:
    """Set the glob `patterns` that the sources `source_ids` exclude. With `keep_existing`, add to their patterns."""
    for pattern in patterns:
        if (escaped := escape_invalid_utf8(pattern)) != pattern:
            raise InvalidRequest(f"The pattern {escaped} is not UTF-8. Write ? for each invalid byte.")
    sql = """UPDATE sources SET exclude = ARRAY(
            SELECT DISTINCT unnest(CASE WHEN :keep_existing THEN exclude END || CAST(:patterns AS text[])) ORDER BY 1)
        WHERE id = ANY(CAST(:ids AS integer[]))"""
    execute_sql(db, sql, ids=list(source_ids), patterns=list(patterns), keep_existing=keep_existing)


def set_encoding(db: Connection, source_ids: Sequence[int], encoding: str) -> None:
    """Set the text `encoding` of the tables among `source_ids`."""
    statement = update(sources).where(sources.c.id.in_(source_ids), sources.c.kind == SourceKind.TABLE)
    db.execute(statement.values(encoding=encoding))


def list_sources(db: Connection, collection_id: int) -> list[SourceRecord]:
    query = select(sources).where(sources.c.collection_id == collection_id).order_by(sources.c.id)
    return fetch_all(SourceRecord, db.execute(query))


def get_sources(db: Connection, source_ids: Sequence[int]) -> list[SourceRecord]:
    query = select(sources).where(sources.c.id.in_(source_ids)).order_by(sources.c.id)
    return fetch_all(SourceRecord, db.execute(query))


def remove_location(db: Connection, collection_id: int, location: bytes, is_encoded: bool = False) -> tuple[int, int]:
    """Delete the sources and images at or under `location`. Return (source count, image count).

    With `is_encoded`, `location` is already escaped as in the view's `path` column. If `location` is a source, the
    images and table rows that a remaining source also lists are retained, with their ids.
    """
    deleted_sources = execute_sql_file(
        db, "catalog/delete_sources_under", collection_id=collection_id, location=location
    ).all()
    source_ids = [source.id for source in deleted_sources]
    image_count = execute_sql_file(
        db,
        "catalog/delete_images_under",
        collection_id=collection_id,
        source_ids=source_ids,
        path=escape_invalid_utf8(location) if is_encoded else encode_path(location),
        is_source=any(source.is_exact_match for source in deleted_sources),
    ).rowcount
    return len(source_ids), image_count + table_rows.remove_table_rows(db, collection_id, source_ids).removed_count
