"""The score formula. Each term is defined once here, and every score in the product is composed from these terms.

    weighted_sum = sentence term                    weights.sentence * (sentence . frame) - weights.hub * hub bias
                 - weights.fragments * mean of the positive fragments' absence penalties
    score        = sigmoid(weights.slope * (weighted_sum - weights.midpoint) - sum of the negation penalties)

Both penalties are functions of a fragment score: the similarity of a fragment to the best regions of a frame and of
its neighboring frames.
"""

from collections.abc import Sequence

import numpy as np

from scenefind.encoders.space import EmbeddingSpace
from scenefind.plugin_config.ranking_parameters import RankingParameters, ScoreWeights
from scenefind.ranking.encoded_query import EncodedQuery
from scenefind.ranking.segments import SegmentFeatures

_TOP_REGION_COUNT = 4
# A fragment whose terms are in an asset's name, captions or keywords scores at least this multiple of
# `presence_threshold`.
_LEXICAL_MATCH_FACTOR = 1.4
# The minimum score, before negation, of an asset that has every term of the positive fragments.
_LEXICAL_SCORE_FLOOR = 0.7
# The parameters of `estimate_negation_penalties`, in units of the weighted sum.
_TAG_NEGATION_THRESHOLD = -0.05
_TAG_NEGATION_WEIGHT = 0.4
_TAG_SOFTPLUS_BETA = 25


def score_frames(
    segments: Sequence[SegmentFeatures],
    asset_terms: Sequence[frozenset[str]],
    query: EncodedQuery,
    ranking: RankingParameters,
) -> list[np.ndarray]:
    """Return the scores (frames,) in 0..1 of each segment. `asset_terms` holds the terms of each segment's asset."""
    if not segments:
        return []
    frame_counts = [segment.frame_count for segment in segments]
    weighted_sums = _score_sentence(segments, query, ranking)
    negation_penalties = np.zeros_like(weighted_sums)

    if len(query.fragment_vectors):
        fragment_scores = np.concatenate([score_fragments(segment, query, ranking) for segment in segments])
        positive_scores, negated_scores = np.hsplit(fragment_scores, [query.positive_count])
        negation_penalties = compute_negation_penalty(negated_scores, ranking).sum(1)
        if query.positive_count:
            has_lexical_match = np.repeat([query.match_fragment_terms(terms) for terms in asset_terms], frame_counts, 0)
            raised_scores = np.maximum(positive_scores, _LEXICAL_MATCH_FACTOR * ranking.presence_threshold)
            positive_scores = np.where(has_lexical_match, raised_scores, positive_scores)
            weighted_sums -= compute_absence_penalty(positive_scores, query.weights, ranking) @ query.fragment_weights

    # Terms are evidence for the positive fragments only, so the floor applies before the negation penalties.
    score_floors = np.repeat([query.match_all_terms(terms) for terms in asset_terms], frame_counts)
    score_floors = score_floors * _LEXICAL_SCORE_FLOOR
    floor_log_odds = np.log(score_floors / (1 - score_floors) + 1e-300)
    log_odds = np.logaddexp(compute_log_odds(weighted_sums, query.weights), floor_log_odds)
    return np.split(compute_sigmoid(log_odds - negation_penalties), np.cumsum(frame_counts)[:-1])


def score_fragments(segment: SegmentFeatures, query: EncodedQuery, ranking: RankingParameters) -> np.ndarray:
    """Return the fragment scores (frames, fragments) of `segment`."""
    frame_scores = pool_regions(query.score_regions(segment.features), ranking.top_k_mean_weight)
    list_item_count = query.positive_count if query.parsed.is_list else 0
    return _pool_context_frames(frame_scores, segment.context_mask, list_item_count)


def score_concepts(segment: SegmentFeatures, space: EmbeddingSpace) -> np.ndarray:
    """Return the weighted sums (frames, concepts) that each concept of the phrase bank gets as a list of one item.

    A longer list gets the mean of its items' sums. The result determines the stored concept tags.
    """
    region_scores = np.stack(
        [space.concept_vectors @ segment.features.decode_regions(index).T for index in range(segment.frame_count)]
    )
    frame_scores = pool_regions(region_scores.mT, space.ranking.top_k_mean_weight)
    fragment_scores = _pool_context_frames(frame_scores, segment.context_mask, len(space.concept_vectors))
    return combine_concept_scores(segment.context_embeddings, fragment_scores, space)


def combine_concept_scores(
    context_embeddings: np.ndarray, fragment_scores: np.ndarray, space: EmbeddingSpace
) -> np.ndarray:
    """Return `score_concepts` for `context_embeddings` (frames, dim) and `fragment_scores` (frames, concepts)."""
    weights = space.ranking.list_weights
    similarities = context_embeddings @ space.tile_for_temporal_pyramid(space.concept_vectors).T
    # A profile with concept tags applies no hub bias to lists.
    sentence_terms = compute_sentence_term(similarities, 0, weights)
    return sentence_terms - compute_absence_penalty(fragment_scores, weights, space.ranking)


def estimate_scene_scores(sentence_terms: np.ndarray, ranking: RankingParameters) -> np.ndarray:
    """Return scores in 0..1 that approximate those of a search, using `sentence_terms` as the fragment scores."""
    weights = ranking.scene_weights
    weighted_sums = sentence_terms - compute_absence_penalty(sentence_terms, weights, ranking)
    return compute_sigmoid(compute_log_odds(weighted_sums, weights))


def estimate_negation_penalties(concept_sums: np.ndarray) -> np.ndarray:
    """Approximate `compute_negation_penalty` from results of `score_concepts`, which is all that a tag stores."""
    return _TAG_NEGATION_WEIGHT * compute_softplus(concept_sums - _TAG_NEGATION_THRESHOLD, _TAG_SOFTPLUS_BETA)


def compute_sentence_term(
    similarities: np.ndarray, hub_biases: np.ndarray | float, weights: ScoreWeights
) -> np.ndarray:
    """Return the weighted similarity of a sentence to images, corrected for images that resemble every sentence."""
    return weights.sentence * similarities - weights.hub * hub_biases


def compute_absence_penalty(
    fragment_scores: np.ndarray, weights: ScoreWeights, ranking: RankingParameters
) -> np.ndarray:
    """Return what positive fragments subtract from the weighted sum for scoring below `presence_threshold`."""
    return weights.fragments * compute_softplus(ranking.presence_threshold - fragment_scores, ranking.softplus_beta)


def compute_negation_penalty(fragment_scores: np.ndarray, ranking: RankingParameters) -> np.ndarray:
    """Return what negated fragments subtract from the log-odds for scoring above `negation_threshold`."""
    excess = fragment_scores - ranking.negation_threshold
    return ranking.negation_weight * compute_softplus(excess, ranking.softplus_beta)


def compute_presence_probability(fragment_scores: np.ndarray, ranking: RankingParameters) -> np.ndarray:
    """Map fragment scores to the values in 0..1 that a `Match` reports."""
    return compute_sigmoid(ranking.softplus_beta * (fragment_scores - ranking.negation_threshold))


def compute_log_odds(weighted_sums: np.ndarray, weights: ScoreWeights) -> np.ndarray:
    return weights.slope * (weighted_sums - weights.midpoint)


def compute_sigmoid(values: np.ndarray) -> np.ndarray:
    """Return `1 / (1 + exp(-values))` as float64, without overflow."""
    return np.exp(-np.logaddexp(0, -np.asarray(values, np.float64)))


def compute_softplus(values: np.ndarray, beta: float) -> np.ndarray:
    """Return a smooth `max(values, 0)`. A higher `beta` makes the corner sharper.

    >>> compute_softplus(np.array([-1.0, 0.0, 1.0]), 25).round(3).tolist()
    [0.0, 0.028, 1.0]
    """
    return np.logaddexp(0, beta * values) / beta


def pool_regions(region_scores: np.ndarray, top_k_mean_weight: float) -> np.ndarray:
    """Reduce (frames, regions, fragments) to (frames, fragments): a blend of the maximum and the top four's mean.

    >>> pool_regions(np.array([[[0.0], [0.1], [0.2], [0.3], [0.6]]]), 0.5).round(2).tolist()
    [[0.45]]
    """
    top_scores = np.sort(region_scores, axis=1)[:, -_TOP_REGION_COUNT:]
    return (1 - top_k_mean_weight) * top_scores[:, -1] + top_k_mean_weight * top_scores.mean(1)


def _score_sentence(segments: Sequence[SegmentFeatures], query: EncodedQuery, ranking: RankingParameters) -> np.ndarray:
    """Return the sentence term of every frame of `segments`, plus the offsets for videos and for several fragments."""
    weights = query.weights
    similarities = np.concatenate([segment.context_embeddings for segment in segments]) @ query.sentence_vector
    is_video = np.repeat([segment.is_video for segment in segments], [segment.frame_count for segment in segments])
    # Hub biases are computed lazily, so they are read only if they have a weight.
    hub_biases = np.concatenate([segment.hub_biases for segment in segments]) if weights.hub else 0.0
    weighted_sums = compute_sentence_term(similarities, hub_biases, weights)
    if weights.hub:
        weighted_sums -= is_video * weights.video_hub * (hub_biases - ranking.mean_hub_bias)
    weighted_sums += is_video * weights.video_offset
    if query.positive_count > 1:
        weighted_sums += weights.multi_fragment_offset
    return weighted_sums


def _pool_context_frames(frame_scores: np.ndarray, context_mask: np.ndarray, list_item_count: int) -> np.ndarray:
    """Return the maximum of `frame_scores` (frames, fragments) over the neighbors of each frame.

    The first `list_item_count` fragments should be in the frame itself, so they get the mean of both scores.
    """
    if len(frame_scores) == 1:
        return frame_scores
    context_scores = np.where(context_mask[..., None], frame_scores, -1).max(1)
    context_scores[:, :list_item_count] = (context_scores[:, :list_item_count] + frame_scores[:, :list_item_count]) / 2
    return context_scores
