"""The routes for duplicate scans. A scan can take minutes, so one request starts it and later ones poll it."""

from datetime import datetime
from typing import Annotated, Literal

from fastapi import APIRouter, Query
from pydantic import BaseModel

from lookalike.duplicates.groups import DuplicateImage, Link
from lookalike_api.dependencies import CollectionDependency, StateDependency
from lookalike_api.responses import AsciiJSONResponse
from lookalike_api.schemas import DuplicateScanParameters

router = APIRouter(prefix="/collections/{name}/duplicates", tags=["Duplicates"])
ScanQuery = Annotated[DuplicateScanParameters, Query()]


class DuplicateGroupResponse(BaseModel):
    paths: list[str]
    best: str
    reason: str
    redundant: list[str]
    images: list[DuplicateImage]
    links: list[Link]


class DuplicateScanResponse(BaseModel):
    collection: str
    against: str | None
    state: Literal["running", "done", "failed"]
    started_at: datetime
    error: str | None
    done: int
    contents: int
    unreadable: int
    problems: list[str]
    total: int
    groups: list[DuplicateGroupResponse]
    total_links: int
    links: list[Link]


@router.post("", name="find_duplicates", status_code=202, response_model=DuplicateScanResponse)
async def find_duplicates(
    state: StateDependency, collection: CollectionDependency, parameters: ScanQuery
) -> AsciiJSONResponse:
    """Start looking for copies, unless that is under way. The server does this for one collection at a time."""
    # Reading the recipe raises NotFound for an unknown collection, before the scan starts.
    for scanned_collection in (collection, state.client.collection(parameters.against or collection.name)):
        await state.executors.lookups.run(getattr, scanned_collection, "recipe")
    scan = state.duplicate_scans.start_scan(collection.name, parameters.against or None)
    return AsciiJSONResponse(await state.executors.lookups.run(scan.get_page, parameters.limit, parameters.offset), 202)


@router.get("", name="get_duplicates", response_model=DuplicateScanResponse)
async def get_duplicates(
    state: StateDependency, collection: CollectionDependency, parameters: ScanQuery
) -> AsciiJSONResponse:
    """The latest findings. Only the paths in a group's `redundant` are safe to delete."""
    scan = state.duplicate_scans.get_latest_scan(collection.name, parameters.against or None)
    return AsciiJSONResponse(await state.executors.lookups.run(scan.get_page, parameters.limit, parameters.offset))
