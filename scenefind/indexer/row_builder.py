"""Derives an asset's rows of the `vectors` index from its stored features."""

import math
from collections.abc import Iterator, Mapping

from scenefind.encoders.space import EmbeddingSpace
from scenefind.query.filters import format_metadata_term
from scenefind.ranking.concept_tags import compute_shot_tags
from scenefind.ranking.segments import SegmentFeatures
from scenefind.schemas.assets import Asset
from scenefind.schemas.features import SEGMENT_SECONDS, Features
from scenefind.schemas.json_types import Json
from scenefind.storage.asset_terms import build_asset_terms
from scenefind.storage.blob_index import build_features_key
from scenefind.storage.serializers import encode_path
from scenefind.storage.store import Store

_MAX_REMAINDER_SECONDS = 5


def count_segments(duration: float | None) -> int:
    """Return the segment count for `duration` seconds. The last segment includes a remainder of up to 5 seconds."""
    return max(1, math.ceil(((duration or 0) - _MAX_REMAINDER_SECONDS) / SEGMENT_SECONDS))


def build_features_keys(asset: Asset, encoder_id: str) -> list[str]:
    """Return the blob key of the features of each segment of `asset`."""
    content_hash = asset.content_hash or ""
    return [build_features_key(content_hash, encoder_id, index) for index in range(count_segments(asset.duration))]


def is_searchable(asset: Asset) -> bool:
    """Return whether `asset` should have rows. That includes an indexed file that is temporarily unreachable."""
    return asset.state == "done" or (asset.state == "failed" and not asset.version and asset.content_hash is not None)


def build_rows(
    store: Store, space: EmbeddingSpace, asset: Asset, prefetched_blobs: Mapping[str, bytes]
) -> Iterator[Json]:
    """Yield one row for a photo, or one per shot of a video.

    Features that are not in `prefetched_blobs` are fetched from `store`. Raises `KeyError` if any are missing.
    """
    space = space.select_for_kind(asset.kind)
    asset_fields = _build_asset_fields(asset)
    keys = build_features_keys(asset, space.encoder.id)
    for segment_index, blob in enumerate(store.blobs.stream_blobs(keys, prefetched_blobs)):
        if blob is None:
            raise KeyError(keys[segment_index])
        if not blob:
            continue  # The segment has no decodable frames.
        features = Features.from_bytes(blob)
        shot_tags = []
        if space.has_concept_tags:
            shot_tags = compute_shot_tags(SegmentFeatures.from_features(features, space), space)
        for shot_index, frame_indices in enumerate(features.group_frames_by_shot()):
            yield asset_fields | {
                "id": f"{asset.id}:{segment_index}:{shot_index}",
                "stretch": segment_index,
                "times": features.times[frame_indices[0], 1:].tolist(),
                "concepts": shot_tags[shot_index] if shot_tags else [],
                str(asset.kind): space.project_images(space.pool_frames(features.global_embeddings[frame_indices])),
            }


def _build_asset_fields(asset: Asset) -> Json:
    """Return the fields that all rows of `asset` share. Labels are predictions, so they are excluded from `words`."""
    source = encode_path(asset.source)
    metadata_pairs = [*(asset.fields | asset.labels).items(), *(("keyword", keyword) for keyword in asset.keywords)]
    return {
        "asset": asset.id,
        "source": source,
        "content": asset.content_hash,
        "kind": asset.kind,
        "owner": asset.owner,
        "taken": asset.taken,
        "folders": [source[:index] for index, character in enumerate(source) if character == "/"],
        "metadata": [format_metadata_term(name, value) for name, value in metadata_pairs],
        "words": " ".join(build_asset_terms(asset)),
    }
