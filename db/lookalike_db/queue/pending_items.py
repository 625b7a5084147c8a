"""Derives a job's remaining work from what is stored, and divides it into batches.

A job is responsible for the images that it found new or changed. If it builds a draft model, it is also responsible
for every content that the current model can search. Throughout, `model` is the model that the job stores vectors for,
and `current` is the collection's current model, which may be the same. Each `queue_*` function creates batches of at
most `max_batch_size` items, and returns the number of items.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection

from lookalike_core.enums import BatchKind
from lookalike_db.connection import execute_sql, execute_sql_file, read_sql_file
from lookalike_db.index import vector_tables
from lookalike_db.records import JobRecord, ModelRecord
from lookalike_db.row_mapping import fetch_one


@dataclass(frozen=True, kw_only=True)
class SampleCounts:
    images: int
    contents: int
    """The number of distinct contents among those images."""


def count_images_without_vectors(db: Connection, job_id: int, current: ModelRecord | None) -> int:
    """Count the images of the job `job_id` that have no vector of `current`, not even that of an earlier content."""
    sql = f"""SELECT count(*) FROM images i WHERE job_id = :job_id AND error IS NULL AND NOT EXISTS (
        SELECT FROM {vector_tables.get_table_or_empty(current)} v WHERE v.content_id = i.content_id)"""
    return execute_sql(db, sql, job_id=job_id).scalar_one()


def count_samples(db: Connection, model_id: int) -> SampleCounts:
    """Count the images that have been sampled for the vocabularies of the model `model_id`."""
    sql = "SELECT count(*) AS images, count(DISTINCT hash) AS contents FROM samples WHERE model_id = :id"
    return fetch_one(SampleCounts, execute_sql(db, sql, id=model_id))


def count_missing_vectors(db: Connection, job_id: int, model: ModelRecord, current: ModelRecord | None) -> int:
    sql = f"SELECT count(*) FROM ({_build_missing_vectors_query(model, current)}) missing"
    return execute_sql(db, sql, job_id=job_id).scalar_one()


def sample_contents_without_vectors(
    db: Connection, job_id: int, model: ModelRecord, current: ModelRecord | None, sample_size: int
) -> Sequence[int]:
    """Return the ids of the `sample_size` contents with the smallest hashes: a uniform, reproducible sample."""
    sql = f"""SELECT id FROM contents JOIN ({_build_missing_vectors_query(model, current)}) missing ON id = content_id
        ORDER BY hash LIMIT :sample_size"""
    return execute_sql(db, sql, job_id=job_id, sample_size=sample_size).scalars().all()


def queue_scan_batches(db: Connection, job: JobRecord, max_batch_size: int) -> int:
    """Queue a batch per unscanned source. Single files share batches, since `*.jpg` in a shell may give thousands."""
    query = "SELECT id, CASE kind WHEN 'file' THEN 0 ELSE id END AS group_id FROM sources WHERE id = ANY(:source_ids)"
    return _create_batches(db, job.id, BatchKind.SCAN, query, max_batch_size, source_ids=job.unscanned_source_ids)


def queue_sample_batches(db: Connection, job: JobRecord, model_id: int, image_count: int, max_batch_size: int) -> int:
    """Queue up to `image_count` more images to sample for the vocabularies of the model `model_id`."""
    query = read_sql_file("queue/select_images_to_sample")
    parameters = {"collection_id": job.collection_id, "model_id": model_id, "image_count": image_count}
    return _create_batches(db, job.id, BatchKind.SAMPLE, query, max_batch_size, **parameters)


def queue_encode_batches(
    db: Connection, job_id: int, model: ModelRecord, current: ModelRecord | None, max_batch_size: int
) -> int:
    """Queue the job's pending images, and one image of each content that lacks a block of `model`."""
    missing_vectors = _build_missing_vectors_query(model, current)
    query = read_sql_file("queue/select_images_to_encode").format(missing_vectors=missing_vectors)
    fingerprints = list(model.fingerprints.values())
    return _create_batches(db, job_id, BatchKind.ENCODE, query, max_batch_size, fingerprints=fingerprints)


def queue_project_batches(
    db: Connection, job_id: int, model: ModelRecord, current: ModelRecord | None, max_batch_size: int
) -> int:
    """Queue the contents that lack a vector of `model`."""
    query = f"SELECT content_id AS id, 0 AS group_id FROM ({_build_missing_vectors_query(model, current)}) missing"
    return _create_batches(db, job_id, BatchKind.PROJECT, query, max_batch_size)


def _build_missing_vectors_query(model: ModelRecord, current: ModelRecord | None) -> str:
    """Return a query, with the parameter `:job_id`, for each `content_id` that still needs a vector of `model`."""
    replaced_model = current if current and current.id != model.id else None
    return read_sql_file("queue/select_missing_vectors").format(
        replaced_vectors=vector_tables.get_table_or_empty(replaced_model),
        vectors=vector_tables.get_table_or_empty(model),
    )


def _create_batches(
    db: Connection, job_id: int, kind: BatchKind, item_query: str, max_batch_size: int, /, **parameters: Any
) -> int:
    """Divide the `id` values of `item_query` into batches, each within one `group_id`. Return the number of items."""
    parameters |= {"job_id": job_id, "kind": kind, "max_batch_size": max_batch_size}
    return execute_sql_file(db, "queue/create_batches", {"items": item_query}, **parameters).scalar_one()
