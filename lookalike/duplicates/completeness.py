"""Detection of conditions under which a duplicate scan may have missed images."""

import os
from collections.abc import Sequence
from functools import cache

from lookalike.duplicates.files import ARCHIVE_KINDS, get_local_path
from lookalike.search.searcher import Searcher
from lookalike_core.enums import JobState, SourceKind
from lookalike_db.catalog import duplicate_candidates
from lookalike_db.records import ImageRecord
from lookalike_services.image_reader import get_image_path
from lookalike_sources import SourceSpec, get_source_error
from lookalike_sources.storage import local

PAGE_SIZE = 5_000
JOB_STATE_DESCRIPTIONS = {
    JobState.RUNNING: "is still running",
    JobState.FAILED: "failed",
    JobState.CANCELED: "was cancelled",
}


def list_index_problems(collection_name: str, searcher: Searcher) -> list[str]:
    """Return a message for each reason why images of the collection of `searcher` may lack a vector."""
    with searcher.backend.transaction() as db:
        coverage = duplicate_candidates.get_coverage(db, searcher.model.collection_id, searcher.model.id)
    problems = [
        f"A job of {collection_name!r} {JOB_STATE_DESCRIPTIONS[JobState(state)]}: see `lookalike status`."
        for state in coverage.job_states
    ]
    if coverage.unencoded_count:
        problems.append(f"Images of {collection_name!r} that are not encoded yet: {coverage.unencoded_count:,}.")
    if coverage.failed_count:
        problems.append(
            f"Files of {collection_name!r} that failed: {coverage.failed_count:,}. See `lookalike failures`."
        )
    return problems


def find_stale_paths(searcher: Searcher) -> set[str]:
    """Return the paths in the collection of `searcher` that are missing, unreadable or modified.

    Local files are checked with `stat`, and are not read. A remote source or an archive is checked as a whole.
    """
    is_unavailable = cache(
        lambda kind, location: kind != SourceKind.UPLOAD and bool(get_source_error(SourceSpec(kind, location)))
    )
    stale_paths: set[str] = set()
    last_id = 0
    while True:
        with searcher.backend.transaction() as db:
            images = duplicate_candidates.list_images_after(db, searcher.model.collection_id, last_id, PAGE_SIZE)
        if not images:
            return stale_paths
        for image in images:
            is_plain_file = image.kind not in ARCHIVE_KINDS and get_local_path(image)
            if _is_stale(image) if is_plain_file else is_unavailable(image.kind, bytes(image.location)):
                stale_paths.add(get_image_path(image))
        last_id = images[-1].id


def describe_unreadable(paths: Sequence[str]) -> str:
    return (
        f"Files that are missing, changed or unreadable: {len(paths):,}, such as {paths[0]}. "
        "Check their sources, and run `lookalike index`."
    )


def _is_stale(image: ImageRecord) -> bool:
    path = os.fsencode(get_image_path(image))
    entry = local.stat_file(b"", path)
    return (
        bool(entry.error)
        or (entry.size, entry.version_tag) != (image.size, image.version_tag)
        or not os.access(path, os.R_OK)
    )
