"""Ranking metrics. Each takes the 1-based ranks of a query's retrieved relevant items."""

from collections.abc import Sequence
from math import log2
from statistics import mean

_RECALL_CUTOFFS = (1, 5, 10)


def compute_average_precision(ranks: Sequence[int], relevant_count: int) -> float:
    """Return the average precision of a query that has `relevant_count` relevant items.

    >>> compute_average_precision([1, 4], 3)  # (1/1 + 2/4) / 3
    0.5
    """
    return sum(hit_count / rank for hit_count, rank in enumerate(sorted(ranks), 1)) / relevant_count


def compute_ndcg(ranks: Sequence[int], relevant_count: int, depth: int) -> float:
    """Return the normalized discounted cumulative gain of the top `depth` hits, for binary relevance.

    >>> compute_ndcg([3], 1, 10)
    0.5
    """
    ideal_gain = sum(1 / log2(rank + 1) for rank in range(1, min(relevant_count, depth) + 1))
    return sum(1 / log2(rank + 1) for rank in ranks if rank <= depth) / ideal_gain


def summarize_ranks(queries: Sequence[tuple[Sequence[int], int]], depth: int) -> dict[str, float]:
    """Return R@K, mAP and NDCG in percent, and the mean rank of the first relevant hit.

    Each of `queries` is (ranks, relevant count). A query with no relevant hit in the top `depth` has rank `depth + 1`.

    >>> summarize_ranks([([1], 1), ([], 1)], 10)
    {'r@1': 50.0, 'r@5': 50.0, 'r@10': 50.0, 'map': 50.0, 'ndcg': 50.0, 'mean_rank': 6.0}
    """
    fractions = {f"r@{k}": mean(any(rank <= k for rank in ranks) for ranks, _ in queries) for k in _RECALL_CUTOFFS}
    fractions["map"] = mean(compute_average_precision(ranks, relevant_count) for ranks, relevant_count in queries)
    fractions["ndcg"] = mean(compute_ndcg(ranks, relevant_count, depth) for ranks, relevant_count in queries)
    percentages = {name: round(100.0 * fraction, 1) for name, fraction in fractions.items()}
    mean_rank = mean(float(min(ranks, default=depth + 1)) for ranks, _ in queries)
    return percentages | {"mean_rank": round(mean_rank, 2)}
