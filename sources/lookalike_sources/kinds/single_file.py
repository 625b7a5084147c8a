"""A source that consists of a single local or remote image file, with any suffix."""

from collections.abc import Iterator

from lookalike_core.entries import Entry
from lookalike_sources.base import Source
from lookalike_sources.storage import files


class SingleFileSource(Source):
    """The only key is the last path component of `location`."""

    def check_available(self) -> None:
        files.stat_source_file(self.location)

    def iterate_entries(self) -> Iterator[Entry]:
        name = self.location.rpartition(b"/")[2]
        if self.path_filter.is_excluded(name, self.location):
            self.count_skipped(name)
        else:
            yield files.stat_source_file(self.location)._replace(key=name)

    def read_entry(self, key: bytes, offset: int | None, size: int | None) -> bytes:
        return files.read_file(self.location)
