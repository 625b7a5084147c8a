"""A source that lists the local or remote images, directories and archives that a glob pattern matches."""

import re
from collections.abc import Iterator, Sequence

from lookalike_core.entries import Entry
from lookalike_core.enums import SourceKind
from lookalike_core.errors import SourceError, SourceUnavailable
from lookalike_sources import patterns
from lookalike_sources.base import EmptySourceError, Source
from lookalike_sources.file_stats import stat_files
from lookalike_sources.kinds.directory import DirectorySource
from lookalike_sources.kinds.tar import TarSource
from lookalike_sources.kinds.url_prefix import UrlPrefixSource
from lookalike_sources.kinds.zip import ZipSource
from lookalike_sources.locations import MEMBER_SEPARATOR, format_location, join_location
from lookalike_sources.path_filter import (
    UNSUPPORTED_ARCHIVE_SUFFIXES,
    UNSUPPORTED_MANIFEST_SUFFIXES,
    get_kind_by_suffix,
    has_suffix,
    is_archive,
)
from lookalike_sources.storage import files


class GlobSource(Source):
    """Each key is relative to the pattern's longest literal directory. In an archive it is `archive::member`."""

    def __init__(self, location: bytes, exclude: Sequence[str] = ()) -> None:
        super().__init__(location, exclude)
        self._exclude = exclude
        self._root, self._pattern = patterns.split_pattern(location)
        self._root_source = (UrlPrefixSource if self.is_remote else DirectorySource)(self._root)
        # A pattern such as `{00..09}.tar` enumerates its files. It needs no directory listing, which many web servers
        # do not provide, and a missing file is reported as a failure.
        self._enumerates_files = not patterns.has_wildcard(self._pattern) and _has_file_suffix(self._pattern)

    def check_available(self) -> None:
        if self._enumerates_files and self.is_remote:
            for name in patterns.expand_braces(self._pattern)[:1]:
                files.stat_file(name, join_location(self._root, name))  # Raises only if the server fails.
        else:
            self._root_source.check_available()

    def iterate_entries(self) -> Iterator[Entry]:
        has_matches = False
        for entry in self._stat_enumerated_files() if self._enumerates_files else self._scan_matching_files():
            has_matches = has_matches or not entry.error
            if is_archive(entry.key) and not entry.error:
                yield from self._iterate_archive_entries(entry)
            else:
                yield entry
        if not has_matches:
            raise EmptySourceError(
                f"Nothing matches {format_location(self.location)}. Check the pattern, or mount the drive."
            )

    def read_entry(self, key: bytes, offset: int | None, size: int | None) -> bytes:
        for separator in re.finditer(MEMBER_SEPARATOR, key):  # An ordinary file name may also contain `::`.
            archive_key, member_key = key[: separator.start()], key[separator.end() :]
            if is_archive(archive_key):
                return self._open_archive(archive_key).read_entry(member_key, offset, size)
        return self._root_source.read_entry(key, offset, size)

    def _stat_enumerated_files(self) -> Iterator[Entry]:
        keys = []
        for key in map(patterns.unescape_pattern, patterns.expand_braces(self._pattern)):
            if self.path_filter.is_excluded(key, join_location(self._root, key)):
                self.count_skipped(key)
            else:
                keys.append(key)
        return stat_files(Entry(key, join_location(self._root, key)) for key in keys)

    def _scan_matching_files(self) -> Iterator[Entry]:
        self._root_source.path_filter = patterns.PatternFilter(patterns.expand_braces(self._pattern), self._exclude)
        yield from self._root_source.scan_entries()
        self.merge_skipped(self._root_source)

    def _iterate_archive_entries(self, archive: Entry) -> Iterator[Entry]:
        """Yield the images in `archive`. If it is unreadable, yield a failed entry, so that the scan continues."""
        archive_source = self._open_archive(archive.key)
        try:
            for entry in archive_source.iterate_entries():
                yield entry._replace(key=archive.key + MEMBER_SEPARATOR + entry.key)
        except (SourceError, SourceUnavailable) as error:
            yield Entry(archive.key, archive.path, error=str(error))
        self.merge_skipped(archive_source)

    def _open_archive(self, key: bytes) -> Source:
        source_class = TarSource if get_kind_by_suffix(key) == SourceKind.TAR else ZipSource
        return source_class(join_location(self._root, key), self._exclude)


def _has_file_suffix(pattern: bytes) -> bool:
    """Return True if `pattern` ends in a recognized suffix, and therefore names files rather than directories."""
    unsupported_suffixes = UNSUPPORTED_ARCHIVE_SUFFIXES + UNSUPPORTED_MANIFEST_SUFFIXES
    return get_kind_by_suffix(pattern) is not None or has_suffix(pattern, unsupported_suffixes)
