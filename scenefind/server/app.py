"""Assembles the ASGI application."""

import json
from importlib.metadata import version

from fastapi import FastAPI

from scenefind.plugin_config.server_settings import ServerSettings
from scenefind.plugin_config.settings import Settings
from scenefind.schemas.json_types import Json
from scenefind.server.dispatcher import RequestDispatcher
from scenefind.server.middleware import SecurityMiddleware
from scenefind.server.prometheus import ServerMetrics
from scenefind.server.responses import JsonResponse, register_error_handlers
from scenefind.server.routes import (
    application_routes,
    asset_routes,
    media_routes,
    model_routes,
    operation_routes,
    search_routes,
)
from scenefind.server.state import ServerState

_ROUTERS = (
    application_routes.router,
    search_routes.router,
    model_routes.router,
    asset_routes.router,
    media_routes.router,
    operation_routes.router,
    operation_routes.public_router,
)


def create_app(settings: Settings | None = None, server_settings: ServerSettings | None = None) -> RequestDispatcher:
    """Return the ASGI app that serves the page, the API and the gateway."""
    state = ServerState(settings or Settings.load(), server_settings or ServerSettings.load())
    metrics = ServerMetrics(state)
    api = _DocumentedApi(
        title="scenefind",
        summary="Finds photos and video moments from a sentence. Every other path goes to the cluster.",
        version=version("scenefind"),
        default_response_class=JsonResponse,
        redirect_slashes=False,
        # FastAPI's documentation pages load their scripts from a CDN.
        docs_url=None,
        redoc_url=None,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    api.state.server_state = state
    api.state.metrics = metrics
    api.state.page_cache = search_routes.PageCache()
    for router in _ROUTERS:
        api.include_router(router)
    register_error_handlers(api)
    return RequestDispatcher(state, SecurityMiddleware(api, state, metrics), metrics)


class _DocumentedApi(FastAPI):
    def openapi(self) -> Json:
        """Return the OpenAPI schema with the Bearer scheme, which `SecurityMiddleware` enforces outside FastAPI."""
        schema = _rename_models_to_titles(super().openapi())
        schema["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
        schema["security"] = [{"key": []}]
        for path in ("/healthz", "/readyz"):
            schema["paths"][path]["get"]["security"] = []
        return schema


def _rename_models_to_titles(schema: Json) -> Json:
    """Return a copy of `schema` whose models are keyed by title. Pydantic keys them by class name."""
    text = json.dumps(schema)
    for class_name, model in schema["components"]["schemas"].items():
        text = text.replace(f'/schemas/{class_name}"', f'/schemas/{model["title"]}"')
    renamed = json.loads(text)
    renamed["components"]["schemas"] = {model["title"]: model for model in renamed["components"]["schemas"].values()}
    return renamed
