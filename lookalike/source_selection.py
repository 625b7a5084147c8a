"""Selects the sources that a job scans. A missing or empty source is skipped, so its indexed images are retained."""

import io
import os
from collections.abc import Mapping, Sequence

from lookalike.backend import Backend
from lookalike_core.enums import JobState, SourceKind
from lookalike_core.errors import InvalidRequest, SourceUnavailable
from lookalike_db.catalog import collections, images
from lookalike_db.queue import jobs
from lookalike_db.records import SourceRecord
from lookalike_services.job_submission import IndexRequest
from lookalike_sources import EmptySourceError, SourceSpec, get_source_error, resolve_source
from lookalike_sources.locations import is_url
from lookalike_sources.storage.local import REMOVAL_ADVICE, is_missing, was_deleted

Location = str | os.PathLike[str]
NOTHING_REMOVED_MESSAGE = "Nothing was removed."


def resolve_sources(backend: Backend, collection_name: str, locations: Sequence[Location]) -> list[SourceSpec]:
    """Return the kind and the absolute location of each of `locations`."""
    try:
        return [resolve_source(os.fspath(location)) for location in locations]
    except SourceUnavailable as error:
        # Don't create an embedded database merely to check for stored sources.
        is_external_database = backend.servers.database is None
        has_database = is_external_database or (backend.settings.home / "postgres").exists()
        if has_database and _list_stored_sources(backend, collection_name):
            raise SourceUnavailable(f"{error} {NOTHING_REMOVED_MESSAGE}") from error
        raise


def resolve_training_source(location: Location | None) -> SourceSpec | None:
    """Return the training set at `location`, if one is given. Raise an error if it is unavailable or empty."""
    spec = None if location is None else resolve_source(os.fspath(location))
    if spec and (error := get_source_error(spec)):
        raise error
    return spec


def validate_text_encoding(encoding: str | None) -> None:
    try:
        io.TextIOWrapper(io.BytesIO(), encoding="utf-8" if encoding is None else encoding)
    except (LookupError, ValueError):
        raise InvalidRequest(
            f"encoding={encoding!r} is not a text encoding. Use a name such as utf-8, utf-16, cp1252 or shift_jis."
        ) from None


def build_index_request(
    backend: Backend, collection_name: str, requested_sources: Sequence[SourceSpec], remove_missing: bool = False
) -> IndexRequest:
    """Return a request to scan the available `requested_sources`, or the stored sources if none is requested.

    Each skipped source gets a note. An empty source is scanned only with `remove_missing`. Raise an error if a new
    source is unavailable, or if the errors of stored sources leave nothing to scan.
    """
    stored_sources = {
        SourceSpec(source.kind, source.location): source for source in _list_stored_sources(backend, collection_name)
    }
    if not requested_sources and not stored_sources:
        raise InvalidRequest(
            f"The collection {collection_name!r} has no source to scan again. "
            "Specify one with `lookalike index SOURCE`."
        )
    sources, notes, errors = [], [], []
    for spec in dict.fromkeys(requested_sources or stored_sources):
        # A missing stored file is still scanned. Its parent directory shows whether it was deleted or unmounted.
        error = None if spec in stored_sources and _is_missing_file(spec) else get_source_error(spec)
        is_empty = isinstance(error, EmptySourceError)
        if error is None or (remove_missing and is_empty):
            sources.append(spec)
        elif spec in stored_sources and not is_empty:
            errors.append(f"{error} {NOTHING_REMOVED_MESSAGE}")
        elif spec in stored_sources and _has_images(backend, stored_sources[spec]):
            errors.append(f"{error} {NOTHING_REMOVED_MESSAGE} {REMOVAL_ADVICE}")
        elif is_empty:
            notes.append(str(error))
        else:
            raise error
    if sources and not remove_missing and all(map(_is_unreachable_file, sources)):
        errors.append(f"{get_source_error(sources[0])} {NOTHING_REMOVED_MESSAGE} {REMOVAL_ADVICE}")
        raise SourceUnavailable(" ".join(errors))
    if errors and not sources:
        raise SourceUnavailable(" ".join(errors))
    missing_ids = _find_missing_source_ids(stored_sources, sources)
    return IndexRequest(sources, missing_source_ids=missing_ids, notes=errors + notes, remove_missing=remove_missing)


def build_retry_request(backend: Backend, collection_name: str) -> IndexRequest:
    """Mark failed images for retry. Return a request to scan their sources and those of failed or canceled jobs."""
    with backend.transaction() as db:
        collection = collections.get_collection_by_name(db, collection_name)
        resumable_jobs = [job for job in jobs.list_unfinished_jobs(db, collection.id) if job.state != JobState.RUNNING]
        source_ids = set(images.mark_failures_for_retry(db, collection.id)).union(
            *(job.source_ids for job in resumable_jobs)
        )
        specs = [
            SourceSpec(source.kind, source.location)
            for source in collections.list_sources(db, collection.id)
            if source.id in source_ids and source.kind != SourceKind.UPLOAD
        ]
    return build_index_request(backend, collection_name, specs) if specs else IndexRequest([])


def _find_missing_source_ids(
    stored_sources: Mapping[SourceSpec, SourceRecord], sources: Sequence[SourceSpec]
) -> list[int]:
    """Return the ids of the unavailable local `stored_sources`, if `sources` has a new source.

    The new source may be one of them at another mount point.
    """
    if all(spec in stored_sources for spec in sources):
        return []
    return [
        source.id
        for spec, source in stored_sources.items()
        if spec not in sources and spec.kind != SourceKind.FILE and not is_url(spec.location) and get_source_error(spec)
    ]


def _is_missing_file(spec: SourceSpec) -> bool:
    return spec.kind == SourceKind.FILE and is_missing(spec.location)


def _is_unreachable_file(spec: SourceSpec) -> bool:
    """Return whether `spec` is a missing file whose directory is also missing or empty."""
    return _is_missing_file(spec) and not was_deleted(spec.location)


def _list_stored_sources(backend: Backend, collection_name: str) -> list[SourceRecord]:
    """Return the collection's sources other than uploads. A collection that does not exist has none."""
    with backend.transaction() as db:
        collection = collections.find_collection(db, collection_name)
        sources = collections.list_sources(db, collection.id) if collection else []
    return [source for source in sources if source.kind != SourceKind.UPLOAD]


def _has_images(backend: Backend, source: SourceRecord) -> bool:
    with backend.transaction() as db:
        return bool(images.select_sources_with_images(db, [source.id]))
