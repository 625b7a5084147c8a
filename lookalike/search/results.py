"""The public result types of a search."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, fields
from datetime import datetime
from enum import StrEnum
from typing import Any, TypeVar

from lookalike_core.box import Box
from lookalike_db.records import ImageDetails

T = TypeVar("T")


class Verification(StrEnum):
    """The outcome of geometric verification for one result."""

    CONFIRMED = "confirmed"
    REJECTED = "rejected"
    NOT_CHECKED = "not_checked"


def get_image_fields(image: ImageDetails) -> dict[str, Any]:
    """Return the fields of `image` that results and listings show, other than its id and path."""
    return {name: getattr(image, name) for name in ("width", "height", "bytes", "format", "taken_at", "metadata")}


@dataclass(frozen=True)
class Result:
    """A content that a search found. `id`, `path` and `metadata` describe one of its identical files."""

    id: int
    path: str
    distance: float
    copies: list[str] = field(default_factory=list)
    """The paths of the other identical files."""
    width: int = 0
    height: int = 0
    bytes: int = 0
    format: str = ""
    taken_at: datetime | None = None
    metadata: dict[str, Any] | None = None
    inliers: int | None = None
    """For a confirmed result, the number of keypoint matches that are geometrically consistent."""
    box: Box | None = None
    """For a confirmed result, the query's bounding box in this image."""
    verification: Verification | None = None
    """Set on each result of a verified search."""
    score: float = 0.0
    """From 1 for the same image to 0 at the distance of unrelated images. It is comparable across collections."""

    def to_json(self) -> dict[str, Any]:
        values = {result_field.name: getattr(self, result_field.name) for result_field in fields(self)}
        values["taken_at"] = self.taken_at and self.taken_at.isoformat()
        return {name: value for name, value in values.items() if value is not None}


class Page(list[T]):
    """One page of a search or a listing."""

    def __init__(self, items: Iterable[T] = (), notes: Iterable[str] = ()) -> None:
        super().__init__(items)
        self.notes = list(notes)
        """Warnings and hints that the user needs in order to interpret the items."""


class Results(Page[Result]):
    """The results of one query, nearest first. A notebook shows them as thumbnails."""

    def __init__(
        self,
        query: str,
        results: Iterable[Result] = (),
        error: str | None = None,
        render: Callable[["Results"], str] | None = None,
        preview: Callable[[int], bytes] | None = None,
    ) -> None:
        super().__init__(results, results.notes if isinstance(results, Page) else ())
        self.query = query
        self.error = error
        """The reason that this query failed, if `skip_unreadable` let the other queries continue."""
        self.preview = preview
        """A function that takes a longer side in pixels, and returns a JPEG of the query."""
        self._render = render

    def to_json(self) -> dict[str, Any]:
        error = {"error": self.error} if self.error else {}
        notes = {"notes": self.notes} if self.notes else {}
        return {"query": self.query, "results": [result.to_json() for result in self], **notes, **error}

    def _repr_html_(self) -> str | None:
        return self._render(self) if self._render else None
