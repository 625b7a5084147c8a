"""A source that lists the objects under an S3 prefix, or the files under a web server's index page."""

from collections.abc import Iterator
from functools import partial
from urllib.parse import unquote_to_bytes

from lookalike_core.entries import Entry
from lookalike_sources.base import EmptySourceError, Source
from lookalike_sources.file_stats import stat_files
from lookalike_sources.locations import format_location, is_http, join_location
from lookalike_sources.storage import files


class UrlPrefixSource(Source):
    """Each key is the part of a URL that follows the prefix. For HTTP it is percent-encoded, and may have a query."""

    def check_available(self) -> None:
        if not files.get_storage(self.location).has_children(self.location):
            raise EmptySourceError(f"Nothing is listed under {format_location(self.location)}. Check the URL.")

    def iterate_entries(self) -> Iterator[Entry]:
        storage = files.get_storage(self.location)
        entries = storage.walk_prefix(self.location, partial(self._apply_filter, is_directory=True))
        return stat_files(
            entry for entry in entries if entry.error or self._apply_filter(entry.key, is_directory=False)
        )

    def read_entry(self, key: bytes, offset: int | None, size: int | None) -> bytes:
        return files.read_file(join_location(self.location, key))

    def _apply_filter(self, key: bytes, is_directory: bool) -> bool:
        """Return True if `path_filter` accepts `key`. Count a rejected key as skipped if it is in scope."""
        name = unquote_to_bytes(key.partition(b"?")[0]) if is_http(self.location) else key
        if not self.path_filter.is_in_scope(name):
            return False
        is_candidate = is_directory or self.path_filter.is_candidate(name)
        if is_candidate and not self.path_filter.is_ignored(name, join_location(self.location, name)):
            return True
        self.count_skipped(name, is_directory)
        return False
