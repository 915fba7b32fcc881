"""The stored features of a photo or a video segment, prepared for scoring."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from scenefind.encoders.space import EmbeddingSpace
from scenefind.linalg import normalize_vectors
from scenefind.schemas.features import Features

_OBJECT_OVERHEAD_BYTES = 2000


@dataclass(frozen=True)
class SegmentFeatures:
    """The frames of a photo or a video segment, each with the context of its neighboring frames."""

    features: Features
    context_embeddings: np.ndarray
    """(frames, dim): each frame's global embedding, blended with those of its neighbors."""
    context_mask: np.ndarray
    """bool (frames, frames): whether two frames are within `context_seconds` of each other."""
    space: EmbeddingSpace

    @classmethod
    def from_features(cls, features: Features, space: EmbeddingSpace) -> Self:
        space = space.select_for_kind("video" if features.times.any() else "photo")
        embeddings = features.global_embeddings.astype(np.float32)
        frame_times = features.times[:, 0]
        context_mask = np.abs(frame_times[:, None] - frame_times) <= space.ranking.context_seconds
        weight = space.ranking.context_weight
        if space.pooling == "pyramid":
            pooled_neighbors = np.stack([space.pool_frames(embeddings[is_neighbor]) for is_neighbor in context_mask])
            embeddings = (1 - weight) * space.tile_for_temporal_pyramid(embeddings) + weight * pooled_neighbors
        elif len(embeddings) > 1:
            pooled_neighbors = normalize_vectors(context_mask.astype(np.float32) @ embeddings)
            embeddings = (1 - weight) * embeddings + weight * pooled_neighbors
        return cls(features, embeddings, context_mask, space)

    @cached_property
    def hub_biases(self) -> np.ndarray:
        """(frames,). It is lazy, because a list query does not need it."""
        return self.space.compute_hub_bias(self.context_embeddings)

    @property
    def frame_count(self) -> int:
        return len(self.context_embeddings)

    @property
    def is_video(self) -> bool:
        return bool(self.features.times[0, 2])

    @property
    def nbytes(self) -> int:
        return self.features.nbytes + self.context_embeddings.nbytes + _OBJECT_OVERHEAD_BYTES
