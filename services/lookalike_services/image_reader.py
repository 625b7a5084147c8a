"""Reads the bytes of an image from its source, or from the database if it was uploaded."""

import os
import threading
from collections.abc import Sequence
from functools import cache

from sqlalchemy import Engine

from lookalike_core.enums import SourceKind
from lookalike_core.errors import UnreadableImage
from lookalike_db.catalog import images
from lookalike_db.records import ImagePath, ImageRecord
from lookalike_sources import Source, SourceSpec, open_source
from lookalike_sources.storage.confinement import confine_reads, has_ancestor_under_roots


def get_image_path(image: ImagePath) -> str:
    """Return the path of `image` in the form that opens its file. `image.path` escapes bytes that are not UTF-8."""
    return image.path if image.raw_path is None else os.fsdecode(image.raw_path)


class ImageReader:
    """A thread-safe reader that opens each source once."""

    def __init__(self, engine: Engine, roots: Sequence[bytes] = ()) -> None:
        """`roots` are the HTTP server's allowed directories.

        A path that passes through any of `roots` must also resolve to a file under `roots`.
        """
        self._engine = engine
        self._roots = roots
        self._open_source = cache(open_source)
        self._lock = threading.Lock()

    def read_image(self, image: ImageRecord) -> bytes:
        """Return the bytes of `image`.

        Raise UnreadableImage if only this file fails, and SourceUnavailable if its source cannot be reached.
        """
        if image.kind == SourceKind.UPLOAD:
            return self._read_upload(image)
        is_confined = has_ancestor_under_roots(os.fsencode(get_image_path(image)), self._roots)
        with confine_reads(self._roots if is_confined else image.roots):
            return self._get_source(image).read_entry(image.key, image.byte_offset, image.size)

    def is_remote(self, image: ImageRecord) -> bool:
        return image.kind != SourceKind.UPLOAD and self._get_source(image).is_remote

    def _read_upload(self, image: ImageRecord) -> bytes:
        with self._engine.begin() as db:
            data = images.read_upload(db, image.id)
        if data is None:
            raise UnreadableImage("the upload was removed")
        return data

    def _get_source(self, image: ImageRecord) -> Source:
        with self._lock:  # Without it, concurrent cache misses would each open the source.
            return self._open_source(SourceSpec(image.kind, image.location))
