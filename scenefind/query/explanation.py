"""The explanation stage: finds the box, and in a video the time, at which each fragment matched."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from scenefind.query.rerank import ScoredHit
from scenefind.ranking.formula import compute_presence_probability, pool_regions
from scenefind.schemas.search import Box, Hit, Match

# A region is part of the object if its score is this fraction of the way from the median region's to the best one's.
_REGION_SCORE_FRACTION = 0.6
_BOX_SCALE = 255


def explain_hits(scored_hits: Iterable[ScoredHit]) -> list[Hit]:
    return [explain_hit(scored_hit) for scored_hit in scored_hits]


def explain_hit(scored_hit: ScoredHit) -> Hit:
    """Return the hit with the best match of each fragment. It rescores regions, so call it for returned hits only."""
    query, ranking, features = scored_hit.query, scored_hit.ranking, scored_hit.segment.features
    if not len(query.fragment_vectors):
        return scored_hit.hit
    region_scores = query.score_regions(features)
    is_in_context = scored_hit.segment.context_mask[scored_hit.frame_index, :, None]
    frame_scores = np.where(is_in_context, pool_regions(region_scores, ranking.top_k_mean_weight), -1)
    matches = []
    for fragment_index, text in enumerate(query.parsed.all_fragments):
        best_frame = int(frame_scores[:, fragment_index].argmax())
        probability = float(compute_presence_probability(frame_scores[best_frame, fragment_index], ranking))
        if fragment_index < query.positive_count:
            box = merge_best_boxes(region_scores[best_frame, :, fragment_index], features.boxes[best_frame])
            time = round(float(features.times[best_frame, 0]), 2) if scored_hit.hit.kind == "video" else None
            matches.append(Match(text, round(probability, 4), box, time))
        else:
            matches.append(Match(text, round(1 - probability, 4), negated=True))
    return replace(scored_hit.hit, fragments=tuple(matches))


def merge_best_boxes(scores: np.ndarray, boxes: np.ndarray) -> Box:
    """Return the best of `boxes` (regions, 4; 0..255), merged with the high-scoring boxes that are connected to it.

    >>> boxes = np.array([[0, 0, 51, 51], [51, 0, 102, 51], *[[204, 0, 255, 51]] * 5])
    >>> merge_best_boxes(np.array([9, 8, 8, 0, 0, 0, 0]), boxes)
    (0.0, 0.0, 0.4, 0.2)
    """
    order = np.argsort(-scores)
    median_score = scores[order[len(order) // 2]]
    min_score = median_score + _REGION_SCORE_FRACTION * (scores[order[0]] - median_score)
    selected_count = max(1, np.count_nonzero(scores >= min_score))
    (x0, y0, x1, y1), *remaining = boxes[order[:selected_count]].tolist()
    while adjacent := [box for box in remaining if box[0] <= x1 and box[2] >= x0 and box[1] <= y1 and box[3] >= y0]:
        remaining = [box for box in remaining if box not in adjacent]
        lefts, tops, rights, bottoms = zip(*adjacent, strict=True)
        x0, y0, x1, y1 = min(x0, *lefts), min(y0, *tops), max(x1, *rights), max(y1, *bottoms)
    x0, y0, x1, y1 = (round(edge / _BOX_SCALE, 3) for edge in (x0, y0, x1, y1))
    return x0, y0, x1, y1
