"""The routes for collections and their failed files."""

from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import BaseModel

from lookalike.status import CollectionStatus
from lookalike_api.dependencies import CollectionDependency, StateDependency
from lookalike_api.responses import AsciiJSONResponse
from lookalike_api.schemas import PageParameters

router = APIRouter(prefix="/collections", tags=["Collections"])


class FailureResponse(BaseModel):
    path: str
    reason: str


@router.get("", name="list_collections", response_model=list[CollectionStatus])
async def list_collections(state: StateDependency) -> AsciiJSONResponse:
    """Every collection, with its counts and sources."""
    return AsciiJSONResponse((await state.executors.counts.run(state.client.status)).collections)


@router.get("/{name}", name="get_collection", response_model=CollectionStatus)
async def get_collection(state: StateDependency, collection: CollectionDependency) -> AsciiJSONResponse:
    """One collection's counts and sources."""
    return AsciiJSONResponse(await state.executors.counts.run(collection.status))


@router.delete("/{name}", name="drop_collection", status_code=204)
async def drop_collection(state: StateDependency, collection: CollectionDependency) -> None:
    """Delete the collection and its uploads. No file is touched."""
    await state.executors.changes.run(collection.drop)
    state.duplicate_scans.discard_scans(collection.name)


@router.get("/{name}/failures", name="list_failures", response_model=list[FailureResponse])
async def list_failures(
    state: StateDependency, collection: CollectionDependency, page: Annotated[PageParameters, Query()]
) -> AsciiJSONResponse:
    """The files that could not be indexed, each with its cause."""
    failures = await state.executors.lookups.run(collection.failures, page.limit, page.offset)
    return AsciiJSONResponse([failure._asdict() for failure in failures])
