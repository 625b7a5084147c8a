"""Distinguishes deleted files from files on an unmounted drive, so that a scan removes only the former.

Each scan records a lineage with each local file: the identities of its directory and of that directory's ancestors,
up to the mount point. A missing file counts as deleted if its directory, or its nearest existing ancestor, still has
the recorded identity. A directory with another identity counts as unmounted if it is a mount point with another
filesystem, or if most of its images are missing.
"""

# Paths are bytes, which pathlib does not accept.
# ruff: noqa: PTH110

import os
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cached_property
from typing import Any, Literal

import psutil
from sqlalchemy import Connection

from lookalike_core.enums import SourceKind
from lookalike_core.paths import encode_path, escape_invalid_utf8
from lookalike_db.catalog import scan_diff
from lookalike_db.records import SourceRecord
from lookalike_services.image_reader import get_image_path
from lookalike_sources.path_filter import PathFilter
from lookalike_sources.storage.directory_identity import (
    DirectoryIdentity,
    DirectoryIdentityReader,
    DirectoryLineage,
    get_parent_directory,
    iterate_ancestors,
)
from lookalike_sources.storage.local import REMOVAL_ADVICE, is_missing

MAX_NAMED_DIRECTORIES = 5  # Further directories are summarized in a single job note.

Mounts = set[tuple[str, str]]
Scope = DirectoryIdentity | Literal["direct", "recursive"]


def read_mounts() -> Mounts:
    """Return the (mount point, device) of each mounted filesystem."""
    return {(mount.mountpoint, mount.device) for mount in psutil.disk_partitions(all=True)}


class RemovalGuard:
    """Selects the images to keep although they are missing from the listing of `source`.

    The listing must already be loaded in `db`. `earlier_mounts` is the result of `read_mounts` before the listing.
    """

    def __init__(self, db: Connection, source: SourceRecord, earlier_mounts: Mounts) -> None:
        self._db, self._source = db, source
        self._earlier_mounts = earlier_mounts
        self._identity_reader = DirectoryIdentityReader()
        self._path_filter = PathFilter(source.exclude)
        self._kept_counts: Counter[bytes] = Counter()

    def select_kept_images(self) -> list[int]:
        """Return the ids of the missing images for whose deletion there is no evidence."""
        missing_ids: dict[bytes, list[int]] = defaultdict(list)  # Both dicts are keyed by unmounted directory.
        moved_ids: dict[bytes, list[int]] = defaultdict(list)
        groups = self._group_missing_images()
        # A drive may have been mounted since the listing, so the mounts are read after the directories.
        changed_mount_points = {os.fsencode(path) for path, _ in self._earlier_mounts ^ read_mounts()}
        for (directory, unmounted_path, is_moved), image_ids in groups.items():
            if changed_mount_points and not unmounted_path:
                ancestors = iterate_ancestors(os.path.realpath(directory))
                unmounted_path = next((path for path in ancestors if path in changed_mount_points), None)
            if unmounted_path:
                (moved_ids if is_moved else missing_ids)[unmounted_path] += image_ids
        for unmounted_path, image_ids in missing_ids.items():
            # If most files reappear under new paths, the drive has a new mount point, and the images keep their ids.
            # Otherwise the new files are copies, which get new ids.
            if len(moved_ids[unmounted_path]) <= len(image_ids):
                image_ids += moved_ids[unmounted_path]
            self._kept_counts[unmounted_path] = len(image_ids)
        return [image_id for image_ids in missing_ids.values() for image_id in image_ids]

    def format_notes(self) -> list[str]:
        """Return the job notes about the images that `select_kept_images` kept, one per outermost directory."""
        counts: Counter[bytes] = Counter()
        for directory, count in self._kept_counts.items():
            outermost = [path for path in iterate_ancestors(directory) if path in self._kept_counts][-1]
            counts[outermost] += count
        named_counts = [(escape_invalid_utf8(path), count) for path, count in counts.most_common(MAX_NAMED_DIRECTORIES)]
        if remainder := counts.total() - sum(count for _, count in named_counts):
            named_counts.append(("other directories", remainder))
        return [
            f"{count:,} {'image is' if count == 1 else 'images are'} missing from {name}, whose drive may not be "
            f"mounted. Nothing was removed there. {REMOVAL_ADVICE}"
            for name, count in named_counts
        ]

    def _group_missing_images(self) -> dict[tuple[bytes, bytes | None, bool], list[int]]:
        """Return the ids of missing local files by (directory, its unmounted ancestor or None, whether moved)."""
        groups = defaultdict(list)
        unmounted_by_directory: dict[tuple[bytes, int | None], bytes | None] = {}
        for image in scan_diff.stream_missing_images(self._db):
            path = os.fsencode(get_image_path(image))
            if not path.startswith(b"/") or self._path_filter.is_excluded(image.key, path):
                continue
            directory = get_parent_directory(path)
            if (key := (directory, image.directory_id)) not in unmounted_by_directory:
                unmounted_by_directory[key] = self._find_unmounted_ancestor(directory, _parse_lineage(image.lineage))
            # A file that exists but is not listed was deleted from its manifest.
            is_dropped_row = (
                unmounted_by_directory[key] and self._source.kind == SourceKind.TABLE and os.path.exists(path)
            )
            groups[directory, None if is_dropped_row else unmounted_by_directory[key], image.is_moved].append(image.id)
        return groups

    def _find_unmounted_ancestor(self, directory: bytes, lineage: DirectoryLineage) -> bytes | None:
        """Return the ancestor of `directory` whose drive may be unmounted, or None if its missing files were deleted.

        `lineage` is the lineage that was recorded with those files. It is empty if no scan has recorded it yet.
        """
        if not lineage:
            return self._find_unmounted_ancestor_without_lineage(directory)
        unmounted_path = None
        for depth, (path, recorded) in enumerate(zip(iterate_ancestors(directory), lineage, strict=False), 1):
            is_mount_point = depth == len(lineage)
            try:
                current = self._identity_reader.read_lineage(path)[0]
            except OSError:
                if is_mount_point or not is_missing(path):  # A dangling link, or an I/O error.
                    return path
                continue
            if recorded.matches(current, is_mount_point):
                return unmounted_path
            if (is_mount_point and recorded.contradicts(current)) or self._has_lost_majority(path, recorded):
                unmounted_path = path
        return unmounted_path

    def _find_unmounted_ancestor_without_lineage(self, directory: bytes) -> bytes | None:
        """Return the outermost missing ancestor of `directory`, or `directory` if most of its images are missing."""
        if missing_paths := [path for path in iterate_ancestors(directory) if not os.path.exists(path)]:
            return missing_paths[-1]
        has_lost_direct_files = self._has_lost_majority(directory, "direct")
        return directory if has_lost_direct_files and self._has_lost_majority(directory, "recursive") else None

    def _has_lost_majority(self, directory: bytes, scope: Scope) -> bool:
        """Return True if most images in `scope` of `directory` are missing, or if that scope has no images."""
        return self._listed_minus_missing_counts.get((encode_path(directory).encode(), scope), -1) < 0

    @cached_property
    def _listed_minus_missing_counts(self) -> Counter[tuple[bytes, Scope]]:
        """The number of listed images minus the number of missing images, by (directory, scope).

        A scope that is an identity covers the images whose lineage contains it. An image without a lineage counts in
        the scope "direct" of its directory, and in the scope "recursive" of that directory and its ancestors.
        """
        differences: Counter[tuple[bytes, Scope]] = Counter()
        for group in scan_diff.count_remaining_images(self._db, self._source.collection_id):
            difference = 2 * group.remaining_count - group.image_count
            ancestors = list(iterate_ancestors(get_parent_directory(group.path.encode())))
            scopes: Sequence[Scope] = _parse_lineage(group.lineage)
            if not scopes:
                differences[ancestors[0], "direct"] += difference
                scopes = ["recursive"] * len(ancestors)
            for key in zip(ancestors, scopes, strict=False):
                differences[key] += difference
        return differences


def _parse_lineage(lineage_json: Any) -> DirectoryLineage:
    return tuple(DirectoryIdentity(*fields) for fields in lineage_json or ())
