"""The records that a scan of a source yields for each file."""

from collections.abc import Mapping
from typing import Any, NamedTuple

MAX_PATH_BYTES = 2_000  # A PostgreSQL B-tree entry holds about 2,700 bytes.


class Entry(NamedTuple):
    """One file of a source, or a part of the source that could not be listed."""

    key: bytes
    """Identifies the file within its source, and stays the same when the source moves."""
    path: bytes
    """Identifies the file to users and across sources: an absolute path, a URL, or `archive::member`."""
    size: int | None = None
    version_tag: str | None = None
    """Changes when the file does: its modification time in nanoseconds, an ETag or a checksum."""
    modified: float | None = None
    """The modification time, in seconds since the epoch."""
    offset: int | None = None
    """The byte offset of the file in an archive that has no index."""
    metadata: Mapping[str, Any] | None = None
    """The user's metadata columns, as JSON values."""
    error: str | None = None
    """The reason that this file or directory cannot be read. Indexed images at or under `path` are retained."""
    deleted: bool = False
    """A table lists the file, but it does not exist. Its image is retained only if its drive may be unmounted."""


class DirectoryRecord(NamedTuple):
    """The local directory in which a scan saw a file."""

    id: int
    """A 64-bit hash of `lineage`."""
    lineage: str
    """JSON: the identities of the directory and of its ancestors, up to the mount point."""
