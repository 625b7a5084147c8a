"""Lists a collection's indexed images, without a search query."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from sqlalchemy import Connection

from lookalike.arguments import to_integer
from lookalike.search.results import Page, get_image_fields
from lookalike_core.errors import NotFound
from lookalike_db.index import filter_validation, search
from lookalike_db.index.filters import Filter
from lookalike_db.records import ImageDetails
from lookalike_services.image_reader import get_image_path


@dataclass(frozen=True)
class Image:
    id: int
    path: str
    content: str
    """The SHA-256 of the file, in hexadecimal."""
    width: int
    height: int
    bytes: int
    format: str
    taken_at: datetime | None
    metadata: dict[str, Any] | None


def list_images(db: Connection, collection_id: int, filters: Sequence[Filter], limit: int, offset: int) -> Page[Image]:
    """Return `limit` of the images that match `filters`, ordered by path, after the first `offset`."""
    limit, offset = to_integer(limit, "limit", minimum=0), to_integer(offset, "offset", minimum=0)
    notes = filter_validation.validate_fields(db, collection_id, filters) if filters else []
    filter_validation.validate_numbers(
        db, filters, search.build_first_rows_condition(collection_id, filters, offset + limit)
    )
    return Page(map(_create_image, search.list_image_details(db, collection_id, filters, limit, offset)), notes)


def get_image(db: Connection, collection_id: int, image_id: int) -> Image:
    image_id = to_integer(image_id, "id")
    for details in search.list_image_details(db, collection_id, [Filter("id", "=", str(image_id))], limit=1, offset=0):
        return _create_image(details)
    raise NotFound(f"The collection has no image with the id {image_id}.")


def _create_image(details: ImageDetails) -> Image:
    return Image(details.id, get_image_path(details), details.hash.hex(), **get_image_fields(details))
