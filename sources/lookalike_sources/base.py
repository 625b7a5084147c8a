"""The interface that every kind of source implements."""

import hashlib
import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from lookalike_core.entries import MAX_PATH_BYTES, Entry
from lookalike_core.enums import SourceKind
from lookalike_core.errors import SourceUnavailable
from lookalike_sources.locations import is_url
from lookalike_sources.path_filter import PathFilter

SUFFIX_PATTERN = re.compile(rb"(?<=[^/])\.[a-z0-9]{1,12}\Z")
MAX_SUFFIX_COUNT = 100  # Bounds `skipped_by_suffix` when file names end in serial numbers, as in `data.0001`.


class SourceSpec(NamedTuple):
    """The identity of a source, as it is stored in the database."""

    kind: SourceKind
    location: bytes
    """An absolute path or glob pattern, or a URL without credentials."""


class EmptySourceError(SourceUnavailable):
    """The source contains no files. An unmounted drive leaves an empty mount point, so this may not be a deletion."""


class Source(ABC):
    """The image files at `location`, except those that match a glob in `exclude`.

    A scan yields an `Entry` for each file. The entry's `key` identifies the file within the source, and `read_entry`
    accepts it in any process.
    """

    def __init__(self, location: bytes, exclude: Sequence[str] = ()) -> None:
        self.location = location
        self.is_remote = is_url(location)
        """True if reads may block on the network, in which case callers should read in several threads."""
        self.path_filter = PathFilter(exclude)
        self.skipped_count = 0
        """The number of files that the last scan skipped. A skipped directory counts as one file."""
        self.skipped_by_suffix: Counter[str] = Counter()

    @abstractmethod
    def check_available(self) -> None:
        """Raise SourceUnavailable if this machine cannot access the source."""

    @abstractmethod
    def iterate_entries(self) -> Iterator[Entry]:
        """Yield the entries for `scan_entries`, and call `count_skipped` for each file that is omitted."""

    @abstractmethod
    def read_entry(self, key: bytes, offset: int | None, size: int | None) -> bytes:
        """Return the content of the entry that a scan listed with `key`, `offset` and `size`. This is thread-safe.

        Raise UnreadableImage if the error is specific to that file, and SourceUnavailable otherwise.
        """

    def scan_entries(self) -> Iterator[Entry]:
        """Yield an entry for each image in a deterministic order, without reading its content.

        The listing is complete only if the iterator is exhausted without an exception.
        """
        self.skipped_count = 0
        self.skipped_by_suffix.clear()
        self.check_available()
        for entry in self.iterate_entries():
            yield entry if max(len(entry.path), len(entry.key)) <= MAX_PATH_BYTES else _make_long_path_entry(entry)
        self.check_available()  # The files of a drive that was unmounted during the scan would appear to be deleted.

    def count_skipped(self, name: bytes, is_directory: bool = False) -> None:
        """Count the skipped file `name` under its lowercase suffix, or under `directory`, `no suffix` or `other`."""
        match = SUFFIX_PATTERN.search(name.lower())
        suffix = "directory" if is_directory else match[0].decode() if match else "no suffix"
        is_within_limit = suffix in self.skipped_by_suffix or len(self.skipped_by_suffix) < MAX_SUFFIX_COUNT
        self.skipped_by_suffix[suffix if is_within_limit else "other"] += 1
        self.skipped_count += 1

    def merge_skipped(self, nested_source: "Source") -> None:
        """Add the skipped-file counts of `nested_source`, such as an archive that a glob matched."""
        self.skipped_count += nested_source.skipped_count
        self.skipped_by_suffix += nested_source.skipped_by_suffix


def _make_long_path_entry(entry: Entry) -> Entry:
    """Return a failed entry in place of `entry`, whose key or path is too long for a PostgreSQL index."""
    error = f"the path is over the limit of {MAX_PATH_BYTES:,} bytes"
    return Entry(_truncate_path(entry.key), _truncate_path(entry.path), error=error)


def _truncate_path(path: bytes) -> bytes:
    """Shorten `path` to at most MAX_PATH_BYTES. A hash suffix keeps distinct paths distinct."""
    if len(path) <= MAX_PATH_BYTES:
        return path
    return path[: MAX_PATH_BYTES // 2] + b"..." + hashlib.sha256(path).hexdigest().encode()
