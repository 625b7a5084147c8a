"""Reads the original bytes of indexed contents. A content is the bytes that one or more identical files share."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field

from lookalike.backend import Backend
from lookalike_core.errors import SourceError, SourceUnavailable, UnreadableImage
from lookalike_db.catalog import images
from lookalike_db.index import search
from lookalike_db.records import ImageRecord
from lookalike_services.image_reader import ImageReader

MAX_ATTEMPTED_COPIES = 3
READ_ERRORS = (UnreadableImage, SourceUnavailable, SourceError)


@dataclass(frozen=True)
class IndexedContent:
    id: int
    hash: bytes
    """SHA-256."""
    width: int
    height: int
    format: str
    images: list[ImageRecord] = field(compare=False)
    """Up to `MAX_ATTEMPTED_COPIES` of the images that have this content."""

    def read_bytes(self, reader: ImageReader) -> bytes | None:
        """Return the bytes of the first of `images` that is readable and still matches `hash`, or None."""
        for image in self.images:
            with suppress(*READ_ERRORS):
                data = reader.read_image(image)
                if hashlib.sha256(data).digest() == self.hash:
                    return data
        return None


def load_contents(backend: Backend, content_ids: Iterable[int]) -> dict[int, IndexedContent]:
    """Return the contents by id, in the order of `content_ids`. Omit those that no longer have an image."""
    content_ids, images_by_content = list(content_ids), defaultdict(list)
    with backend.transaction() as db:
        for image in images.list_images_of_contents(db, content_ids, MAX_ATTEMPTED_COPIES):
            images_by_content[image.content_id].append(image)
        details_by_content = {details.content_id: details for details in search.get_image_details(db, content_ids)}
    return {
        id: IndexedContent(id, details.hash, details.width, details.height, details.format, images_by_content[id])
        for id in content_ids
        if (details := details_by_content.get(id))
    }
