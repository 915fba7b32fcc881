"""The routes that list libraries and assets."""

from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import Field

from scenefind.library import Library
from scenefind.query.context import SEARCH_RETRY_TIMEOUT
from scenefind.query.filters import build_filter_clauses, resolve_media_kinds
from scenefind.redaction import redact_credentials, redact_json
from scenefind.schemas.json_types import Json
from scenefind.schemas.search import MAX_HITS, Filters
from scenefind.server.responses import JsonResponse
from scenefind.server.routes.parameters import AssetIdParameter, FilterParameters, LibraryParameter
from scenefind.server.state import ServerStateDependency
from scenefind.storage.mappings import list_library_names
from scenefind.storage.vector_index import read_row_source

router = APIRouter(tags=["libraries"])


class AssetListParameters(FilterParameters):
    """The query parameters of `GET /v1/assets`."""

    k: int = Field(10, ge=1, le=MAX_HITS)


@router.get("/v1/libraries", operation_id="libraries_v1_libraries_get", summary="Libraries")
async def list_libraries(state: ServerStateDependency) -> JsonResponse:
    """The libraries' names, the default one, and the one that this server is indexing, if any."""
    names = await state.lookup_executor.run_job(lambda: list_library_names(state.libraries.get_engine()))
    default_name = state.settings.library.lower()
    return JsonResponse({"libraries": names, "default": default_name, "indexing": state.indexing_library})


@router.get("/v1/status", operation_id="status_v1_status_get", summary="Status")
async def get_status(state: ServerStateDependency, library_name: LibraryParameter = None) -> JsonResponse:
    """What `scenefind status --json` prints."""
    status = await state.lookup_executor.run_job(lambda: state.libraries.get_library(library_name).status())
    return JsonResponse(status)


@router.get("/v1/assets", operation_id="assets_v1_assets_get", summary="Assets")
async def list_assets(
    parameters: Annotated[AssetListParameters, Query()], state: ServerStateDependency
) -> JsonResponse:
    """The newest `k` embedded assets that the filters keep."""

    def fetch_assets() -> list[Json]:
        library = state.libraries.get_library(parameters.library)
        return _fetch_newest_assets(library, parameters.build_filters(), parameters.k)

    return JsonResponse({"assets": await state.lookup_executor.run_job(fetch_assets)})


@router.get("/v1/assets/{id:path}", operation_id="asset_v1_assets__id__get", summary="Asset")
async def get_asset(
    asset_id: AssetIdParameter, state: ServerStateDependency, library_name: LibraryParameter = None
) -> JsonResponse:
    """One asset's metadata."""
    asset = await state.lookup_executor.run_job(lambda: state.libraries.get_library(library_name).get_asset(asset_id))
    document = {
        "id": asset.id,
        "state": asset.state,
        "reason": asset.reason,
        "kind": asset.kind,
        "width": asset.width,
        "height": asset.height,
        "duration": asset.duration,
        "size": asset.size,
        "taken": asset.taken,
        "captions": [redact_credentials(caption) for caption in asset.captions],
        "keywords": [redact_credentials(keyword) for keyword in asset.keywords],
        "path": asset.source,
        "fields": redact_json(asset.fields) | asset.labels,
    }
    return JsonResponse({key: value for key, value in document.items() if value is not None})


def _fetch_newest_assets(library: Library, filters: Filters, limit: int) -> list[Json]:
    generation = library.searcher.get_context().generation
    clauses = [*build_filter_clauses(filters, library.store), {"terms": {"kind": resolve_media_kinds(filters)}}]
    body = {
        "query": {"bool": {"filter": clauses}},
        "collapse": {"field": "asset"},
        "sort": [{"taken": "desc"}, {"asset": "asc"}],
        "size": limit,
        "_source": ["asset", "source", "kind"],
        "track_total_hits": False,
    }
    (rows,) = library.store.vectors.search_rows(generation, [body], SEARCH_RETRY_TIMEOUT)
    return [{"id": row["asset"], "path": read_row_source(row), "kind": row["kind"]} for row in rows]
