"""Advisory file locks (`flock`). The kernel releases a lock when its owner exits, even by SIGKILL."""

import fcntl
import os
from pathlib import Path

SHARED, EXCLUSIVE = fcntl.LOCK_SH, fcntl.LOCK_EX


def acquire_lock(path: Path, mode: int) -> int:
    """Block until `path` is locked in `mode`, and return a file descriptor. Closing it releases the lock."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.flock(descriptor, mode)
    except BaseException:
        os.close(descriptor)
        raise
    return descriptor


def try_acquire_lock(path: Path, mode: int) -> int | None:
    """Lock `path` in `mode` and return the file descriptor, or return None if a conflicting lock exists."""
    try:
        return acquire_lock(path, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return None


def is_lock_available(path: Path, mode: int) -> bool:
    descriptor = try_acquire_lock(path, mode)
    if descriptor is not None:
        os.close(descriptor)
    return descriptor is not None
