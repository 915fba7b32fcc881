"""Average and temporal pyramid pooling."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from scenefind.encoders.pooling import pool_frames
from scenefind.linalg import normalize_vectors


@given(frame_count=st.integers(1, 9), seed=st.integers(0, 99))
def test_pool_frames_swaps_pyramid_halves_for_reversed_frames(frame_count, seed):
    frames = normalize_vectors(np.random.default_rng(seed).normal(size=(frame_count, 8)))
    blocks = pool_frames(frames, "pyramid").reshape(3, 8)
    reversed_blocks = pool_frames(frames[::-1], "pyramid").reshape(3, 8)
    np.testing.assert_allclose(blocks, reversed_blocks[[0, 2, 1]], atol=1e-5)
    np.testing.assert_allclose(blocks[0] * 3**0.5, pool_frames(frames, "average"), atol=1e-5)
