"""Restricts the sources that HTTP callers may submit to the directories and URLs of `lookalike serve --root`."""

# Paths are bytes, which pathlib does not accept.
# ruff: noqa: PTH110, PTH114

import os
import re
from collections.abc import Sequence
from urllib.parse import unquote_to_bytes

from lookalike_api.errors import Forbidden
from lookalike_core.enums import SourceKind
from lookalike_core.errors import SourceError
from lookalike_core.paths import escape_invalid_utf8
from lookalike_sources import make_absolute_location, resolve_source
from lookalike_sources.locations import is_url
from lookalike_sources.path_filter import has_image_suffix, is_ignored_name
from lookalike_sources.storage.confinement import is_under_roots

# Tables are excluded because they can list any file or URL, and globs because their braces can expand to `..`.
ALLOWED_KINDS = (SourceKind.DIRECTORY, SourceKind.FILE, SourceKind.TAR, SourceKind.ZIP, SourceKind.PREFIX)
# Sequences that some web server interprets as a parent directory, or as the end of the path.
UNSAFE_URL_PATTERN = re.compile(rb"(^|/)\.\.?(/|$)|[%\\?#;\x00-\x1f]")


class SourceRoots:
    def __init__(self, locations: Sequence[str]) -> None:
        self._roots = [make_absolute_location(location) for location in locations]
        self.real_paths = [os.path.realpath(root) for root in self._roots if not is_url(root)]
        """The local roots, with symbolic links resolved."""

    @property
    def names(self) -> list[str]:
        return [os.fsdecode(root) for root in self._roots]

    def validate_source(self, source: str) -> str:
        """Return the absolute location of `source`, or raise Forbidden if indexing it could read outside the roots.

        The error for a location outside the roots does not reveal whether it exists.
        """
        if not self._roots:
            raise Forbidden("This server queues no sources. Start it with `lookalike serve --root DIRECTORY`.")
        location = make_absolute_location(source)
        if not self._contains_location(location):
            raise Forbidden(f"The source is not under a root. Give a full path within: {', '.join(self.names)}.")
        if not is_url(location) and not os.path.exists(location):
            path = escape_invalid_utf8(location)
            raise SourceError(f"There is nothing at {path}. Specify a directory, an image or an archive.")
        kind = resolve_source(os.fsdecode(location)).kind
        if kind not in ALLOWED_KINDS:
            raise Forbidden(f"A {kind} can name files outside the roots. Index it with `lookalike index`.")
        if kind == SourceKind.DIRECTORY and (link := self._find_escaping_link(location)):
            path = escape_invalid_utf8(link)
            raise Forbidden(f"The link {path} resolves outside the roots. Remove it, or add another --root.")
        return os.fsdecode(location)

    def _contains_location(self, location: bytes) -> bool:
        if is_url(location):
            return any(
                not UNSAFE_URL_PATTERN.search(unquote_to_bytes(location[len(root) :]))
                for root in self._roots
                if is_url(root) and is_under_roots(location, [root])
            )
        return is_under_roots(location, self._roots + self.real_paths) and self._resolves_under_roots(location)

    def _resolves_under_roots(self, path: bytes) -> bool:
        return is_under_roots(os.path.realpath(path), self.real_paths)

    def _find_escaping_link(self, directory: bytes) -> bytes | None:
        """Return a symbolic link that a scan of `directory` would follow out of the roots, or None."""
        visited_paths = set()
        for parent, directory_names, file_names in os.walk(directory, followlinks=True):
            real_path = os.path.realpath(parent)
            if not is_under_roots(real_path, self.real_paths):
                return parent
            if real_path in visited_paths:
                directory_names.clear()
                continue
            visited_paths.add(real_path)
            directory_names[:] = [name for name in directory_names if not is_ignored_name(name)]
            image_names = (name for name in file_names if has_image_suffix(name) and not is_ignored_name(name))
            for path in (parent + b"/" + name for name in image_names):
                if os.path.islink(path) and not self._resolves_under_roots(path):
                    return path
        return None
