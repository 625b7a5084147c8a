"""Images: a row for each file of a collection, or for each table row that names a file.

An image's `version_tag` is that of its file when it was scanned. The updates that follow a read apply only while the
row has the tag that was read, so that they never overwrite a later scan's change.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection

from lookalike_core.paths import encode_path, escape_invalid_utf8
from lookalike_db.connection import execute_sql, execute_sql_file
from lookalike_db.records import ImagePath, ImageRecord, JobRecord
from lookalike_db.row_mapping import fetch_all, fetch_first, iterate_records

SELECT_IMAGES_WITH_SOURCES = """
SELECT i.id, i.path, i.raw_path, i.key, i.byte_offset, i.size, i.version_tag, i.content_id, i.pending, i.error,
    i.job_id, i.source_id, s.kind, s.location, s.roots
FROM images i JOIN sources s ON s.id = i.source_id
"""


@dataclass(frozen=True, kw_only=True)
class FailedImage(ImagePath):
    error: str


def get_images(db: Connection, image_ids: Sequence[int]) -> list[ImageRecord]:
    """Return those of the images `image_ids` that exist, ordered by id."""
    sql = f"{SELECT_IMAGES_WITH_SOURCES} WHERE i.id = ANY(CAST(:ids AS bigint[])) ORDER BY i.id"
    return fetch_all(ImageRecord, execute_sql(db, sql, ids=list(image_ids)))


def find_indexed_image(
    db: Connection, collection_id: int, id: int | None = None, path: str | None = None
) -> ImageRecord | None:
    """Return the image with this `id` or `path`, if it has a content.

    `path` is a file system path. Without a match, it is taken as already escaped, as in the view's `path` column.
    """
    condition = "i.id = :id" if path is None else "i.path IN (:encoded_path, :literal_path)"
    sql = f"""{SELECT_IMAGES_WITH_SOURCES}
        WHERE i.collection_id = :collection_id AND {condition} AND i.content_id IS NOT NULL
        ORDER BY i.path <> :encoded_path, i.id LIMIT 1"""
    paths = {"encoded_path": encode_path(path or ""), "literal_path": escape_invalid_utf8(path or "")}
    return fetch_first(ImageRecord, execute_sql(db, sql, collection_id=collection_id, id=id, **paths))


def list_images_of_contents(db: Connection, content_ids: Sequence[int], max_per_content: int) -> list[ImageRecord]:
    """Return up to `max_per_content` images with distinct paths for each of `content_ids`, failed images last."""
    sql = f"""SELECT selected.* FROM unnest(CAST(:ids AS bigint[])) AS requested (id), LATERAL (
        SELECT DISTINCT ON (error, path) * FROM ({SELECT_IMAGES_WITH_SOURCES} WHERE i.content_id = requested.id) copies
        ORDER BY error NULLS FIRST, path, id LIMIT :limit) selected"""
    return fetch_all(ImageRecord, execute_sql(db, sql, ids=list(content_ids), limit=max_per_content))


def link_contents(db: Connection, job_id: int, links: Sequence[tuple[ImageRecord, int]]) -> None:
    """Record that the job `job_id` has read the images in `links`, given as (image, content id)."""
    execute_sql(
        db,
        """UPDATE images i SET content_id = link.content_id, pending = false, error = NULL, job_id = :job_id
        FROM unnest(CAST(:ids AS bigint[]), CAST(:version_tags AS text[]), CAST(:content_ids AS bigint[]))
            AS link (id, version_tag, content_id)
        WHERE i.id = link.id AND i.version_tag IS NOT DISTINCT FROM link.version_tag""",
        job_id=job_id,
        ids=[image.id for image, _ in links],
        version_tags=[image.version_tag for image, _ in links],
        content_ids=[content_id for _, content_id in links],
    )


def mark_undecodable(db: Connection, image: ImageRecord, reason: str) -> None:
    """Record that the bytes of `image` are invalid. Searches omit the image until its file changes."""
    _mark_failed(db, image, reason, "content_id = NULL")


def mark_unreadable(db: Connection, image: ImageRecord, reason: str) -> None:
    """Record that reading `image` failed. Its indexed content is retained, and the next scan retries it."""
    _mark_failed(db, image, reason, "version_tag = NULL")


def _mark_failed(db: Connection, image: ImageRecord, reason: str, assignment: str) -> None:
    sql = f"""UPDATE images SET pending = false, error = :reason, {assignment}
        WHERE id = :id AND version_tag IS NOT DISTINCT FROM :version_tag"""
    execute_sql(db, sql, id=image.id, version_tag=image.version_tag, reason=escape_invalid_utf8(reason))


def list_failures(
    db: Connection, collection_id: int, limit: int | None = None, offset: int = 0
) -> Iterator[FailedImage]:
    """Return the collection's failed images ordered by path: at most `limit`, after the first `offset`."""
    sql = """SELECT id, path, raw_path, error FROM images WHERE collection_id = :id AND error IS NOT NULL
        ORDER BY path, id LIMIT :limit OFFSET :offset"""
    return iterate_records(FailedImage, execute_sql(db, sql, id=collection_id, limit=limit, offset=offset))


def mark_failures_for_retry(db: Connection, collection_id: int) -> Sequence[int]:
    """Make the next scan retry every failed image of the collection, and return the ids of their sources."""
    sql = """WITH failed AS (
            UPDATE images SET version_tag = NULL WHERE collection_id = :id AND error IS NOT NULL RETURNING source_id)
        SELECT DISTINCT source_id FROM failed"""
    return execute_sql(db, sql, id=collection_id).scalars().all()


def queue_gps_reread(db: Connection, job_id: int, source_ids: Sequence[int]) -> None:
    """Make the job `job_id` read every image of `source_ids` that has not failed, to store its GPS coordinates."""
    sql = """UPDATE images SET pending = true, job_id = :job_id WHERE source_id = ANY(:source_ids) AND error IS NULL;
        UPDATE sources SET has_gps = true WHERE id = ANY(:source_ids)"""
    execute_sql(db, sql, job_id=job_id, source_ids=list(source_ids))


def add_upload(db: Connection, job: JobRecord, path: str, data: bytes, metadata: Mapping[str, Any] | None) -> None:
    """Store `data` as a pending image of `job`.

    `path` contains the hash of `data`, so an upload to an existing path only replaces that image's `metadata`.
    """
    execute_sql_file(
        db,
        "catalog/upsert_upload",
        collection_id=job.collection_id,
        source_id=job.source_ids[0],
        job_id=job.id,
        path=path,
        size=len(data),
        metadata=None if metadata is None else json.dumps(metadata),
        data=data,
    )


def read_upload(db: Connection, image_id: int) -> bytes | None:
    data = execute_sql(db, "SELECT data FROM uploads WHERE image_id = :id", id=image_id).scalar()
    return None if data is None else bytes(data)


def select_sources_with_images(db: Connection, source_ids: Sequence[int]) -> set[int]:
    """Return those of `source_ids` that have at least one image."""
    sql = """SELECT id FROM unnest(CAST(:ids AS integer[])) AS requested (id),
        LATERAL (SELECT FROM images WHERE source_id = requested.id LIMIT 1) image"""
    return set(execute_sql(db, sql, ids=list(source_ids)).scalars())


def remove_shared_row(db: Connection, image_id: int) -> bool:
    """Delete the image `image_id` if another table row has the same file, and return whether it was deleted."""
    sql = """DELETE FROM images i WHERE id = :id AND EXISTS (
        SELECT FROM images other WHERE (other.collection_id, other.path) = (i.collection_id, i.path) AND id <> i.id)"""
    return bool(execute_sql(db, sql, id=image_id).rowcount)
