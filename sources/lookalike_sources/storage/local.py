"""Stat and read local files.

An error that is specific to one file raises UnreadableImage, which fails that image. An error that may affect the whole
drive raises SourceUnavailable, which makes the job wait and retains the indexed images.
"""

# Paths are bytes, which pathlib does not accept.
# ruff: noqa: PTH116, PTH120

import errno
import os
import stat
from typing import BinaryIO

from lookalike_core.entries import Entry
from lookalike_core.errors import SourceUnavailable, UnreadableImage
from lookalike_core.limits import MAX_BYTES, TOO_MANY_BYTES
from lookalike_sources.base import EmptySourceError
from lookalike_sources.locations import format_location
from lookalike_sources.storage.confinement import check_open_file

ACCESS_ADVICE = "Check the path and its permissions, or mount the drive."
REMOVAL_ADVICE = "If the files were deleted, run `index` with --remove-missing."
MISSING_ERRNOS = (errno.ENOENT, errno.ENOTDIR)
PER_FILE_ERRNOS = (errno.EACCES, errno.EPERM, errno.EISDIR, errno.ELOOP, errno.ENAMETOOLONG, errno.ENXIO, errno.EIO)


def describe_os_error(error: OSError) -> str:
    """Return `error` as a lowercase phrase for `Entry.error`."""
    return "no such file" if error.errno in MISSING_ERRNOS else _get_error_text(error)


def make_unavailable_error(path: bytes, error: OSError) -> SourceUnavailable:
    return SourceUnavailable(f"Can't read {format_location(path)}: {_get_error_text(error)}. {ACCESS_ADVICE}")


def make_file_entry(key: bytes, path: bytes, file_stat: os.stat_result) -> Entry:
    """Return an entry whose version tag is the modification time in `file_stat`, in nanoseconds."""
    return Entry(key, path, file_stat.st_size, str(file_stat.st_mtime_ns), file_stat.st_mtime)


def stat_file(key: bytes, path: bytes) -> Entry:
    """Return the entry for `path` under `key`, with an error if `path` is inaccessible or not a regular file."""
    try:
        file_stat = os.stat(path)
    except OSError as error:
        return Entry(key, path, error=describe_os_error(error))
    if not stat.S_ISREG(file_stat.st_mode):
        return Entry(key, path, error="not a file")
    return make_file_entry(key, path, file_stat)


def check_directory(path: bytes) -> None:
    """Raise SourceUnavailable if `path` cannot be listed, and EmptySourceError if it has only hidden children."""
    try:
        with os.scandir(path) as children:
            if any(not child.name.startswith(b".") for child in children):
                return
    except OSError as error:
        raise make_unavailable_error(path, error) from error
    raise EmptySourceError(f"The directory {format_location(path)} is empty. If it is on a drive, mount the drive.")


def is_missing(path: bytes) -> bool:
    """Return True if `path` is local and does not exist. A dangling link or an I/O error returns False."""
    try:
        os.lstat(path)
    except OSError as error:
        return path.startswith(b"/") and error.errno in MISSING_ERRNOS
    return False


def was_deleted(path: bytes) -> bool:
    """Return True if `path` is missing from a nonempty directory, which indicates that its drive is mounted.

    This heuristic is for files that were never indexed. For the others, `RemovalGuard` compares directory identities.
    """
    try:
        check_directory(os.path.dirname(path))
    except (SourceUnavailable, ValueError):  # ValueError means that `path` contains a NUL byte.
        return False
    return not os.path.lexists(path)


def open_file(path: bytes) -> BinaryIO:
    """Open `path` for reading. Raise OSError if it is not a regular file, or is outside the confinement roots."""
    # Without O_NONBLOCK, opening a FIFO would block until a writer connects.
    file = open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK))  # noqa: SIM115
    try:
        check_open_file(file.fileno())
        if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
            raise OSError(errno.ENXIO, "Not a file")
    except OSError:
        file.close()
        raise
    return file


def read_file(path: bytes) -> bytes:
    """Return the content of the image file `path`, which must not exceed MAX_BYTES."""
    try:
        with open_file(path) as file:
            if os.fstat(file.fileno()).st_size > MAX_BYTES:
                raise UnreadableImage(TOO_MANY_BYTES)
            return file.read()
    except OSError as error:
        if error.errno not in MISSING_ERRNOS + PER_FILE_ERRNOS:
            raise make_unavailable_error(path, error) from error
        check_directory(os.path.dirname(os.path.realpath(path)))  # An unmounted drive also causes ENOENT.
        raise UnreadableImage(describe_os_error(error)) from error


def read_range(path: bytes, start: int, size: int) -> bytes:
    """Return up to `size` bytes of `path` from offset `start`. Any error raises SourceUnavailable."""
    try:
        with open_file(path) as file:
            file.seek(start)
            return file.read(size)
    except OSError as error:
        raise make_unavailable_error(path, error) from error


def _get_error_text(error: OSError) -> str:
    return (error.strerror or str(error)).lower()
