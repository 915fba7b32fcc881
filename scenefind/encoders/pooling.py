"""Pools the frame or shot vectors of a video into one f(x) (Naha and Wang 2016, section III-A)."""

import numpy as np

from scenefind.linalg import normalize_vectors

POOLING_BLOCK_COUNTS = {"average": 1, "pyramid": 3}


def pool_frames(frames: np.ndarray, pooling: str) -> np.ndarray:
    """Pool `frames` (frames, dim), in chronological order, into a unit vector.

    "average" is their mean, and "pyramid" appends the mean of each half. The middle frame of an odd count belongs to
    both halves, so a photo has three equal blocks.

    >>> (pool_frames(np.eye(2), "pyramid") * 3**0.5).round(2)
    array([0.71, 0.71, 1.  , 0.  , 0.  , 1.  ], dtype=float32)
    """
    half_count = (len(frames) + 1) // 2
    spans = (frames, frames[:half_count], frames[-half_count:])[: POOLING_BLOCK_COUNTS[pooling]]
    return np.concatenate([normalize_vectors(span.mean(0, dtype=np.float32)) for span in spans]) / len(spans) ** 0.5
