"""The rerank stage: scores candidates with the formula. It needs no engine."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from scenefind.plugin_config.ranking_parameters import RankingParameters
from scenefind.ranking.encoded_query import EncodedQuery
from scenefind.ranking.formula import score_frames
from scenefind.ranking.moments import select_moments
from scenefind.ranking.segments import SegmentFeatures
from scenefind.schemas.media_types import MediaKind
from scenefind.schemas.search import Hit


@dataclass(frozen=True)
class Candidate:
    """A photo, or one segment of a video."""

    asset_id: str
    path: str
    kind: MediaKind
    segment: SegmentFeatures
    terms: frozenset[str] = frozenset()
    """The terms of the asset's file name, keywords and captions."""
    owner: str | None = None


@dataclass(frozen=True)
class ScoredHit:
    """A hit without its fragment matches, and the inputs from which `explanation.explain_hit` computes them."""

    hit: Hit
    segment: SegmentFeatures
    frame_index: int
    query: EncodedQuery
    ranking: RankingParameters


def score_candidates(
    candidates: Sequence[Candidate], query: EncodedQuery, ranking: RankingParameters
) -> list[ScoredHit]:
    """Return one hit for each photo and for each moment of each video, best first."""
    if query.media_kind is None:
        scored_hits = _score_with_query(candidates, query, ranking)
    else:
        scored_hits = []
        for kind in ("photo", "video"):
            if kind_query := query.select_for_kind(kind):
                kind_candidates = [candidate for candidate in candidates if candidate.kind == kind]
                scored_hits += _score_with_query(kind_candidates, kind_query, ranking)
    return sorted(scored_hits, key=lambda item: (-item.hit.score, item.hit.path, item.hit.id, item.hit.start))


def _score_with_query(
    candidates: Sequence[Candidate], query: EncodedQuery, ranking: RankingParameters
) -> list[ScoredHit]:
    segments = [candidate.segment for candidate in candidates]
    asset_terms = [query.expand_identifiers(candidate.terms) for candidate in candidates]
    scored_hits = []
    segments_by_video: defaultdict[str, list[tuple[Candidate, np.ndarray]]] = defaultdict(list)
    for candidate, frame_scores in zip(candidates, score_frames(segments, asset_terms, query, ranking), strict=True):
        if candidate.kind == "video":
            segments_by_video[candidate.asset_id].append((candidate, frame_scores))
        else:
            hit = Hit(candidate.asset_id, candidate.path, "photo", _round_score(frame_scores[0]), owner=candidate.owner)
            scored_hits.append(ScoredHit(hit, candidate.segment, 0, query, ranking))
    for scored_segments in segments_by_video.values():
        scored_hits += _create_moment_hits(scored_segments, query, ranking)
    return scored_hits


def _create_moment_hits(
    scored_segments: list[tuple[Candidate, np.ndarray]], query: EncodedQuery, ranking: RankingParameters
) -> Iterator[ScoredHit]:
    """Yield the moments of one video, given its candidates with their frame scores."""
    scored_segments = sorted(scored_segments, key=lambda pair: pair[0].segment.features.times[0, 0])
    segments = [candidate.segment for candidate, _ in scored_segments]
    frames = [(segment, frame_index) for segment in segments for frame_index in range(segment.frame_count)]
    scores = np.concatenate([frame_scores for _, frame_scores in scored_segments])
    times = np.concatenate([segment.features.times for segment in segments])
    video = scored_segments[0][0]
    for peak_index, start, end in select_moments(scores, times):
        hit = Hit(
            id=video.asset_id,
            path=video.path,
            kind="video",
            score=_round_score(scores[peak_index]),
            start=start,
            end=end,
            time=round(float(times[peak_index, 0]), 2),
            owner=video.owner,
        )
        yield ScoredHit(hit, *frames[peak_index], query, ranking)


def _round_score(score: float) -> float:
    """Round to five significant digits, so that very low scores keep their order."""
    return float(f"{score:.5g}")
