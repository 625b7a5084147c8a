"""A source for a zip archive, whose members are located through its central directory."""

import calendar
import threading
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache, partial

from lookalike_core.entries import Entry
from lookalike_core.errors import UnreadableImage
from lookalike_core.limits import MAX_BYTES, TOO_MANY_BYTES
from lookalike_sources.kinds.archive import (
    ARCHIVE_CHANGED_MESSAGE,
    ArchiveMember,
    ArchiveSource,
    get_sample_name,
    make_member_key,
)
from lookalike_sources.storage import files

ENCRYPTED_FLAG = 0x1
UTF8_FLAG = 0x800
WINDOWS_CREATE_SYSTEM = 0
# zipfile decompresses the other methods without an output limit, so a zip bomb would exhaust memory.
SUPPORTED_COMPRESSION_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)


class ZipSource(ArchiveSource):
    def iterate_members(self, archive: Entry) -> Iterator[ArchiveMember]:
        reader = _ZipReader(archive)
        for key in sorted(reader.headers_by_key, key=lambda key: (get_sample_name(key), key)):
            header = reader.headers_by_key[key]
            modified = None
            with suppress(ValueError):  # The month may be 0. Zip stores no time zone, so UTC is assumed.
                modified = float(calendar.timegm(header.date_time))
            entry = Entry(key, b"", header.file_size, f"{header.CRC:08x}", modified)
            yield ArchiveMember(entry, partial(reader.read_member, key))

    def read_entry(self, key: bytes, offset: int | None, size: int | None) -> bytes:
        try:
            reader = _get_zip_reader(files.stat_source_file(self.location))
        except (zipfile.BadZipFile, NotImplementedError, ValueError, OSError) as error:
            raise UnreadableImage(ARCHIVE_CHANGED_MESSAGE) from error
        return reader.read_member(key)


class _ZipReader:
    """Parses the central directory of `archive` once, and reads members from any thread."""

    def __init__(self, archive: Entry) -> None:
        self._zip_file = zipfile.ZipFile(files.open_range_reader(archive))
        self._lock = threading.Lock()
        self.headers_by_key = {
            _get_member_key(header): header for header in self._zip_file.infolist() if not header.filename.endswith("/")
        }

    def read_member(self, key: bytes) -> bytes:
        header = self.headers_by_key.get(key)
        if header is None:
            raise UnreadableImage(ARCHIVE_CHANGED_MESSAGE)
        if header.file_size > MAX_BYTES:
            raise UnreadableImage(TOO_MANY_BYTES)
        if header.flag_bits & ENCRYPTED_FLAG:
            raise UnreadableImage("encrypted in the archive")
        if header.compress_type not in SUPPORTED_COMPRESSION_METHODS:
            raise UnreadableImage("compressed by a method other than deflate")
        try:
            with self._lock, self._zip_file.open(header) as member:
                # The limit bounds memory if a zip bomb understates its size. Its CRC check then fails.
                return member.read(header.file_size + 1)
        except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, ValueError, OSError) as error:
            raise UnreadableImage("damaged in the archive") from error


@lru_cache(maxsize=4)
def _get_zip_reader(archive: Entry) -> _ZipReader:
    """Cache the reader across batches. `archive` has the size and version tag, so a modified file is a cache miss."""
    return _ZipReader(archive)


def _get_member_key(header: zipfile.ZipInfo) -> bytes:
    """Return the key from the raw bytes of the name in `header`.

    macOS writes UTF-8 names without setting UTF8_FLAG, and zipfile then decodes them as code page 437.
    """
    name = header.orig_filename.encode("utf-8" if header.flag_bits & UTF8_FLAG else "cp437")
    return make_member_key(name.replace(b"\\", b"/") if header.create_system == WINDOWS_CREATE_SYSTEM else name)
