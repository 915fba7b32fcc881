"""The routes of the health and readiness probes, the metrics, the search page and its sign-in."""

import asyncio
from pathlib import Path

from fastapi import APIRouter, Request, Response
from fastapi.responses import FileResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from scenefind.errors import NotFoundError
from scenefind.server.responses import JsonResponse
from scenefind.server.state import READINESS_TIMEOUT, ServerStateDependency
from scenefind.system.bounded_executor import OverloadError

_PAGE_FILES = {path.name: path for path in (Path(__file__).parents[1] / "page").glob("*.*")}
_CONTENT_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}

public_router = APIRouter(tags=["operations"])
router = APIRouter(tags=["operations"])


@public_router.get("/healthz", operation_id="health_healthz_get", summary="Health")
@public_router.head("/healthz", include_in_schema=False)
async def check_health() -> JsonResponse:
    """200 while the process answers."""
    return JsonResponse({"status": "ok"})


@public_router.get("/readyz", operation_id="readiness_readyz_get", summary="Readiness")
@public_router.head("/readyz", include_in_schema=False)
async def check_readiness(state: ServerStateDependency) -> JsonResponse:
    """200 once the models are loaded and the engine, if one is used, answers. Otherwise 503."""
    engine_status = "unknown"
    if state.model_status == "ready":
        try:
            async with asyncio.timeout(READINESS_TIMEOUT):
                engine_status = await state.readiness_executor.run_job(state.check_engine)
        except TimeoutError, OverloadError:
            engine_status = "unreachable"
    is_ready = engine_status in ("ready", "unused")
    body = {"ready": is_ready, "models": state.model_status, "engine": engine_status}
    return JsonResponse(body, 200 if is_ready else 503)


@public_router.get("/", include_in_schema=False)
@public_router.head("/", include_in_schema=False)
async def get_search_page() -> Response:
    return await get_page_file("index.html")


@public_router.get("/favicon.ico", include_in_schema=False)
async def get_favicon() -> Response:
    return await get_page_file("icon.svg")


@public_router.get("/_scenefind/page/{name}", include_in_schema=False)
async def get_page_file(name: str) -> Response:
    """Serve a static file. `name` is only a key of `_PAGE_FILES`, and never part of a path."""
    if name not in _PAGE_FILES:
        raise NotFoundError("The page has no such file.")
    path = _PAGE_FILES[name]
    headers = {"cache-control": "no-cache", "vary": "accept"}
    return FileResponse(path, headers=headers, media_type=_CONTENT_TYPES[path.suffix])


@router.get("/metrics", operation_id="metrics_metrics_get", summary="Metrics")
@router.get("/v1/metrics", operation_id="metrics_v1_metrics_get", summary="Metrics")
async def get_metrics(request: Request) -> Response:
    """Prometheus metrics."""
    return Response(generate_latest(request.app.state.metrics.registry), media_type=CONTENT_TYPE_LATEST)


@router.post("/v1/session", operation_id="sign_in_v1_session_post", summary="Sign In")
async def create_session(state: ServerStateDependency, request: Request) -> JsonResponse:
    """Trade the key for what a browser keeps: a Bearer token for these routes, and a cookie for `/v1/media`."""
    token, cookie = state.credentials.get_browser_credentials(request.scope["scenefind.headers"][b"authorization"])
    response = JsonResponse({"token": token}, headers={"cache-control": "no-store"})
    response.set_cookie(state.credentials.cookie_name, cookie, path="/v1/media", httponly=True, samesite="strict")
    return response
