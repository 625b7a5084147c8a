"""Lists the images of a dataset, and resolves the names in its ground truth to their paths."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from lookalike_core.enums import SourceKind
from lookalike_core.errors import InvalidRequest
from lookalike_sources import SourceSpec, open_source


def list_images(directory: Path) -> list[str]:
    """Return the sorted paths that `index` would store for the images under `directory`."""
    entries = open_source(SourceSpec(SourceKind.DIRECTORY, os.fsencode(directory))).scan_entries()
    return sorted(os.fsdecode(entry.path) for entry in entries if not entry.error)


class NameResolver:
    """Finds an image by the last components of its path, with or without the file extension.

    For example, `a/b.jpg`, `a\\b.jpg`, `b.jpg` and `b` all resolve to `/photos/a/b.jpg`.
    """

    def __init__(self, paths: Iterable[str]) -> None:
        self._paths_by_name: dict[str, list[str]] = defaultdict(list)
        for path in paths:
            normalized = _normalize_path(path)
            for name in {normalized.name, normalized.stem}:
                self._paths_by_name[name].append(path)

    def find_path(self, name: str) -> str | None:
        """Return the path that `name` identifies, or None. Raise InvalidRequest if `name` is ambiguous."""
        normalized = _normalize_path(name)
        directories = normalized.parent.parts
        matches = [
            path
            for path in self._paths_by_name.get(normalized.name, ())
            if not directories or _normalize_path(path).parent.parts[-len(directories) :] == directories
        ]
        if len(matches) > 1:
            raise InvalidRequest(f"{name} could be {matches[0]} or {matches[1]}. Keep only one of them in the dataset.")
        return matches[0] if matches else None


def _normalize_path(path: str) -> PurePosixPath:
    return PurePosixPath(unicodedata.normalize("NFC", path).replace("\\", "/"))
