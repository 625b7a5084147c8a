"""The request parameters, and their validation. Each response schema is defined beside its route."""

from collections import Counter
from collections.abc import Iterable
from typing import Annotated, Any, Literal

from fastapi import Request
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, Json

from lookalike.arguments import parse_filters
from lookalike.search.types import MAX_FILTERS
from lookalike_api.settings import MAX_EXAMPLES, MAX_K, MAX_OFFSET, MAX_PAGE_SIZE, MAX_SOURCES, MAX_THUMBNAIL_SIZE
from lookalike_core.errors import InvalidRequest
from lookalike_core.recipes import list_preset_names

NUMBER_PATTERN = r" *-?[0-9]{1,9}(\.[0-9]{1,20})? *"
MAX_BIGINT = 2**63 - 1
MAX_INTEGER = 2**31 - 1
LIST_PARAMETERS = ("id", "where")


def reject_repeated_names(names: Iterable[str]) -> None:
    """Raise InvalidRequest if `names` repeats a single-valued parameter, whose first value would be dropped."""
    for name, count in Counter(names).items():
        if count > 1 and name not in LIST_PARAMETERS:
            raise InvalidRequest(f"The parameter {name[:80]!r} takes one value, but was given {count} times.")


async def reject_repeated_query_parameters(request: Request) -> None:
    reject_repeated_names(name for name, _ in request.query_params.multi_items())


def _reject_relative_directory(text: str) -> str:
    """Reject `text` if it filters on a relative `folder`, which could reveal user names or the working directory."""
    [(field, _, value)] = parse_filters(text)
    if field == "folder" and not (value.startswith("/") or "://" in value):
        raise InvalidRequest("The filter on folder needs a full path or a URL. To find text in a path, use path~TEXT.")
    return text


ImageId = Annotated[int, Field(ge=1, le=MAX_BIGINT)]
JobId = Annotated[int, Field(ge=1, le=MAX_INTEGER)]
FilterList = Annotated[
    list[Annotated[str, AfterValidator(_reject_relative_directory)]],
    Field(max_length=MAX_FILTERS, description="A filter such as `taken_at>=2024-01-01`. Repeat it for several."),
]


class StrictParameters(BaseModel):
    """Rejects unknown parameters, so that a misspelled name is not silently ignored."""

    model_config = ConfigDict(extra="forbid")


class SearchParameters(StrictParameters):
    id: list[ImageId] = Field([], max_length=MAX_EXAMPLES, description="An indexed image. Repeat it for several.")
    k: int = Field(10, ge=1, le=MAX_K, description="How many results.")
    offset: int = Field(0, ge=0, le=MAX_OFFSET, description="Skip this many results.")
    crop: str | None = Field(
        None,
        pattern=f"^{NUMBER_PATTERN}(,{NUMBER_PATTERN}){{3}}$",
        description="`X,Y,W,H` in pixels of the upright query.",
    )
    where: FilterList = []
    max_distance: float | None = Field(None, ge=0, allow_inf_nan=False, description="Leave out farther results.")
    exact: bool = Field(False, description="Compare with every vector, without the index.")
    expand: bool = Field(False, description="Search again with the best results added.")
    verify: bool = Field(False, description="Confirm and re-rank by matching local features.")

    def to_search_options(self) -> dict[str, Any]:
        """Return the keyword arguments for `Collection.search`."""
        crop = self.crop and [round(float(number)) for number in self.crop.split(",")]
        return self.model_dump(exclude={"id"}) | {"crop": crop}


class UploadParameters(StrictParameters):
    metadata: Json[dict[str, Any]] | None = Field(None, description="A JSON object, for every image sent.")


class PreviewParameters(StrictParameters):
    side: int = Field(256, ge=16, le=MAX_THUMBNAIL_SIZE, description="The longer side, in pixels, at most.")


class ThumbnailParameters(PreviewParameters):
    v: str = Field("", description="Ignored. Another value gets past a browser's cache.")


class PageParameters(StrictParameters):
    limit: int = Field(100, ge=1, le=MAX_PAGE_SIZE)
    offset: int = Field(0, ge=0, le=MAX_INTEGER)


class ImageListParameters(PageParameters):
    where: FilterList = []


class DuplicateScanParameters(PageParameters):
    against: str | None = Field(None, description="Another collection, to find copies between the two.")


class IndexRequestBody(StrictParameters):
    sources: list[str] = Field(
        min_length=1, max_length=MAX_SOURCES, description="Folders, images or archives under the server's roots."
    )
    preset: Literal[tuple(list_preset_names())] | None = Field(None, description="For a new collection.")  # type: ignore[valid-type]
    remove_missing: bool = Field(False, description="Remove missing files' images even if their drive seems absent.")
