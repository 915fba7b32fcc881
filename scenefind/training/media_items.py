"""Loads or computes the per-frame global embeddings of photos and videos, for training and the applications."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import batched, chain
from pathlib import Path
from typing import Self

import numpy as np

from scenefind.encoders.base import Encoder
from scenefind.errors import InputError, MediaError
from scenefind.indexer.embedding import embed_segment, inspect_file
from scenefind.indexer.row_builder import build_features_keys
from scenefind.media.decoder_pool import DecoderPool
from scenefind.schemas.assets import Asset
from scenefind.schemas.features import Features
from scenefind.storage.store import Store

_ASSET_BATCH_SIZE = 50


@dataclass(frozen=True)
class MediaItem:
    """An embedded photo or video. `asset_id` is None unless it was loaded as an asset of a library."""

    path: str
    kind: str
    global_embeddings: np.ndarray
    """(frames, dim)"""
    asset_id: str | None = None

    @classmethod
    def from_segments(
        cls, path: str, kind: str | None, segments: Iterable[Features], asset_id: str | None = None
    ) -> Self:
        """Concatenate the global embeddings of `segments`. Raises `InputError` if there are no segments."""
        # A view would keep the segment's much larger region data in memory.
        embeddings = [features.global_embeddings.copy() for features in segments]
        if not embeddings:
            raise InputError(f"{path} has no embedded frames.")
        return cls(path, str(kind), np.concatenate(embeddings), asset_id)


def load_stored_items(store: Store, encoder_id: str, assets: Iterable[Asset]) -> Iterator[tuple[Asset, MediaItem]]:
    """Yield each of `assets` that has stored frames for `encoder_id`, with its item. No media is decoded."""
    for batch in batched(assets, _ASSET_BATCH_SIZE):
        first_blobs = store.blobs.get_blobs(build_features_keys(asset, encoder_id)[0] for asset in batch)
        for asset in batch:
            first_key, *remaining_keys = build_features_keys(asset, encoder_id)
            if first_key not in first_blobs:
                continue
            # One request per segment bounds the memory use for a long video.
            blobs = chain([first_blobs[first_key]], (store.blobs.get_blobs([key]).get(key) for key in remaining_keys))
            # The blob of a segment with no readable frame is empty. That can be any segment, including the first.
            segments = (Features.from_bytes(blob) for blob in blobs if blob)
            if (first_segment := next(segments, None)) is not None:
                all_segments = chain([first_segment], segments)
                yield asset, MediaItem.from_segments(asset.source, asset.kind, all_segments, asset.id)


def embed_segments(asset: Asset, path: Path, encoder: Encoder, decoders: DecoderPool) -> Iterator[Features]:
    """Yield the features of each segment of the file `path` that has a readable frame. Nothing is stored."""
    for segment_index, key in enumerate(build_features_keys(asset, encoder.id)):
        if blob := embed_segment(asset, path, segment_index, decoders, encoder)[key]:
            yield Features.from_bytes(blob)


def embed_file(path: Path, encoder: Encoder, decoders: DecoderPool, store: Store | None) -> MediaItem:
    """Embed the file `path`, indexed or not, or reuse the features that `store` has for its content hash.

    Raises `InputError` if the file cannot be read or decoded.
    """
    try:
        asset = inspect_file(Asset(id="", source=str(path)), path.absolute(), decoders)
        keys = build_features_keys(asset, encoder.id)
        # A video that is still being indexed has only some of its segments.
        if store and store.blobs.find_existing_keys(keys) == set(keys):
            for _, stored_item in load_stored_items(store, encoder.id, [asset]):
                return MediaItem(str(path), stored_item.kind, stored_item.global_embeddings)
        return MediaItem.from_segments(str(path), asset.kind, embed_segments(asset, path.absolute(), encoder, decoders))
    except MediaError as error:
        raise InputError(f"{path} cannot be used: {error}.") from None
