"""The rows of users' tables. Each row is an image with its own id and metadata, and several may share a file.

An image's `row_source_id` is the table that supplies its metadata, and `shared_rows` lists the other tables that have
an identical row. During a scan, the SQL files share these temporary tables:

- `listed_rows`: the table's distinct rows.
- `new_rows`: those that no image has yet.
- `old_rows`: the images whose rows were edited or deleted, and the images without metadata of the new rows' files.
- `row_pairs`: the old and new rows that are the same item, so that the image keeps its id.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from sqlalchemy import Connection, text

from lookalike_db.bulk_copy import copy_csv
from lookalike_db.catalog.row_matching import match_rows
from lookalike_db.connection import execute_sql, execute_sql_file, read_sql_file
from lookalike_db.records import JobRecord
from lookalike_db.row_mapping import fetch_one

CHUNK_FILES = 2_000


@dataclass(frozen=True, kw_only=True)
class RowChanges:
    updated_count: int = 0
    removed_count: int = 0


def apply_listed_rows(db: Connection, job: JobRecord, source_id: int) -> RowChanges:
    """Make the images of the table `source_id` match `listed_rows`. Each listed file must already have an image."""
    parameters = {"collection_id": job.collection_id, "source_id": source_id, "job_id": job.id}
    execute_sql_file(db, "catalog/rows_compare", **parameters, missing_source_ids=job.missing_source_ids)

    # An old row that another table still lists is reassigned to that table, and is not edited or deleted.
    sql = "SELECT DISTINCT id FROM old_rows JOIN shared_rows ON image_id = id"
    shared_ids = execute_sql(db, sql).scalars().all()
    execute_sql(db, "DELETE FROM old_rows WHERE id IN (SELECT image_id FROM shared_rows)")
    execute_sql_file(db, "catalog/rows_reassign", ids=shared_ids)

    _pair_rows(db, job.collection_id)
    updated_count = execute_sql_file(db, "catalog/rows_apply", **parameters).scalar_one()
    execute_sql_file(db, "catalog/rows_share", **parameters)

    sql = "SELECT id FROM old_rows WHERE has_metadata EXCEPT SELECT image_id FROM row_pairs"
    changes = _delete_rows(db, job.collection_id, execute_sql(db, sql).scalars().all(), job.id)
    return replace(changes, updated_count=changes.updated_count + updated_count)


def remove_table_rows(db: Connection, collection_id: int, source_ids: Sequence[int]) -> RowChanges:
    """Delete the rows of the removed tables `source_ids`, except those that another table lists."""
    sql = "SELECT id FROM images WHERE row_source_id = ANY(CAST(:ids AS integer[]))"
    image_ids = execute_sql(db, sql, ids=list(source_ids)).scalars().all()
    reassigned_ids = execute_sql_file(db, "catalog/rows_reassign", ids=image_ids).scalars()
    return _delete_rows(db, collection_id, list(set(image_ids).difference(reassigned_ids)))


def _pair_rows(db: Connection, collection_id: int) -> None:
    """Fill `row_pairs` by matching the old and the new rows of each file."""
    query = text(read_sql_file("catalog/rows_group_by_file"))
    files = db.execute(query, {"collection_id": collection_id}, execution_options={"yield_per": CHUNK_FILES})
    for chunk in files.partitions(CHUNK_FILES):
        pairs = (
            (file.ids[old_index], file.positions[new_index])
            for file in chunk
            for old_index, new_index in match_rows(
                file.old_metadata, file.new_metadata, file.unchanged_metadata, file.has_other_rows
            ).items()
        )
        copy_csv(db, "row_pairs", pairs)


def _delete_rows(db: Connection, collection_id: int, image_ids: Sequence[int], job_id: int | None = None) -> RowChanges:
    """Delete the table rows of `image_ids`. Images that the job `job_id` is indexing do not count as updated."""
    rows = execute_sql_file(db, "catalog/rows_delete", collection_id=collection_id, ids=list(image_ids), job_id=job_id)
    return fetch_one(RowChanges, rows)
