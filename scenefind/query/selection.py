"""The selection stage: applies the score threshold and the limit."""

from scenefind.query.rerank import ScoredHit
from scenefind.schemas.search import SearchRequest

# If the top hit reaches TOP_HIT_THRESHOLD, every hit that reaches HIT_THRESHOLD matches. Otherwise none does.
TOP_HIT_THRESHOLD = 0.5
HIT_THRESHOLD = 0.29
# With fewer hits than this a false positive is less likely, so the top hit's threshold falls towards HIT_THRESHOLD.
_FULL_THRESHOLD_HIT_COUNT = 50


def select_hits(scored_hits: list[ScoredHit], request: SearchRequest) -> list[ScoredHit]:
    """Return those of `scored_hits`, which are sorted by score, that answer `request`."""
    matching_hits = apply_threshold(scored_hits) if request.apply_threshold else scored_hits
    return matching_hits[: request.limit]


def apply_threshold(scored_hits: list[ScoredHit]) -> list[ScoredHit]:
    """Return those of `scored_hits`, which are sorted by score, that match. The result may be empty."""
    fraction = min(1, len(scored_hits) / _FULL_THRESHOLD_HIT_COUNT)
    top_hit_threshold = HIT_THRESHOLD + (TOP_HIT_THRESHOLD - HIT_THRESHOLD) * fraction
    if not scored_hits or scored_hits[0].hit.score < top_hit_threshold:
        return []
    return [item for item in scored_hits if item.hit.score >= HIT_THRESHOLD]
