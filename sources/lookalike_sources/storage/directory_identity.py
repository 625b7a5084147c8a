"""Identify local directories in a way that is stable across remounts, reboots and machines.

When indexed files are missing, a scan compares the recorded and current identities of their directories to distinguish
deleted files from an unmounted drive. `st_dev` is not stable, so it is used only to find mount points.
"""

# Paths are bytes, which pathlib does not accept.
# ruff: noqa: PTH116, PTH120

import ctypes
import hashlib
import json
import os
import re
import struct
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from lookalike_core.entries import DirectoryRecord
from lookalike_sources.locations import MEMBER_SEPARATOR
from lookalike_sources.path_filter import is_archive

DIRECTORY_CACHE_SIZE = 16_384
NANOSECONDS_PER_SECOND = 10**9

# From statx(2), which is called directly because `os.stat` has no birth time on Linux.
AT_FDCWD, STATX_BTIME, STATX_ATTR_MOUNT_ROOT = -100, 0x800, 0x2000
STATX_FIELDS = struct.Struct("=I4xQ64xqI164x")  # stx_mask, stx_attributes, and stx_btime's seconds and nanoseconds.
_statx = getattr(ctypes.CDLL(None), "statx", None)


class DirectoryIdentity(NamedTuple):
    """The attributes that identify a directory. A field is 0 if the filesystem does not provide it."""

    inode: int
    birth_time: int
    """In nanoseconds. It distinguishes a new directory from a deleted directory that had the same inode."""
    filesystem_id: int

    def matches(self, other: "DirectoryIdentity", is_mount_point: bool) -> bool:
        """Return True if `other` is certainly the same directory. False means different or undetermined."""
        if not self.inode or (self.inode, self.birth_time) != (other.inode, other.birth_time):
            return False
        if self.birth_time % NANOSECONDS_PER_SECOND:  # A birth time with subsecond precision is unique in practice.
            return True
        # All filesystems of one type have the same root inode, so a mount point also needs a filesystem id.
        return self.filesystem_id == other.filesystem_id and bool(self.filesystem_id or not is_mount_point)

    def contradicts(self, other: "DirectoryIdentity") -> bool:
        """Return True if `other` is certainly a different directory. FAT renumbers inodes, so they are not compared."""
        pairs = (self.birth_time, other.birth_time), (self.filesystem_id, other.filesystem_id)
        return any(first and second and first != second for first, second in pairs)


DirectoryLineage = tuple[DirectoryIdentity, ...]
"""The identities of a directory and of its ancestors, innermost first, up to and including its mount point."""


class DirectoryIdentityReader:
    """Provides `read_lineage` and `read_record`, which cache their results. Create a new instance for each scan."""

    def __init__(self) -> None:
        self.read_lineage = lru_cache(DIRECTORY_CACHE_SIZE)(self._read_lineage)
        self.read_record = lru_cache(DIRECTORY_CACHE_SIZE)(self._read_record)
        self._stat_directory = lru_cache(DIRECTORY_CACHE_SIZE)(_stat_directory)

    def _read_lineage(self, directory: bytes) -> DirectoryLineage:
        """Return the lineage of `directory`. Raise OSError if it is inaccessible."""
        ancestor_stats: list[_DirectoryStat] = []
        for path in iterate_ancestors(directory):
            directory_stat = self._stat_directory(path)
            if ancestor_stats and directory_stat.device != ancestor_stats[-1].device:
                break
            ancestor_stats.append(directory_stat)
            mount_point = path
            if directory_stat.is_mount_root:
                break
        filesystem_id = os.statvfs(mount_point).f_fsid
        # XFS, FAT and macOS report the device number as the filesystem id, and device numbers are not stable.
        if filesystem_id & 0xFFFFFFFF == ancestor_stats[0].device:
            filesystem_id = 0
        return tuple(DirectoryIdentity(stat.inode, stat.birth_time, filesystem_id) for stat in ancestor_stats)

    def _read_record(self, directory: bytes) -> DirectoryRecord | None:
        """Return the lineage of `directory` as JSON with its 64-bit hash, or None if `directory` is inaccessible."""
        try:
            lineage = json.dumps(self.read_lineage(directory))
        except OSError:
            return None
        return DirectoryRecord(int.from_bytes(hashlib.sha256(lineage.encode()).digest()[:8], signed=True), lineage)


def get_parent_directory(path: bytes) -> bytes:
    """Return the directory that contains the local file `path`. For an archive member, use the archive's path."""
    if path.find(MEMBER_SEPARATOR) >= 0:
        prefixes = (path[: separator.start()] for separator in re.finditer(MEMBER_SEPARATOR, path))
        path = next(filter(is_archive, prefixes), path)
    return path.rpartition(b"/")[0] or b"/"


def iterate_ancestors(directory: bytes) -> Iterator[bytes]:
    """Yield `directory`, and then each of its ancestors up to the root."""
    yield directory
    while directory != (directory := os.path.dirname(directory)):
        yield directory


class _DirectoryStat(NamedTuple):
    device: int
    inode: int
    birth_time: int
    is_mount_root: bool
    """Also True for a bind mount, which has the same `device` as its parent."""


def _stat_directory(path: bytes) -> _DirectoryStat:
    file_stat = os.stat(path)
    birth_time, is_mount_root = int(getattr(file_stat, "st_birthtime", 0) * NANOSECONDS_PER_SECOND), False
    buffer = ctypes.create_string_buffer(STATX_FIELDS.size)
    if _statx and _statx(AT_FDCWD, path, 0, STATX_BTIME, buffer) == 0:
        mask, attributes, seconds, nanoseconds = STATX_FIELDS.unpack(buffer)
        birth_time = seconds * NANOSECONDS_PER_SECOND + nanoseconds if mask & STATX_BTIME else 0
        is_mount_root = bool(attributes & STATX_ATTR_MOUNT_ROOT)
    return _DirectoryStat(file_stat.st_dev, file_stat.st_ino, max(birth_time, 0), is_mount_root)
