"""The scanning stage: lists sources, compares the listing with the stored images, and assigns changes to the job."""

from collections import Counter
from collections.abc import Iterator, Sequence

from lookalike_core.entries import DirectoryRecord, Entry
from lookalike_core.enums import SourceKind
from lookalike_core.paths import escape_invalid_utf8
from lookalike_db.catalog import collections, images, scan_diff
from lookalike_db.queue import jobs
from lookalike_db.records import SourceRecord
from lookalike_sources import EmptySourceError, SourceSpec, open_source
from lookalike_sources.storage.confinement import confine_listing, confine_reads
from lookalike_sources.storage.directory_identity import DirectoryIdentityReader, get_parent_directory
from lookalike_sources.storage.local import REMOVAL_ADVICE, is_missing, was_deleted
from lookalike_workers.batch_context import BatchContext
from lookalike_workers.stages.removal_guard import RemovalGuard, read_mounts


def scan_sources(context: BatchContext) -> None:
    """Scan the batch's sources, which are either one source of any kind, or many single files.

    An empty listing removes no image unless the job has `remove_missing`, since the drive may be unmounted.
    """
    job = context.job
    with context.open_transaction() as db:
        sources = collections.get_sources(db, context.batch.ids)
        indexed_source_ids = images.select_sources_with_images(db, context.batch.ids)
    if not sources:  # The sources were removed after the batch was queued.
        context.complete_without_results()
        return
    lister, first_source = _SourceLister(sources, indexed_source_ids, job.remove_missing), sources[0]
    location = escape_invalid_utf8(first_source.location)
    # The listing is a temporary table, so both transactions must use one connection.
    with context.time_step("scan"), context.worker.engine.connect() as db:
        earlier_mounts = read_mounts()
        has_entries = bool(scan_diff.load_listing(db, lister.iterate_entries()))
        with db.begin():
            if has_entries or first_source.kind == SourceKind.FILE or job.remove_missing:
                guard = RemovalGuard(db, first_source, earlier_mounts)
                changes = scan_diff.apply_listing(db, job, sources, lister.deleted_source_ids, guard.select_kept_images)
                notes = guard.format_notes()
            else:
                changes = scan_diff.ScanChanges()
                advice = f" Is its drive mounted? Nothing was removed. {REMOVAL_ADVICE}" if indexed_source_ids else ""
                notes = [f"There are no images in {location}.{advice}"]
            notes += [f"{escape_invalid_utf8(origin)} has moved to {location}." for origin in changes.moved_from]
            jobs.record_scan(db, job.id, first_source.id, lister.skipped_by_suffix, changes)
            for note in notes:
                jobs.add_note(db, job.id, note)
            context.complete_batch(db)


class _SourceLister:
    """Streams the entries of `sources`.

    `indexed_source_ids` are the sources that already have images. With `remove_missing`, the availability of a source
    is not checked before it is listed.
    """

    def __init__(self, sources: Sequence[SourceRecord], indexed_source_ids: set[int], remove_missing: bool) -> None:
        self._sources = sources
        self._indexed_source_ids = indexed_source_ids
        self._remove_missing = remove_missing
        self.skipped_by_suffix: Counter[str] = Counter()
        """The number of files that are not images, by suffix."""
        self.deleted_source_ids: list[int] = []
        """The single-file sources whose file is missing."""

    def iterate_entries(self) -> Iterator[tuple[int, Entry, DirectoryRecord | None]]:
        """Yield (source id, entry, its parent directory). Only a local entry without an error has a directory."""
        directory_reader = DirectoryIdentityReader()
        for record in self._sources:
            for entry in self._list_source(record):
                if entry.error:
                    is_deleted = record.kind == SourceKind.TABLE and is_missing(entry.path)
                    yield record.id, entry._replace(deleted=is_deleted), None
                elif entry.path.startswith(b"/"):
                    yield record.id, entry, directory_reader.read_record(get_parent_directory(entry.path))
                else:
                    yield record.id, entry, None

    def _list_source(self, record: SourceRecord) -> Iterator[Entry]:
        # A file that was never indexed may be on a drive that only other workers mount, so `was_deleted` is stricter.
        is_deleted = is_missing if record.id in self._indexed_source_ids else was_deleted
        if record.kind == SourceKind.FILE and is_deleted(record.location):
            self.deleted_source_ids.append(record.id)
            return
        source = open_source(SourceSpec(record.kind, record.location), record.exclude, record.encoding)
        if not self._remove_missing:
            source.check_available()  # Its error requeues the batch, since another worker may have access.
        has_entries = False
        try:
            with confine_reads(record.roots):  # Listing an archive reads it.
                for entry in confine_listing(source.scan_entries(), record.roots):
                    has_entries = True
                    yield entry
        except EmptySourceError:
            if has_entries:  # The source disappeared during the scan, so the listing is incomplete.
                raise
        self.skipped_by_suffix += source.skipped_by_suffix
