"""Builds the FastAPI application from the routes, the error handlers and the middleware."""

from importlib.metadata import version

from fastapi import FastAPI

from lookalike_api import errors
from lookalike_api.dependencies import AppState
from lookalike_api.middleware.access_control import AccessControlMiddleware
from lookalike_api.middleware.metrics import MetricsMiddleware
from lookalike_api.middleware.request_limits import RequestLimitMiddleware
from lookalike_api.openapi import customize_openapi
from lookalike_api.routes import collections, duplicates, images, jobs, searches, server, static_files

ROUTERS = [module.router for module in (searches, collections, images, jobs, duplicates, server, static_files)]


def create_app(state: AppState) -> FastAPI:
    app = FastAPI(
        title="Lookalike",
        summary="Find the same object, place or picture in a large image collection.",
        version=version("lookalike"),
        docs_url=None,  # FastAPI's own pages load their scripts from a CDN.
        redoc_url=None,
        redirect_slashes=False,
        responses=errors.OPENAPI_RESPONSES,
        # Each route declares its `name`, which is both its operation id and its label in the metrics.
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.lookalike = state
    for router in ROUTERS:
        app.include_router(router)
    errors.register_error_handlers(app)
    # The middleware that is added last receives a request first.
    app.add_middleware(RequestLimitMiddleware, state.settings)
    app.add_middleware(AccessControlMiddleware, state.settings)
    app.add_middleware(MetricsMiddleware, state.metrics)
    customize_openapi(app, has_token=state.settings.token is not None)
    return app
