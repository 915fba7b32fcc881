"""Merges the most similar tokens of an image inside the vision tower, so that later layers process fewer.

All shapes are static, so the operations export to every runtime.
"""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional

_MASK_COST = 1e4


def group_tokens(keys: Tensor, weights: Tensor, group_count: int) -> Tensor:
    """Return the group index (batch, tokens), below `group_count`, of each token of `keys` (batch, tokens, dim).

    As in Ward's method, the cost of merging two tokens grows with their distance and their `weights` (batch, tokens).
    The tokens that cost the most to merge with any earlier token become centers, and the others join the cheapest one.

    >>> keys = torch.tensor([[[1.0, 0.0], [0.0, 1.0], [1.0, 0.1], [0.1, 1.0]]])
    >>> group_tokens(keys, torch.ones(1, 4), 2).tolist()
    [[0, 1, 0, 1]]
    """
    keys = functional.normalize(keys, dim=-1)
    inverse_weights = weights.reciprocal()
    identity = torch.eye(keys.shape[1])
    # Subtracting the identity keeps each center in its group, even among equal tokens.
    costs = (1 - keys @ keys.transpose(-1, -2)) / (inverse_weights[:, None] + inverse_weights[..., None]) - identity
    centers = (costs + _MASK_COST * torch.ones_like(identity).triu()).amin(-1).topk(group_count).indices
    return costs.gather(1, centers[..., None].expand(-1, -1, len(identity))).argmin(1)


@dataclass(frozen=True)
class TokenMerges:
    """The mapping between the current tokens and the original patches."""

    patch_counts: Tensor
    """(batch, tokens): the number of patches in each token."""
    token_indices: Tensor
    """(batch, patches): the token of each patch."""

    @classmethod
    def create_identity(cls, tokens: Tensor) -> Self:
        """Return the mapping in which each of `tokens` (batch, tokens, dim) is one patch."""
        return cls(torch.ones(tokens.shape[:2]), torch.arange(tokens.shape[1]).expand(tokens.shape[:2]))

    @property
    def attention_bias(self) -> Tensor:
        """(batch, 1, 1, tokens). Added to attention logits, it weights each token by its number of patches."""
        return self.patch_counts.log()[:, None, None]

    def merge_tokens(self, tokens: Tensor, groups: Tensor, group_count: int) -> tuple[Tensor, Self]:
        """Return the patch-weighted mean (batch, group_count, dim) of `tokens` in each group, and the new mapping."""
        membership = (groups[:, None] == torch.arange(group_count)[:, None]) * self.patch_counts[:, None]
        patch_counts = membership.sum(-1)
        merged_tokens = membership / patch_counts[..., None] @ tokens
        return merged_tokens, type(self)(patch_counts, groups.gather(1, self.token_indices))

    def expand_to_patches(self, tokens: Tensor) -> Tensor:
        """Repeat `tokens` (batch, tokens, dim) for their patches: (batch, patches, dim)."""
        return tokens.flatten(0, 1)[self.token_indices + tokens.shape[1] * torch.arange(len(tokens))[:, None]]
