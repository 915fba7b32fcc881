"""The routes that search by text, by image and by asset."""

import threading
from collections.abc import Callable, Hashable
from dataclasses import replace
from hashlib import sha256
from typing import Annotated

from cachetools import TTLCache
from fastapi import APIRouter, Query, Request
from pydantic import Field

from scenefind.errors import InputError
from scenefind.schemas.search import Result
from scenefind.server.responses import JsonResponse
from scenefind.server.routes.parameters import FilterParameters
from scenefind.server.state import ServerStateDependency

MAX_PAGED_HITS = 250
_PAGE_CACHE_SIZE = 32
_PAGE_CACHE_SECONDS = 120
_RESULT_RESPONSES: dict = {200: {"model": Result}}
_IMAGE_REQUEST_BODY = {"requestBody": {"content": {"image/*": {"schema": {"type": "string", "format": "binary"}}}}}

router = APIRouter(tags=["search"])


class PagingParameters(FilterParameters):
    """The query parameters of every search."""

    all: bool = Field(False, description="Do not cut off weak hits")
    page: int | None = Field(
        None, ge=1, description=f"Cut pages of `k` from the best {MAX_PAGED_HITS} hits, counting from 1"
    )


class SearchParameters(PagingParameters):
    """The query parameters of a search by text or by asset."""

    q: str | None = Field(None, description="What to find")
    like: str | None = Field(None, description="In place of `q`: the id of an asset to find more of")
    time: float = Field(0, ge=0, allow_inf_nan=False, description="With `like`: the moment of a video")


class PageCache:
    """Slices all pages from one search, because a larger limit retrieves more candidates and may change the order."""

    def __init__(self) -> None:
        self._results: TTLCache[Hashable, Result] = TTLCache(_PAGE_CACHE_SIZE, _PAGE_CACHE_SECONDS)
        self._lock = threading.Lock()

    def get_page(
        self, parameters: PagingParameters, run_search: Callable[[int], Result], image_hash: str = ""
    ) -> Result:
        """Return the requested page. `run_search` takes the hit limit, and is always called for page 1."""
        page_number = parameters.page
        page_size = parameters.k
        if page_number is None:
            return run_search(page_size)
        if not 1 <= page_size <= MAX_PAGED_HITS:
            raise InputError(f"With `page`, k must be from 1 to {MAX_PAGED_HITS}, not {page_size}.")
        cache_key = (image_hash, repr(parameters.model_dump(exclude={"page", "k"})))
        with self._lock:
            result = self._results.get(cache_key) if page_number > 1 else None
        if result is None:
            result = run_search(MAX_PAGED_HITS)
            with self._lock:
                self._results[cache_key] = result
        return replace(result, hits=result.hits[(page_number - 1) * page_size : page_number * page_size])


@router.get("/v1/search", operation_id="search_v1_search_get", summary="Search", responses=_RESULT_RESPONSES)
async def search_library(
    parameters: Annotated[SearchParameters, Query()], state: ServerStateDependency, request: Request
) -> JsonResponse:
    """What `scenefind search --json` prints."""
    if (parameters.q is None) == (parameters.like is None):
        raise InputError("Pass exactly one of `q`, a sentence, and `like`, an asset id.")
    filters = parameters.build_filters()

    def run_search(limit: int) -> Result:
        library = state.libraries.get_library(parameters.library)
        if parameters.like is None:
            return library.search(parameters.q or "", limit, all=parameters.all, filters=filters)
        return library.search_like(parameters.like, parameters.time, limit, all=parameters.all, filters=filters)

    page_cache: PageCache = request.app.state.page_cache
    return await state.text_executor.run_job(
        lambda: JsonResponse(page_cache.get_page(parameters, run_search).to_json())
    )


@router.post(
    "/v1/search",
    operation_id="search_by_picture_v1_search_post",
    summary="Search By Picture",
    responses=_RESULT_RESPONSES,
    openapi_extra=_IMAGE_REQUEST_BODY,
)
async def search_by_image(
    parameters: Annotated[PagingParameters, Query()], state: ServerStateDependency, request: Request
) -> JsonResponse:
    """What looks like the picture whose bytes are the body."""
    image = await request.body()
    filters = parameters.build_filters()
    if "json" in request.headers.get("content-type", ""):
        raise InputError("The body must be the bytes of an image, not JSON. For a sentence, use GET /v1/search?q=.")

    def run_search(limit: int) -> Result:
        library = state.libraries.get_library(parameters.library)
        return library.search_image(image, limit, all=parameters.all, filters=filters)

    page_cache: PageCache = request.app.state.page_cache
    return await state.media_executor.run_job(
        lambda: JsonResponse(page_cache.get_page(parameters, run_search, sha256(image).hexdigest()).to_json())
    )
