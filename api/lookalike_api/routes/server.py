"""The routes for the server's health, metrics and limits."""

from dataclasses import dataclass

from fastapi import APIRouter
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from lookalike.client import Client
from lookalike_api import settings
from lookalike_api.dependencies import StateDependency
from lookalike_api.errors import create_error_response
from lookalike_api.responses import AsciiJSONResponse
from lookalike_core.errors import LookalikeError
from lookalike_core.recipes import list_preset_names

router = APIRouter(tags=["Server"])


@dataclass(frozen=True)
class LimitsResponse:
    roots: list[str]
    presets: list[str]
    max_upload_bytes: int
    max_upload_files: int = settings.MAX_UPLOAD_FILES
    max_examples: int = settings.MAX_EXAMPLES
    max_k: int = settings.MAX_K
    max_offset: int = settings.MAX_OFFSET


@router.get("/health", name="health", response_model=dict[str, str], openapi_extra={"security": []})
async def check_health(state: StateDependency) -> AsciiJSONResponse:
    """200 while the database and the broker answer. It needs no token."""
    try:
        broker_error = await state.executors.probes.run(_check_servers, state.client)
    except LookalikeError:  # Its message may name the database's host.
        return create_error_response(503, "The database doesn't answer.")
    if broker_error:  # The error's text may name the broker's host.
        return create_error_response(503, "The broker doesn't answer, so no job can advance. Searches still work.")
    return AsciiJSONResponse({"status": "ok"})


@router.get("/metrics", name="metrics", response_class=PlainTextResponse)
async def get_metrics(state: StateDependency) -> PlainTextResponse:
    """Metrics for Prometheus."""
    text = await state.executors.counts.run(generate_latest, state.metrics.registry)
    return PlainTextResponse(text, media_type=CONTENT_TYPE_LATEST)


@router.get("/limits", name="limits", response_model=LimitsResponse)
async def get_limits(state: StateDependency) -> AsciiJSONResponse:
    """The roots, presets and sizes that this server allows."""
    return AsciiJSONResponse(LimitsResponse(state.roots.names, list_preset_names(), state.settings.max_upload_bytes))


def _check_servers(client: Client) -> str | None:
    """Raise ServerUnavailable if the database does not answer. Return the broker's error, if any."""
    client.operations.ping_database()
    return client.operations.get_broker_error()
