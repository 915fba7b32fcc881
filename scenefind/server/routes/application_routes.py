"""The routes of `describe`, `classify` and `illustrate`. They accept asset ids, URLs and data URIs, never paths."""

from typing import Annotated

from fastapi import APIRouter
from pydantic import BaseModel, Field

from scenefind.applications.service import ApplicationService, open_application_service
from scenefind.errors import InputError, MediaError
from scenefind.redaction import redact_url
from scenefind.server.request_media import MAX_REQUEST_MEDIA, is_data_uri, is_media_reference
from scenefind.server.responses import JsonResponse
from scenefind.server.state import ServerState, ServerStateDependency
from scenefind.training.media_items import MediaItem

MAX_TEXTS = 1000
MAX_CHARACTERS = 50_000

MediaField = Annotated[str, Field(min_length=1, description="An asset's id, an allowed URL or a data URI")]
TextListField = Annotated[list[str], Field(min_length=1, max_length=MAX_TEXTS)]

router = APIRouter(tags=["applications"])


class DescribeRequest(BaseModel, title="Describing"):
    media: MediaField
    sentences: TextListField
    library: str | None = None


class ClassifyRequest(BaseModel, title="Classifying"):
    labels: TextListField
    media: list[MediaField] = Field([], max_length=MAX_REQUEST_MEDIA, description="With none, every asset")
    store: str | None = Field(None, description="A facet to keep every asset's label under")
    library: str | None = None


class IllustrateRequest(BaseModel, title="Illustrating"):
    text: str = Field(max_length=MAX_CHARACTERS, description="Markdown")
    media: list[MediaField] = Field(
        [], max_length=MAX_REQUEST_MEDIA, description="With none, the library's best matches"
    )
    library: str | None = None


@router.post("/v1/describe", operation_id="describe_v1_describe_post", summary="Describe")
async def describe_media(body: DescribeRequest, state: ServerStateDependency) -> JsonResponse:
    """Rank sentences for a photo or video."""

    def build_response() -> JsonResponse:
        applications = _open_applications(state, body.library)
        (item,) = _load_items(state, applications, [body.media])
        return JsonResponse(applications.rank_sentences(item, body.sentences))

    return await state.media_executor.run_job(build_response)


@router.post("/v1/classify", operation_id="classify_v1_classify_post", summary="Classify")
async def classify_media(body: ClassifyRequest, state: ServerStateDependency) -> JsonResponse:
    """Give each photo and video the best of some labels."""

    def build_response() -> JsonResponse:
        applications = _open_applications(state, body.library)
        items = _load_items(state, applications, body.media)
        return JsonResponse({"results": list(applications.classify_media(body.labels, items, body.store))})

    return await state.media_executor.run_job(build_response)


@router.post("/v1/illustrate", operation_id="illustrate_v1_illustrate_post", summary="Illustrate")
async def illustrate_text(body: IllustrateRequest, state: ServerStateDependency) -> JsonResponse:
    """Place photos and clips in a Markdown text, and order them by it."""

    def build_response() -> JsonResponse:
        applications = _open_applications(state, body.library)
        return JsonResponse(applications.illustrate_text(body.text, _load_items(state, applications, body.media)))

    return await state.media_executor.run_job(build_response)


def _open_applications(state: ServerState, library_name: str | None) -> ApplicationService:
    return open_application_service(
        state.settings,
        library_name or state.settings.library,
        lambda: state.libraries.get_library(library_name).open_applications(),
    )


def _load_items(state: ServerState, applications: ApplicationService, sources: list[str]) -> list[MediaItem]:
    """Return an item for each of `sources`. The path of a data URI is `media-INDEX`."""
    references = list(filter(is_media_reference, sources))
    media_by_source = state.request_media.embed_sources(references, applications.space.encoder)
    items = []
    for index, source in enumerate(sources):
        media = media_by_source.get(source)
        if isinstance(media, MediaError):
            raise InputError(f"media[{index}] cannot be read: {media}.")
        if media:
            path = f"media-{index}" if is_data_uri(source) else redact_url(source)
            items.append(MediaItem.from_segments(path, media.kind, media.segments))
        else:
            items.append(applications.load_item(source))
    return items
