"""The model APIs: rerank in the format of Cohere and Jina, and embeddings in the format of OpenAI."""

import base64
import uuid
from contextlib import suppress
from typing import Any, Literal, NamedTuple

import numpy as np
from fastapi import APIRouter
from pydantic import BaseModel, Field

from scenefind.errors import InputError, MediaError, NotFoundError
from scenefind.library import Library
from scenefind.linalg import normalize_vectors
from scenefind.query.explanation import explain_hit
from scenefind.query.parsing.normalization import normalize_query
from scenefind.query.rerank import ScoredHit
from scenefind.redaction import MASK
from scenefind.schemas.json_types import Json
from scenefind.server.document_lists import split_values
from scenefind.server.document_rerank import score_documents
from scenefind.server.request_media import EmbeddedMedia, is_data_uri, is_media_reference
from scenefind.server.responses import JsonResponse
from scenefind.server.state import ServerState, ServerStateDependency

MAX_DOCUMENTS = 1000
MAX_INPUTS = 256
_MEDIA_KEYS = ("image", "video", "url")
_RESULT_HIT_KEYS = ("kind", "start", "end", "time", "fragments")
_MAX_TEXT_EXECUTOR_INPUTS = 4

router = APIRouter(tags=["models"])

RequestItem = str | dict[str, Any]


class RerankRequest(BaseModel, title="RerankRequest"):
    query: str
    documents: list[RequestItem] = Field(
        max_length=MAX_DOCUMENTS,
        description="Asset ids, indexed paths, allowed URLs or data URIs: bare, or under `image`, `video`, `url`, "
        "`id` or `text`",
    )
    model: str | None = Field(None, description="If a library has this name, ids are looked up in it")
    library: str | None = None
    top_n: int | None = Field(None, ge=1)
    return_documents: bool = False


class EmbeddingsRequest(BaseModel, title="EmbeddingsRequest"):
    input: RequestItem | list[RequestItem] = Field(
        description="Texts, data URIs, or objects with `text`, `image` or `video`"
    )
    model: str | None = Field(None, description="Any name. The default profile's encoder is used")
    encoding_format: Literal["float", "base64"] | None = None
    dimensions: int | None = None


class _EmbeddingInput(NamedTuple):
    value: str
    """A normalized text or, if `is_media` is set, a URL or data URI."""
    is_media: bool


@router.post("/v1/rerank", operation_id="rerank_v1_rerank_post", summary="Rerank")
@router.post("/v2/rerank", operation_id="rerank_v2_rerank_post", summary="Rerank")
async def rerank_documents(body: RerankRequest, state: ServerStateDependency) -> JsonResponse:
    """Order photos and videos by how well they show the query. One that cannot be read scores 0, with an `error`."""
    normalize_query(body.query)  # Reject an invalid query before it is queued.
    documents = [_unwrap_item(item, (*_MEDIA_KEYS, "id", "text"))[1] for item in body.documents]
    executor = state.media_executor if any(map(_may_list_media, documents)) else state.text_executor
    return await executor.run_job(lambda: JsonResponse(_build_rerank_response(state, body, documents)))


@router.post("/v1/embeddings", operation_id="embeddings_v1_embeddings_post", summary="Embeddings")
async def create_embeddings(body: EmbeddingsRequest, state: ServerStateDependency) -> JsonResponse:
    """Unit vectors of texts and pictures, in one space."""
    items = body.input if isinstance(body.input, list) else [body.input]
    if not 1 <= len(items) <= MAX_INPUTS:
        raise InputError(f"`input` must have from 1 to {MAX_INPUTS} items, not {len(items):,}.")
    inputs = [_parse_embedding_input(item) for item in items]
    is_slow = len(inputs) > _MAX_TEXT_EXECUTOR_INPUTS or any(item.is_media for item in inputs)
    executor = state.media_executor if is_slow else state.text_executor
    return await executor.run_job(lambda: JsonResponse(_build_embeddings_response(state, body, inputs)))


def _unwrap_item(item: RequestItem, keys: tuple[str, ...]) -> tuple[str, str]:
    """Return the first of `keys` that has a string in `item`, and that string. Jina's raw base64 becomes a data URI."""
    if isinstance(item, str):
        return "text", item
    for key in keys:
        value = item.get(key)
        if isinstance(value, str):
            is_raw_base64 = key in ("image", "video") and len(value) > 64 and "." not in value
            if is_raw_base64 and not is_media_reference(value):
                value = f"data:;base64,{value}"
            return key, value
    raise InputError(f"An object in the list needs a string under one of: {', '.join(keys)}.")


def _may_list_media(document: str) -> bool:
    return is_media_reference(document) or "://" in document or ";base64," in document


def _select_library(state: ServerState, body: RerankRequest, documents: list[str]) -> Library | None:
    """Return the library in which `documents` are looked up, or None if they can all be read without an engine."""
    if body.library:
        return state.libraries.get_library(body.library)
    # The redacted URL of a hit cannot be fetched, so it needs a lookup.
    has_redacted_url = any(MASK in document for document in documents) and state.has_engine()
    is_media_only = all(is_media_reference(split_values(document)[0]) for document in documents)
    if is_media_only and not has_redacted_url:
        return None
    with suppress(InputError):
        return state.libraries.get_library(body.model)
    try:
        return state.libraries.get_library()
    except NotFoundError:
        if is_media_only:
            return None
        raise


def _build_rerank_response(state: ServerState, body: RerankRequest, documents: list[str]) -> Json:
    outcomes = score_documents(state, body.query, documents, _select_library(state, body, documents))
    hits = {index: outcome for index, outcome in enumerate(outcomes) if isinstance(outcome, ScoredHit)}
    errors = {index: outcome for index, outcome in enumerate(outcomes) if isinstance(outcome, str)}
    ranked_indices = [*sorted(hits, key=lambda index: -hits[index].hit.score), *errors]
    results = []
    for index in ranked_indices[: body.top_n]:
        # ML Commons casts the score to a double, so it must not be serialized as an integer.
        result: Json = {"index": index, "relevance_score": 0.0}
        if index in errors:
            result["error"] = errors[index]
        else:
            hit = explain_hit(hits[index]).to_json()
            result["relevance_score"] = float(hits[index].hit.score)
            result |= {key: hit[key] for key in _RESULT_HIT_KEYS if key in hit}
        if body.return_documents:
            item = body.documents[index]
            result["document"] = item if isinstance(item, dict) else {"text": item}
        results.append(result)
    return {
        "id": str(uuid.uuid4()),
        "model": body.model or "scenefind",
        "results": results,
        "meta": {"warnings": [f"Document {index}: {error}." for index, error in errors.items()]},
        "usage": {"total_tokens": len(body.query.split())},
    }


def _parse_embedding_input(item: RequestItem) -> _EmbeddingInput:
    key, value = _unwrap_item(item, (*_MEDIA_KEYS, "text"))
    if key in _MEDIA_KEYS or is_data_uri(value):
        return _EmbeddingInput(value, is_media=True)
    return _EmbeddingInput(normalize_query(value), is_media=False)


def _build_embeddings_response(state: ServerState, body: EmbeddingsRequest, inputs: list[_EmbeddingInput]) -> Json:
    encoder = state.space.encoder
    texts = [item.value for item in inputs if not item.is_media]
    text_vectors = dict(zip(texts, encoder.encode_texts(texts), strict=True))
    media_by_source = state.request_media.embed_sources([item.value for item in inputs if item.is_media], encoder)
    data = []
    for index, item in enumerate(inputs):
        if item.is_media:
            media = media_by_source[item.value]
            if isinstance(media, MediaError):
                raise InputError(f"Input {index} cannot be read: {media}.")
            vector = _average_frame_embeddings(media)
        else:
            vector = text_vectors[item.value]
        if body.dimensions not in (None, len(vector)):
            raise InputError(
                f"`dimensions` is {body.dimensions}, but the vectors have {len(vector)} dimensions and cannot be "
                "truncated."
            )
        is_base64 = body.encoding_format == "base64"
        embedding = base64.b64encode(vector.astype("<f4").tobytes()).decode() if is_base64 else vector.tolist()
        data.append({"object": "embedding", "index": index, "embedding": embedding})
    word_count = sum(len(text.split()) for text in texts)
    usage = {"prompt_tokens": word_count, "total_tokens": word_count}
    return {"object": "list", "model": encoder.id, "data": data, "usage": usage}


def _average_frame_embeddings(media: EmbeddedMedia) -> np.ndarray:
    """Return the normalized mean of the global embeddings of all frames, with shape (dimensions,)."""
    embeddings = np.concatenate([features.global_embeddings for features in media.segments])
    return normalize_vectors(embeddings.astype(np.float32).mean(axis=0))
