"""Compares a source's complete listing with the stored images, and applies the difference. No file is read.

`load_listing` and `apply_listing` run on one connection, and their SQL files share these temporary tables:

- `listed_entries`: the entries as the source reported them.
- `listing`: one row per listed path and existing image. `image_id` is NULL for a new path.
- `missing_images`: the images that are no longer listed, and will be deleted.
- `moves`: pairs of an existing image and the new path that takes it over.
"""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from sqlalchemy import Connection, text

from lookalike_core.entries import DirectoryRecord, Entry
from lookalike_core.enums import SourceKind
from lookalike_core.paths import encode_path, escape_invalid_utf8
from lookalike_db import locks
from lookalike_db.bulk_copy import copy_csv, format_bytea
from lookalike_db.catalog import table_rows
from lookalike_db.connection import execute_sql, execute_sql_file, read_sql_file
from lookalike_db.records import ImagePath, JobRecord, SourceRecord
from lookalike_db.row_mapping import fetch_all, iterate_records

CHUNK_ROWS = 10_000
# A new source that lists this fraction of a missing source's files, by key and size, is that source after a move.
MIN_MOVED_FRACTION = 0.8


@dataclass(frozen=True, kw_only=True)
class ScanChanges:
    changed_count: int = 0
    """Existing images that must be read again."""
    updated_count: int = 0
    """Images of unchanged files whose metadata changed."""
    removed_count: int = 0
    foreign_count: int = 0
    """Listed files that belong to a source outside the job."""
    dependency_job_ids: Sequence[int] = ()
    """Other running jobs that are indexing listed files."""
    moved_from: Sequence[bytes] = ()
    """The location of the missing source that the scanned source has replaced, if any."""
    needs_rescan: bool = False
    """The listing was not applied, because the source has just inherited exclusion patterns from a moved source."""


@dataclass(frozen=True, kw_only=True)
class MissingImage(ImagePath):
    key: bytes
    directory_id: int | None
    lineage: list[Any] | None
    """The parsed `DirectoryRecord.lineage` of the directory in which a scan last saw the file."""
    is_moved: bool
    """A new path has the same size and version tag as this image."""


@dataclass(frozen=True, kw_only=True)
class DirectoryCounts:
    path: str
    """The path of one image in the directory."""
    lineage: list[Any] | None
    image_count: int
    remaining_count: int
    """The number of its images that are still listed with the same size, or were renamed."""


def load_listing(db: Connection, entries: Iterable[tuple[int, Entry, DirectoryRecord | None]]) -> int:
    """Copy `entries`, given as (source id, entry, its directory), into temporary tables. Return their number.

    `db` must not be in a transaction. Each chunk is committed separately, so no transaction waits for a slow source.
    """
    with db.begin():
        execute_sql_file(db, "catalog/scan_create_tables")
    entry_count = 0
    directories: set[DirectoryRecord | None] = set()

    def format_rows() -> Iterator[tuple[object, ...]]:
        for source_id, entry, directory in entries:
            directories.add(directory)
            yield _format_entry_row(source_id, entry, directory)

    rows = format_rows()
    while chunk := list(islice(rows, CHUNK_ROWS)):
        with db.begin():
            copy_csv(db, "listed_entries", chunk)
            copy_csv(db, "listed_directories", filter(None, directories))
        directories.clear()
        entry_count += len(chunk)
    return entry_count


def _format_entry_row(source_id: int, entry: Entry, directory: DirectoryRecord | None) -> tuple[object, ...]:
    path = encode_path(entry.path)
    return (
        source_id,
        format_bytea(entry.key),
        path,
        None if path.encode() == entry.path else format_bytea(entry.path),
        entry.offset,
        entry.size,
        entry.version_tag,
        entry.modified,
        None if entry.metadata is None else json.dumps(entry.metadata),
        entry.error and escape_invalid_utf8(entry.error),
        entry.deleted,
        directory and directory.id,
    )


def apply_listing(
    db: Connection,
    job: JobRecord,
    sources: Sequence[SourceRecord],
    deleted_source_ids: Sequence[int],
    select_kept_images: Callable[[], Sequence[int]],
) -> ScanChanges:
    """Make the images match the loaded listing of `sources`: one source, or several single files.

    New and changed images become pending for `job`. Each of `deleted_source_ids` is deleted once it has no image.
    `select_kept_images` returns the ids among `stream_missing_images` to retain, unless `job.remove_missing` is set.
    """
    locks.acquire_lock(db, locks.IMAGES, job.collection_id)
    source = sources[0]
    location, is_table = source.location.rstrip(b"/"), source.kind == SourceKind.TABLE
    parameters = {
        "collection_id": job.collection_id,
        "job_id": job.id,
        "scanned_source_ids": [scanned.id for scanned in sources],
        "is_directory": source.kind == SourceKind.DIRECTORY,
        "is_table": is_table,
        "location": location,
        "path_prefix": encode_path(location) + "/",
    }
    if is_table:
        execute_sql_file(db, "catalog/rows_create_table", source_id=source.id)
    execute_sql_file(db, "catalog/scan_match_images", **parameters, remove_missing=job.remove_missing)

    moved_from = _adopt_moved_source(db, job)
    if moved_from and not source.exclude and _inherit_exclusions(db, parameters, moved_from[0], location):
        return ScanChanges(needs_rescan=True)
    has_renames = execute_sql_file(db, "catalog/scan_detect_renames").rowcount
    if not job.remove_missing and (kept_ids := select_kept_images()):
        execute_sql_file(db, "catalog/scan_keep_images", ids=list(kept_ids))
    if has_renames:
        execute_sql_file(db, "catalog/scan_apply_moves")

    execute_sql_file(db, "catalog/scan_delete_also_listed", **parameters)
    if is_table:
        execute_sql_file(db, "catalog/scan_reassign_images")
    removed_count = execute_sql_file(db, "catalog/scan_delete_images").scalar_one()
    updates = execute_sql_file(db, "catalog/scan_update_images", **parameters, job_source_ids=job.source_ids).one()
    if execute_sql_file(db, "catalog/scan_insert_images", **parameters).rowcount >= CHUNK_ROWS:
        execute_sql(db, "ANALYZE (SKIP_LOCKED) images")
    row_changes = table_rows.apply_listed_rows(db, job, source.id) if is_table else table_rows.RowChanges()

    execute_sql_file(
        db,
        "catalog/scan_delete_unused",
        collection_id=job.collection_id,
        deleted_source_ids=list(deleted_source_ids),
        moved_locations=moved_from,
        check_directories=bool(removed_count or updates.has_new_directories),
    )
    return ScanChanges(
        changed_count=updates.changed_count,
        updated_count=updates.updated_count + row_changes.updated_count,
        removed_count=removed_count + row_changes.removed_count,
        foreign_count=updates.foreign_count,
        dependency_job_ids=updates.dependency_job_ids or (),
        moved_from=moved_from,
    )


def _adopt_moved_source(db: Connection, job: JobRecord) -> list[bytes]:
    """Take over the images of the missing source that the listing matches, if any, and return its location."""
    if not job.missing_source_ids:
        return []
    locations = execute_sql_file(
        db, "catalog/scan_detect_moved_source", missing_source_ids=job.missing_source_ids, fraction=MIN_MOVED_FRACTION
    ).scalars()
    moved_from = [bytes(location) for location in locations]
    execute_sql_file(db, "catalog/scan_apply_moves")
    return moved_from


def _inherit_exclusions(db: Connection, parameters: dict[str, Any], old_location: bytes, new_location: bytes) -> bool:
    """Copy the exclusion patterns of the source at `old_location` to the scanned source. Return False if none."""
    result = execute_sql_file(
        db,
        "catalog/scan_inherit_exclusions",
        **parameters,
        old_location=old_location,
        old_path=escape_invalid_utf8(old_location),
        new_path=escape_invalid_utf8(new_location),
    )
    return bool(result.rowcount)


def stream_missing_images(db: Connection) -> Iterator[MissingImage]:
    """Return the images that `apply_listing` would remove or rename. Call this only from its `select_kept_images`."""
    query = text(read_sql_file("catalog/scan_select_missing_images"))
    return iterate_records(MissingImage, db.execute(query, execution_options={"yield_per": CHUNK_ROWS}))


def count_remaining_images(db: Connection, collection_id: int) -> list[DirectoryCounts]:
    """Count each recorded directory's remaining images. Call this only from `apply_listing`'s `select_kept_images`."""
    rows = execute_sql_file(db, "catalog/scan_count_remaining", collection_id=collection_id)
    return fetch_all(DirectoryCounts, rows)
