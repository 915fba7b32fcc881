"""The selection of moments from per-frame scores."""

from itertools import pairwise

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from scenefind.ranking.moments import select_moments


@given(scores=st.lists(st.floats(0, 1), min_size=1, max_size=80))
def test_select_moments_returns_disjoint_moments_by_descending_score(scores):
    times = np.array([[2 * index + 1, 2 * index, 2 * index + 2] for index in range(len(scores))], float)
    moments = list(select_moments(np.array(scores), times))
    peak_scores = [scores[peak_index] for peak_index, _, _ in moments]
    assert peak_scores[0] == max(scores)
    assert peak_scores == sorted(peak_scores, reverse=True)
    spans = sorted((start, end) for _, start, end in moments)
    assert all(end <= next_start for (_, end), (next_start, _) in pairwise(spans))
    assert all(start <= times[peak_index, 0] <= end for peak_index, start, end in moments)
