"""Encoding of scores as constant-score clauses."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from scenefind.gateway.dsl.score_clauses import encode_score_clauses


@given(st.lists(st.floats(0, 1), min_size=1, max_size=60), st.floats(0.01, 100))
def test_encode_score_clauses_preserves_order_in_float32(scores, scale):
    scores_by_document = {("index", str(position)): score for position, score in enumerate(scores)}
    sums = np.zeros(len(scores))
    for clause in encode_score_clauses(scores_by_document, max_score=1, scale=scale):
        document_ids = clause["constant_score"]["filter"]["bool"]["should"][0]["bool"]["filter"][1]["ids"]["values"]
        sums[list(map(int, document_ids))] += np.float32(clause["constant_score"]["boost"])
    sums = sums.astype(np.float32)
    assert (np.less.outer(sums, sums) == np.less.outer(scores, scores)).all()
    assert sums / scale == pytest.approx(scores, abs=1e-3)
