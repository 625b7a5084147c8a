"""The queries of the duplicate search. Each result is either bounded, or proportional to the final report."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from sqlalchemy import Connection

from lookalike_db.catalog.images import SELECT_IMAGES_WITH_SOURCES
from lookalike_db.connection import execute_sql, execute_sql_file
from lookalike_db.index import hnsw, vector_tables
from lookalike_db.records import ImageFile, ImageRecord
from lookalike_db.row_mapping import fetch_all, fetch_one

EF_SEARCH = 40  # A duplicate is far nearer than other images, so a short candidate list finds it.


@dataclass(frozen=True, kw_only=True)
class Coverage:
    """The images of a collection that a duplicate search cannot cover."""

    failed_count: int
    unencoded_count: int
    job_states: list[str]
    """The distinct `JobState` values of the jobs that may not have indexed all of their files."""


def list_repeated_contents(db: Connection, collection_id: int) -> Sequence[int]:
    """Return the ids of the collection's contents that occur under several paths."""
    sql = """SELECT content_id FROM images WHERE collection_id = :id AND content_id IS NOT NULL
        GROUP BY content_id HAVING min(path) <> max(path)"""
    return execute_sql(db, sql, id=collection_id).scalars().all()


def list_shared_contents(db: Connection, first_collection_id: int, second_collection_id: int) -> list[tuple[int, int]]:
    """Return (id in the first collection, id in the second) for each content that both have."""
    sql = """SELECT a.id AS first_id, b.id AS second_id FROM contents a JOIN contents b USING (hash)
        WHERE a.collection_id = :first AND b.collection_id = :second"""
    rows = execute_sql(db, sql, first=first_collection_id, second=second_collection_id)
    return [(row.first_id, row.second_id) for row in rows]


def list_vectors_after(db: Connection, model_id: int, content_id: int, limit: int) -> list[tuple[int, str]]:
    """Return (content id, vector as text) for the next `limit` contents after `content_id` that have an image."""
    sql = f"""SELECT content_id, embedding::text FROM {vector_tables.get_table_name(model_id)} v
        WHERE content_id > :last_id AND EXISTS (SELECT FROM images WHERE content_id = v.content_id)
        ORDER BY content_id LIMIT :limit"""
    return [(row.content_id, row.embedding) for row in execute_sql(db, sql, last_id=content_id, limit=limit)]


def measure_median_distance(db: Connection, model_id: int, sample_size: int) -> float | None:
    """Return the median distance among `sample_size` random contents, or None if the model has fewer vectors."""
    fragments = {"vectors": vector_tables.get_table_name(model_id)}
    return execute_sql_file(db, "catalog/duplicates_median_distance", fragments, sample_size=sample_size).scalar()


def find_neighbors(
    db: Connection, model_id: int, queries: Mapping[int, str], k: int, max_distance: float
) -> list[tuple[int, int]]:
    """Return (query id, content id) for each query's `k` nearest contents within `max_distance`, nearest first.

    `queries` maps arbitrary ids to vectors in pgvector's text format.
    """
    hnsw.set_ef_search(db, EF_SEARCH)
    rows = execute_sql_file(
        db,
        "catalog/duplicates_neighbors",
        {"vectors": vector_tables.get_table_name(model_id)},
        ids=list(queries),
        embeddings=list(queries.values()),
        k=k,
        max_distance=max_distance,
    )
    return [(row.id, row.content_id) for row in rows]


def list_files(db: Connection, content_ids: Sequence[int]) -> list[ImageFile]:
    """Return one image for each distinct path of `content_ids`."""
    fragments = {"images_with_sources": SELECT_IMAGES_WITH_SOURCES}
    return fetch_all(ImageFile, execute_sql_file(db, "catalog/duplicates_files", fragments, ids=list(content_ids)))


def get_modification_times(db: Connection, content_ids: Sequence[int]) -> dict[int, float]:
    """Return the earliest modification time of each content's files, in seconds since the epoch, where it is known."""
    sql = """SELECT content_id, extract(epoch FROM min(modified_at)) FROM images
        WHERE content_id = ANY(CAST(:ids AS bigint[])) AND modified_at IS NOT NULL GROUP BY content_id"""
    return {content_id: float(seconds) for content_id, seconds in execute_sql(db, sql, ids=list(content_ids))}


def list_images_after(db: Connection, collection_id: int, image_id: int, limit: int) -> list[ImageRecord]:
    """Return the next `limit` indexed images after `image_id`, ordered by id."""
    sql = f"""{SELECT_IMAGES_WITH_SOURCES} WHERE i.collection_id = :collection_id AND i.id > :last_id
        AND i.error IS NULL AND NOT i.pending ORDER BY i.id LIMIT :limit"""
    return fetch_all(ImageRecord, execute_sql(db, sql, collection_id=collection_id, last_id=image_id, limit=limit))


def get_coverage(db: Connection, collection_id: int, model_id: int) -> Coverage:
    fragments = {"vectors": vector_tables.get_table_name(model_id)}
    rows = execute_sql_file(db, "catalog/duplicates_coverage", fragments, collection_id=collection_id)
    return fetch_one(Coverage, rows)


def exclude_formats(db: Connection, content_ids: Sequence[int], formats: Sequence[str]) -> Sequence[int]:
    """Return those of `content_ids` whose format is none of `formats`."""
    sql = "SELECT id FROM contents WHERE id = ANY(CAST(:ids AS bigint[])) AND format <> ALL(:formats) ORDER BY id"
    return execute_sql(db, sql, ids=list(content_ids), formats=list(formats)).scalars().all()
