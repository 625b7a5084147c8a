"""The application's shared state, and the FastAPI dependencies that provide it to the routes."""

from typing import Annotated

from fastapi import Depends, Path, Request

from lookalike.client import Client
from lookalike.collection import Collection
from lookalike_api.duplicate_scans import DuplicateScanRegistry
from lookalike_api.executors import Executors
from lookalike_api.middleware.metrics import Metrics
from lookalike_api.roots import SourceRoots
from lookalike_api.settings import ApiSettings


class AppState:
    def __init__(self, client: Client, settings: ApiSettings, roots: SourceRoots) -> None:
        self.client = client
        self.settings = settings
        self.roots = roots
        client.operations.confine_to_roots(roots.real_paths)
        self.executors = Executors()
        self.duplicate_scans = DuplicateScanRegistry(client)
        self.metrics = Metrics(client, self.executors)


# Both are coroutines because FastAPI would run a synchronous dependency in a thread.
async def _get_state(request: Request) -> AppState:
    return request.app.state.lookalike


async def _get_collection(request: Request, name: Annotated[str, Path(description="The collection.")]) -> Collection:
    return request.app.state.lookalike.client.collection(name)


StateDependency = Annotated[AppState, Depends(_get_state)]
CollectionDependency = Annotated[Collection, Depends(_get_collection)]
