"""Loss functions over the `scores` (pairs, pairs) of a batch: item i against text j, with true pairs on the diagonal.

`negative_mask` marks the true negatives. Each loss covers both directions, so one W ranks both texts and media.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

_MASKED_SCORE = -1e4


def _compute_gaps(scores: Tensor, negative_mask: Tensor, reduce_negatives: Callable[[Tensor, int], Tensor]) -> Tensor:
    """Return (2 * pairs,): the reduced negative scores minus the true pair's score, by column and then by row."""
    negative_scores = scores.masked_fill(~negative_mask, _MASKED_SCORE)
    return torch.cat([reduce_negatives(negative_scores, axis) - scores.diagonal() for axis in (0, 1)])


def compute_margin_loss(scores: Tensor, negative_mask: Tensor) -> Tensor:
    """Return the hinge loss with margin 1 against the hardest negative: the slack of equation 2 of Naha and Wang.

    >>> scores = torch.tensor([[2.0, 1.5], [0.0, 2.0]])
    >>> compute_margin_loss(scores, ~torch.eye(2, dtype=torch.bool)).item()  # (0.5 + 0.5) / 4
    0.25
    """
    return (1 + _compute_gaps(scores, negative_mask, torch.amax)).relu().mean()


def compute_contrastive_loss(scores: Tensor, negative_mask: Tensor) -> Tensor:
    """Return the softmax cross-entropy of the true pair against the negatives.

    >>> round(compute_contrastive_loss(torch.zeros(2, 2), ~torch.eye(2, dtype=torch.bool)).item(), 3)  # ln 2
    0.693
    """
    return functional.softplus(_compute_gaps(scores, negative_mask, torch.logsumexp)).mean()


LOSSES = {"contrastive": compute_contrastive_loss, "margin": compute_margin_loss}
