"""The quantization of region vectors."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from scenefind.linalg import normalize_vectors
from scenefind.schemas.features import Features


@settings(max_examples=20)
@given(seed=st.integers(0, 10_000))
def test_quantized_regions_stay_close_to_originals(seed):
    rng = np.random.default_rng(seed)
    regions = normalize_vectors(rng.normal(size=(20, 768)) + rng.normal(size=768)).astype(np.float32)
    blob = Features.from_frame(regions[0], regions, rng.random((20, 4)), (0, 0, 0)).to_bytes()
    features = Features.from_bytes(blob)
    scores = features.score_regions(regions)[0]
    assert np.diag(scores).min() > 0.95
    np.testing.assert_allclose(features.decode_regions(0) @ regions.T, scores, atol=1e-4)
