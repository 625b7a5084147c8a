"""A source for a plain or gzipped tar archive, whose members are read by byte offset."""

import gzip
import tarfile
import zlib
from collections.abc import Iterator
from functools import lru_cache, partial
from typing import IO, cast

from lookalike_core.entries import Entry
from lookalike_core.errors import SourceError, UnreadableImage
from lookalike_core.limits import MAX_BYTES, TOO_MANY_BYTES
from lookalike_sources.kinds.archive import ARCHIVE_CHANGED_MESSAGE, ArchiveMember, ArchiveSource, make_member_key
from lookalike_sources.locations import format_location
from lookalike_sources.storage import files
from lookalike_sources.storage.gzip_index import GzipIndex

GZIP_SIGNATURE = b"\x1f\x8b"
MAX_GZIP_BYTES = 4_000_000_000  # To read the last member, each worker must first decompress the whole archive.
MAX_MTIME = 2**33  # The year 2242. A later modification time is treated as corrupt.


class TarSource(ArchiveSource):
    def iterate_members(self, archive: Entry) -> Iterator[ArchiveMember]:
        file: IO[bytes] = files.open_range_reader(archive)
        if _is_gzipped(archive):
            if (archive.size or 0) > MAX_GZIP_BYTES:
                raise SourceError(
                    f"{format_location(archive.path)} is over the limit of {MAX_GZIP_BYTES:,} bytes for a gzipped tar, "
                    "which every worker must decompress from its start. Run gunzip on it: a plain tar has no limit."
                )
            file = cast(IO[bytes], gzip.GzipFile(fileobj=file))
        with tarfile.open(fileobj=file, mode="r:", encoding="utf-8") as tar:
            while header := tar.next():
                # TarFile caches every header. The public way to disable that, `stream=True`, requires Python 3.13.
                tar.members.clear()  # type: ignore[attr-defined]
                if header.isreg() and not header.issparse():
                    yield ArchiveMember(_make_member_entry(header, archive), partial(file.read, header.size))
                elif not header.isdir():
                    self.count_skipped(header.name.encode(errors="surrogateescape"))
            # tarfile treats a missing or corrupt header as the end of the archive, so verify the end marker.
            file.seek(tar.offset)
            if file.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
                raise tarfile.ReadError("no end marker")

    def read_entry(self, key: bytes, offset: int | None, size: int | None) -> bytes:
        """Read `size` bytes at `offset`, and check the preceding header to detect a replaced archive."""
        if offset is None or size is None:
            raise UnreadableImage(ARCHIVE_CHANGED_MESSAGE)
        if size > MAX_BYTES:
            raise UnreadableImage(TOO_MANY_BYTES)
        archive = files.stat_source_file(self.location)
        read_range = _get_gzip_index(archive).read_range if _is_gzipped(archive) else partial(files.read_range, archive)
        try:
            data = read_range(offset - tarfile.BLOCKSIZE, tarfile.BLOCKSIZE + size)
            header = tarfile.TarInfo.frombuf(data[: tarfile.BLOCKSIZE], "utf-8", "surrogateescape")
        except (tarfile.HeaderError, zlib.error) as error:
            raise UnreadableImage(ARCHIVE_CHANGED_MESSAGE) from error
        if header.size != size or len(data) < tarfile.BLOCKSIZE + size:
            raise UnreadableImage(ARCHIVE_CHANGED_MESSAGE)
        return data[tarfile.BLOCKSIZE :]


def _make_member_entry(header: tarfile.TarInfo, archive: Entry) -> Entry:
    """Return the entry for the member `header`, with a version tag that changes whenever `archive` changes.

    Tar has no content checksums, and shards often give every member the same modification time.
    """
    key = make_member_key(header.name.encode(errors="surrogateescape"))
    modified = float(header.mtime) if 0 <= header.mtime < MAX_MTIME else None
    return Entry(key, b"", header.size, f"{archive.version_tag}:{header.offset_data}", modified, header.offset_data)


@lru_cache(maxsize=1024)
def _is_gzipped(archive: Entry) -> bool:
    """Check the signature of `archive`, not its suffix: a browser may decompress a download and keep its name."""
    return files.read_range(archive, 0, len(GZIP_SIGNATURE)) == GZIP_SIGNATURE


@lru_cache(maxsize=4)
def _get_gzip_index(archive: Entry) -> GzipIndex:
    """Cache the index across batches. `archive` has the size and version tag, so a modified file is a cache miss."""
    return GzipIndex(files.open_range_reader(archive), archive.size or 0)
