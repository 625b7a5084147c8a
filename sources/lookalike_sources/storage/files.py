"""Stat and read a file by its location, dispatching to the local, HTTP or S3 backend."""

import io
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import BinaryIO

from lookalike_core.entries import Entry
from lookalike_core.errors import SourceUnavailable
from lookalike_sources.locations import format_location, get_scheme, is_url
from lookalike_sources.storage import local
from lookalike_sources.storage.range_reader import RangeReader
from lookalike_sources.storage.remote import RemoteStorage

REMOTE_BUFFER_BYTES = 1 << 20  # Transferring this much takes about as long as the latency of one more request.


def get_storage(url: bytes) -> RemoteStorage:
    """Return this process's client for the protocol of `url`."""
    return create_storage(get_scheme(url) == "s3", os.getpid())


@cache
def create_storage(is_s3: bool, process_id: int) -> RemoteStorage:
    """Create one client, with its connection pool, for each protocol and `process_id`.

    A forked process cannot use its parent's connections. The backends are slow to import, so they are imported lazily.
    """
    if is_s3:
        from lookalike_sources.storage.s3 import S3Storage

        return S3Storage()
    from lookalike_sources.storage.http import HttpStorage

    return HttpStorage()


def stat_file(key: bytes, path: bytes) -> Entry:
    """Return the entry for `path` under `key`, with an error if it is missing. Raise ServerError if a server fails."""
    return get_storage(path).stat_file(key, path) if is_url(path) else local.stat_file(key, path)


def stat_source_file(path: bytes) -> Entry:
    """Return the entry for `path`, which is itself a source, such as an archive. Raise SourceUnavailable on error."""
    entry = stat_file(b"", path)
    if entry.error:
        advice = "Check the URL and the credentials." if is_url(path) else local.ACCESS_ADVICE
        raise SourceUnavailable(f"Can't read {format_location(path)}: {entry.error}. {advice}")
    return entry


def read_file(path: bytes) -> bytes:
    """Return the content of `path`. Raise UnreadableImage for a per-file error, and SourceUnavailable otherwise."""
    return get_storage(path).read_file(path) if is_url(path) else local.read_file(path)


def read_range(file: Entry, start: int, size: int) -> bytes:
    """Return `size` bytes of `file` from offset `start`, or fewer at its end.

    `file` is an archive, so an error applies to the whole source and never raises UnreadableImage.
    """
    size = min(size, (file.size or 0) - start)
    if size <= 0:
        return b""
    if is_url(file.path):
        return get_storage(file.path).read_range(file.path, start, size)
    return local.read_range(file.path, start, size)


def open_range_reader(file: Entry) -> BinaryIO:
    """Return a buffered, seekable reader for `file`. It holds no descriptor, so it can be cached and never closed."""
    buffer_size = REMOTE_BUFFER_BYTES if is_url(file.path) else io.DEFAULT_BUFFER_SIZE
    return io.BufferedReader(RangeReader(partial(read_range, file), file.size or 0), buffer_size)


@contextmanager
def open_local_copy(path: bytes) -> Iterator[BinaryIO]:
    """Open `path`. A URL is first downloaded to a temporary file, so its server need not support range requests."""
    try:
        if is_url(path):
            with tempfile.TemporaryDirectory(prefix="lookalike-") as temporary_directory:
                copy_path = f"{temporary_directory}/copy"
                get_storage(path).download_file(path, copy_path)
                with local.open_file(os.fsencode(copy_path)) as file:
                    yield file
        else:
            with local.open_file(path) as file:
                yield file
    except OSError as error:
        raise local.make_unavailable_error(path, error) from error
