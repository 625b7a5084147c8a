"""The routes that search by uploaded and indexed images."""

from collections.abc import Callable
from typing import Any, TypeVar

from fastapi import APIRouter, Request
from pydantic import BaseModel

from lookalike.collection import Collection
from lookalike.search.results import Result
from lookalike_api.dependencies import AppState, CollectionDependency, StateDependency
from lookalike_api.forms import describe_form_request, describe_query_request, read_form
from lookalike_api.responses import AsciiJSONResponse
from lookalike_api.schemas import SearchParameters
from lookalike_api.settings import MAX_EXAMPLES
from lookalike_core.errors import InvalidRequest

T = TypeVar("T")
SEARCH_FORM_OPENAPI = describe_form_request(SearchParameters, MAX_EXAMPLES)

router = APIRouter(prefix="/collections/{name}", tags=["Search"])


class SearchResponse(BaseModel):
    query: str
    results: list[Result]
    notes: list[str] = []


class StatementResponse(BaseModel):
    sql: str


@router.post("/search", name="search", response_model=SearchResponse, openapi_extra=SEARCH_FORM_OPENAPI)
async def search_images(
    request: Request, state: StateDependency, collection: CollectionDependency
) -> AsciiJSONResponse:
    """The nearest images to uploads, to indexed images, or to several of either as one query."""
    results, names = await _run_query(Collection.search, request, state, collection)
    return AsciiJSONResponse(results.to_json() | ({"query": " + ".join(names)} if names else {}))


@router.get(
    "/search",
    name="search_by_id",
    response_model=SearchResponse,
    openapi_extra=describe_query_request(SearchParameters),
)
async def search_by_id(request: Request, state: StateDependency, collection: CollectionDependency) -> AsciiJSONResponse:
    """The nearest images to indexed ones."""
    return await search_images(request, state, collection)


@router.post("/statement", name="statement", response_model=StatementResponse, openapi_extra=SEARCH_FORM_OPENAPI)
async def build_statement(
    request: Request, state: StateDependency, collection: CollectionDependency
) -> AsciiJSONResponse:
    """The same search as SQL, to run in any PostgreSQL client."""
    sql, _ = await _run_query(Collection.statement, request, state, collection)
    return AsciiJSONResponse({"sql": sql})


async def _run_query(
    method: Callable[..., T], request: Request, state: AppState, collection: Collection
) -> tuple[T, list[str]]:
    """Call `method`, which is `Collection.search` or `Collection.statement`, with the request's examples and options.

    Return its result and, if the request has uploads, the examples' names, since the client sees only their bytes.
    """
    async with read_form(request, SearchParameters, MAX_EXAMPLES) as (parameters, files):
        if not 1 <= len(files) + len(parameters.id) <= MAX_EXAMPLES:
            raise InvalidRequest(f"Give 1 to {MAX_EXAMPLES} examples: files in the field `image`, or ids as `id`.")

        def call_method() -> T:
            # Only bytes and ids: the client would open a string as a path or URL.
            examples: list[Any] = [*(upload.file.read() for upload in files), *parameters.id]
            return method(collection, examples, **parameters.to_search_options())

        if parameters.verify:
            executor = state.executors.verifications
        elif files or parameters.crop:
            executor = state.executors.encodings
        else:
            executor = state.executors.lookups
        names = [*(upload.filename or "image" for upload in files), *map(str, parameters.id)] if files else []
        return await executor.run(call_method), names
