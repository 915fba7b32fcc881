"""The merging of patches into regions."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from scenefind.encoders.siglip.regions import merge_patches
from scenefind.linalg import normalize_vectors


@settings(max_examples=20)
@given(seed=st.integers(0, 10_000), outlier_index=st.integers(0, 195))
def test_merge_patches_gives_outlier_patch_a_separate_region_and_box(seed, outlier_index):
    rng = np.random.default_rng(seed)
    patches = normalize_vectors(rng.normal(size=64) + 0.05 * rng.normal(size=(196, 64))).astype(np.float32)
    patches[outlier_index] = normalize_vectors(rng.normal(size=64))
    regions, boxes = merge_patches(patches, 8)
    row, column = divmod(outlier_index, 14)
    box = boxes[(regions @ patches[outlier_index]).argmax()]
    np.testing.assert_allclose(box * 14, [column, row, column + 1, row + 1])
