"""The quality measure of fragment sets."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from scenefind.linalg import normalize_vectors
from scenefind.ranking.set_pooling import compute_self_similarity


@given(seed=st.integers(0, 10_000), image_count=st.integers(3, 20))
def test_self_similarity_of_unrelated_images_is_near_zero_at_any_set_size(seed, image_count):
    vectors = normalize_vectors(np.random.default_rng(seed).normal(size=(image_count, 4096)))
    assert abs(compute_self_similarity(vectors)) < 0.04
