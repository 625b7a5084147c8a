"""Confine local reads to the root directories of `lookalike serve`, even if symbolic links resolve outside them.

In every function, `roots` are real paths, and an empty `roots` disables confinement.
"""

# Paths are bytes, which pathlib does not accept.
# ruff: noqa: PTH114, PTH115, PTH120

import errno
import fcntl
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache

from lookalike_core.entries import Entry

OUTSIDE_ROOTS_MESSAGE = "a symbolic link resolves outside the server's roots"
MACOS_MAX_PATH_BYTES = 1024

_active_roots: ContextVar[Sequence[bytes]] = ContextVar("active_roots", default=())


def is_under_roots(path: bytes, roots: Iterable[bytes]) -> bool:
    """Return True if `path` is one of `roots` or a descendant of one. Symbolic links are not resolved."""
    return any((path + b"/").startswith(root.rstrip(b"/") + b"/") for root in roots)


def has_ancestor_under_roots(path: bytes, roots: Sequence[bytes]) -> bool:
    """Return True if `path` is under `roots`, or if any of its ancestors resolves to a directory under `roots`."""
    while roots and path.startswith(b"/") and path != b"/":
        parent = os.path.dirname(path)
        if is_under_roots(path, roots) or is_under_roots(os.path.realpath(parent), roots):
            return True
        path = parent
    return False


@contextmanager
def confine_reads(roots: Sequence[bytes]) -> Iterator[None]:
    """Make `check_open_file` reject files outside `roots`, in the current thread only."""
    token = _active_roots.set(roots)
    try:
        yield
    finally:
        _active_roots.reset(token)


def check_open_file(descriptor: int) -> None:
    """Raise PermissionError if the open file `descriptor` is outside the roots that `confine_reads` set.

    Checking the descriptor avoids a race: a path could be redirected between the check and the open.
    """
    if not (roots := _active_roots.get()):
        return
    if sys.platform == "darwin":
        real_path = fcntl.fcntl(descriptor, fcntl.F_GETPATH, bytes(MACOS_MAX_PATH_BYTES)).rstrip(b"\0")
    else:
        real_path = os.readlink(b"/proc/self/fd/%d" % descriptor)
    if not is_under_roots(real_path, roots):
        raise PermissionError(errno.EACCES, OUTSIDE_ROOTS_MESSAGE)


def confine_listing(entries: Iterable[Entry], roots: Sequence[bytes]) -> Iterator[Entry]:
    """Yield `entries`, with an error for each symbolic link whose target is outside `roots`.

    Entries whose directory is outside `roots` are omitted, because a failure would disclose their names.
    """

    @lru_cache(maxsize=1024)
    def is_allowed_directory(directory: bytes) -> bool:
        return is_under_roots(os.path.realpath(directory), roots)

    for entry in entries:
        if not roots or not entry.path.startswith(b"/"):
            yield entry
        elif is_allowed_directory(os.path.dirname(entry.path)) or entry.path in roots:
            is_outside = os.path.islink(entry.path) and not is_under_roots(os.path.realpath(entry.path), roots)
            yield Entry(entry.key, entry.path, error=OUTSIDE_ROOTS_MESSAGE) if is_outside else entry
