"""Maps exceptions to HTTP responses, each with a status code and the body `{"detail": "cause and remedy"}`."""

import logging
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel
from sqlalchemy.exc import TimeoutError as PoolTimeout
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from lookalike.operations import get_sqlstate
from lookalike_api.responses import AsciiJSONResponse
from lookalike_core.errors import InvalidRequest, LookalikeError, NotFound, Unavailable

log = logging.getLogger(__name__)


class Forbidden(LookalikeError):
    """A request that the server's configuration does not allow."""


class Overloaded(LookalikeError):
    """A request that is rejected because the queue for its kind of work is full."""


class ErrorResponse(BaseModel):
    detail: str


OPENAPI_RESPONSES: dict[int | str, dict[str, Any]] = {
    "4XX": {"model": ErrorResponse, "description": "The request can't be done as it is. After 429, try again."},
    503: {"model": ErrorResponse, "description": "The server is full, or can't reach something. Try again."},
}
STATUS_BY_ERROR_CLASS = {Forbidden: 403, NotFound: 404, InvalidRequest: 422, Overloaded: 429, Unavailable: 503}
# 22 is an invalid value, 54 a value over a limit, and 2B a user's object that depends on the collection.
STATUS_BY_SQLSTATE_CLASS = {"22": 422, "54": 422, "2B": 409}
HEADERS_BY_STATUS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}, 503: {"Retry-After": "1"}}
MAX_VALIDATION_MESSAGES = 5


def create_error_response(status: int, detail: str) -> AsciiJSONResponse:
    return AsciiJSONResponse({"detail": detail}, status, HEADERS_BY_STATUS.get(status))


def register_error_handlers(app: FastAPI) -> None:
    @app.exception_handler(LookalikeError)
    async def handle_lookalike_error(request: Request, error: LookalikeError) -> AsciiJSONResponse:
        return create_error_response(_get_status_code(error), str(error))

    @app.exception_handler(RequestValidationError)
    async def handle_validation_error(request: Request, error: RequestValidationError) -> AsciiJSONResponse:
        details = error.errors()[:MAX_VALIDATION_MESSAGES]
        messages = [f"{_get_field_name(detail['loc'])}: {detail['msg']}" for detail in details]
        return create_error_response(422, "; ".join(messages) + ". /docs lists the parameters.")

    @app.exception_handler(HTTPException)
    async def handle_http_exception(request: Request, error: HTTPException) -> AsciiJSONResponse:
        return AsciiJSONResponse({"detail": error.detail}, error.status_code, error.headers)

    @app.exception_handler(ClientDisconnect)
    async def handle_disconnect(request: Request, error: ClientDisconnect) -> AsciiJSONResponse:
        return create_error_response(400, "The client disconnected before it had sent the whole request body.")

    @app.exception_handler(PoolTimeout)
    async def handle_pool_timeout(request: Request, error: PoolTimeout) -> AsciiJSONResponse:
        return create_error_response(503, "Every connection to the database is in use. Try again in a moment.")


def _get_status_code(error: LookalikeError) -> int:
    """Return the status code for `error`. An error that has none is logged, and gets 503."""
    for error_class, status in STATUS_BY_ERROR_CLASS.items():
        if isinstance(error, error_class):
            return status
    if (sqlstate_class := get_sqlstate(error)[:2]) in STATUS_BY_SQLSTATE_CLASS:
        return STATUS_BY_SQLSTATE_CLASS[sqlstate_class]
    log.error("%s", error)
    return 503


def _get_field_name(location: tuple[int | str, ...]) -> str:
    """Return the innermost name in pydantic's error `location`, truncated because a caller may have chosen it."""
    return [part for part in location if isinstance(part, str)][-1][:80]
