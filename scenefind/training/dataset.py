"""Media items and their captions as arrays, and the retrieval metrics of a score matrix over them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from scenefind.training.metrics import summarize_ranks


@dataclass(frozen=True)
class PairDataset:
    """Embedded media items (photos or videos), embedded captions, and the true pairs among them."""

    frames: list[np.ndarray]
    """For each item, its global embeddings (frames, dim)."""
    texts: np.ndarray
    """(distinct texts, text dim)"""
    relevance: csr_array
    """bool (items, texts): True where the text describes the item. Items can share a text, such as a class label."""

    @classmethod
    def from_captions(cls, frames: list[np.ndarray], texts: np.ndarray, text_indices: Sequence[Sequence[int]]) -> Self:
        """Build a dataset in which `text_indices[i]` are the rows of `texts` that describe item i."""
        rows = [item_index for item_index, indices in enumerate(text_indices) for _ in indices]
        columns = [text_index for indices in text_indices for text_index in indices]
        relevance = csr_array((np.ones(len(rows), bool), (rows, columns)), shape=(len(frames), len(texts)))
        return cls(frames, texts, relevance)

    def select_items(self, item_indices: np.ndarray) -> Self:
        """Return the subset with the items at `item_indices` and only the texts that describe them."""
        relevance = self.relevance[item_indices]
        text_indices = np.unique(relevance.indices)
        frames = [self.frames[index] for index in item_indices]
        return type(self)(frames, self.texts[text_indices], relevance[:, text_indices])


def compute_ranks(scores: np.ndarray, relevance: np.ndarray) -> list[list[int]]:
    """Return, for each row of `scores`, the 1-based ranks of its relevant columns. In a tie they rank last.

    >>> compute_ranks(np.array([[0.1, 0.5, 0.5]]), np.array([[True, True, False]]))
    [[2, 3]]
    """
    ranks = []
    for row_scores, is_relevant in zip(scores, relevance, strict=True):
        order = np.lexsort((is_relevant, -row_scores))
        ranks.append((np.flatnonzero(is_relevant[order]) + 1).tolist())
    return ranks


def compute_metrics(scores: np.ndarray, pairs: PairDataset) -> dict[str, dict[str, float]]:
    """Return R@K, mAP, NDCG and mean rank in both retrieval directions, for `scores` (items, texts)."""
    relevance = pairs.relevance.toarray()
    return {
        "text_to_media": _compute_row_metrics(scores.T, relevance.T),
        "media_to_text": _compute_row_metrics(scores, relevance),
    }


def _compute_row_metrics(scores: np.ndarray, relevance: np.ndarray) -> dict[str, float]:
    """Return the metrics with each row of `scores` as a query."""
    return summarize_ranks([(ranks, len(ranks)) for ranks in compute_ranks(scores, relevance)], depth=scores.shape[1])


def compute_reciprocal_ranks(scores: np.ndarray, pairs: PairDataset) -> np.ndarray:
    """Return (items,): each item's reciprocal rank, averaged over both retrieval directions.

    From text to media, it is the mean over the item's texts. From media to text, it is that of its best text.
    """
    relevance = pairs.relevance.toarray()
    text_to_media = np.array([1 / ranks[0] for ranks in compute_ranks(scores.T, relevance.T)])
    media_to_text = np.array([1 / ranks[0] for ranks in compute_ranks(scores, relevance)])
    return (relevance @ text_to_media / relevance.sum(1) + media_to_text) / 2
