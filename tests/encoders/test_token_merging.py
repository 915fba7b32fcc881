"""Token merging on random tensors."""

import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from scenefind.encoders.siglip.token_merging import TokenMerges, group_tokens


@given(seed=st.integers(0, 10_000), group_count=st.integers(1, 12))
def test_merge_tokens_preserves_every_patch_among_equal_tokens(seed, group_count):
    tokens = torch.from_numpy(np.random.default_rng(seed).integers(1, 3, (2, 12, 3)).astype(np.float32))
    groups = group_tokens(tokens, torch.ones(2, 12), group_count)
    merged_tokens, merges = TokenMerges.create_identity(tokens).merge_tokens(tokens, groups, group_count)
    assert merges.patch_counts.min() >= 1
    torch.testing.assert_close(merges.expand_to_patches(merged_tokens).sum(1), tokens.sum(1))
