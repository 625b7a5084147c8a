"""Verification that files still have their indexed bytes, and detection of paths that refer to one file."""

# Paths from the database may contain any bytes, and are passed to `os.stat` unchanged.
# ruff: noqa: PTH116

import hashlib
import os
from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass

from lookalike.content_reader import READ_ERRORS
from lookalike.duplicates.groups import LinkKind
from lookalike_core.enums import SourceKind
from lookalike_db.records import ImageFile, ImageRecord
from lookalike_services.image_reader import ImageReader, get_image_path

ARCHIVE_KINDS = (SourceKind.TAR, SourceKind.ZIP)


@dataclass(frozen=True)
class VerifiedFile:
    """An indexed path whose bytes were just read and matched the indexed hash."""

    record: ImageFile
    identity: Hashable
    """A key that is equal for any two paths of one file."""
    stat_result: os.stat_result | None = None
    """The `stat` of the local file or of its local archive. None for a URL or an upload."""
    resolved_path: str | None = None
    """The real path, if `path` goes through a symlink."""

    @property
    def path(self) -> str:
        return get_image_path(self.record)

    @property
    def sort_key(self) -> tuple[bool, bool, int, str]:
        """The preference among identical files, lowest first: no symlink, a plain local file, a short path."""
        is_plain_file = self.stat_result is not None and self.record.kind not in ARCHIVE_KINDS
        return self.resolved_path is not None, not is_plain_file, len(self.path), self.path

    def classify_link(self, target: "VerifiedFile") -> LinkKind:
        """Return how this path relates to `target`, which is another path of the same file."""
        if self.path == target.path:
            return "same file"
        if self.resolved_path:
            return "symlink"
        return "hard link" if self.stat_result and self.stat_result.st_nlink > 1 else "same file"


def verify_file(record: ImageFile, image_reader: ImageReader) -> VerifiedFile | None:
    """Read the file of `record`. Return None if it is missing or unreadable, or no longer has `record.hash`."""
    local_path = get_local_path(record)
    try:
        stat_result = os.stat(local_path) if local_path else None
        if hashlib.sha256(image_reader.read_image(record)).digest() != bytes(record.hash):
            return None
    except (OSError, *READ_ERRORS):
        return None
    if not local_path or not stat_result:
        return VerifiedFile(record, record.id if record.kind == SourceKind.UPLOAD else get_image_path(record))
    archive_member = get_image_path(record).removeprefix(local_path)
    resolved_path = os.path.realpath(local_path)
    # The identity omits `st_dev`, since a network share or an overlay that is mounted twice has two device numbers.
    identity = stat_result.st_ino, stat_result.st_mtime_ns, archive_member
    return VerifiedFile(
        record, identity, stat_result, None if resolved_path == local_path else resolved_path + archive_member
    )


def group_by_identity(files: Iterable[VerifiedFile]) -> list[list[VerifiedFile]]:
    """Return one list of paths for each distinct file in `files`. Both levels are ordered by `sort_key`."""
    paths = defaultdict(list)
    for file in sorted(files, key=lambda file: file.sort_key):
        paths[bytes(file.record.hash), file.identity].append(file)
    return list(paths.values())


def get_local_path(record: ImageRecord) -> str | None:
    """Return the path on disk of the file of `record`, or of its archive. Return None for a URL or an upload."""
    path = os.fsdecode(bytes(record.location)) if record.kind in ARCHIVE_KINDS else get_image_path(record)
    return path if path.startswith("/") else None


def read_signature(local_path: str) -> tuple[int, ...] | None:
    """Return values that change when `local_path` is written or replaced, or None if it is missing."""
    try:
        stat_result = os.stat(local_path)
    except OSError:
        return None
    return get_signature(stat_result)


def get_signature(stat_result: os.stat_result) -> tuple[int, ...]:
    return stat_result.st_ino, stat_result.st_size, stat_result.st_mtime_ns
