"""Builds the query that retrieves rows by their concept tags.

A global embedding misses small objects, and a k-NN search cannot require two objects. An inverted index can sum one tag
for each concept of a list, so it ranks a list of concepts as the reranker does.
"""

from dataclasses import dataclass

import numpy as np

from scenefind.encoders.space import EmbeddingSpace
from scenefind.ranking.concept_tags import TAG_LEVELS, encode_tag
from scenefind.ranking.encoded_query import EncodedQuery
from scenefind.ranking.formula import estimate_negation_penalties
from scenefind.schemas.json_types import Json

# The weighted sum that each tag level represents, and the one assumed for a row without a tag.
_LEVEL_SUMS = np.append((TAG_LEVELS[:-1] + TAG_LEVELS[1:]) / 2, TAG_LEVELS[-1])
_UNTAGGED_SUM = -0.2
_LEVEL_PENALTIES = estimate_negation_penalties(_LEVEL_SUMS)
_NEIGHBOR_COUNT = 4
_NEIGHBOR_INVERSE_TEMPERATURE = 10
_EXACT_MATCH_COSINE = 0.999
# Each concept needs one clause per level, and the engine's default limit is 1,024 clauses.
_MAX_CONCEPT_COUNT = 24


@dataclass(frozen=True)
class ConceptQuery:
    """A scoring clause for the `concepts` field."""

    clause: Json
    is_exact: bool
    """Whether every fragment is a concept of the phrase bank. Any other is replaced by its nearest concepts."""


def build_concept_query(space: EmbeddingSpace, query: EncodedQuery) -> ConceptQuery:
    """Score each row by its tags for the fragments of `query`.

    An engine's scores cannot be negative, so a row gains score for lacking a negated concept.
    """
    phrase_vectors = query.phrase_vectors[:_MAX_CONCEPT_COUNT]
    neighbor_limit = min(_NEIGHBOR_COUNT, _MAX_CONCEPT_COUNT // len(phrase_vectors))
    neighbors = [_find_nearest_concepts(space.concept_vectors @ vector)[:neighbor_limit] for vector in phrase_vectors]

    positive_clauses, negated_clauses = [], []
    for fragment_index, weighted_concepts in enumerate(neighbors):
        for concept_index, weight in weighted_concepts:
            if fragment_index < query.positive_count:
                level_scores = weight / query.positive_count * (_LEVEL_SUMS - _UNTAGGED_SUM)
                positive_clauses += _build_level_clauses(concept_index, level_scores)
            else:
                negated_clauses += _build_negation_clauses(concept_index, weight)

    required_clause = {"bool": {"should": positive_clauses}} if positive_clauses else {"match_all": {}}
    is_exact = not query.references and all(weighted_concepts[0][1] == 1 for weighted_concepts in neighbors)
    return ConceptQuery({"bool": {"must": required_clause, "should": negated_clauses}}, is_exact)


def _find_nearest_concepts(cosines: np.ndarray) -> list[tuple[int, float]]:
    """Return the index and weight of the nearest concepts. Only an exact match has a weight of 1."""
    nearest_indices = np.argsort(-cosines)[:_NEIGHBOR_COUNT]
    if cosines[nearest_indices[0]] > _EXACT_MATCH_COSINE:
        return [(int(nearest_indices[0]), 1)]
    weights = np.exp(_NEIGHBOR_INVERSE_TEMPERATURE * cosines[nearest_indices])
    return list(zip(nearest_indices.tolist(), (weights / weights.sum()).tolist(), strict=True))


def _list_concept_tags(concept_index: int) -> list[str]:
    return [str(encode_tag(concept_index, level)) for level in range(len(TAG_LEVELS))]


def _build_level_clauses(concept_index: int, level_scores: np.ndarray) -> list[Json]:
    return [
        _build_constant_score_clause({"term": {"concepts": tag}}, score)
        for tag, score in zip(_list_concept_tags(concept_index), level_scores, strict=True)
    ]


def _build_negation_clauses(concept_index: int, weight: float) -> list[Json]:
    max_penalty = _LEVEL_PENALTIES[-1]
    untagged_clause = {"bool": {"must_not": {"terms": {"concepts": _list_concept_tags(concept_index)}}}}
    return [
        *_build_level_clauses(concept_index, weight * (max_penalty - _LEVEL_PENALTIES)),
        _build_constant_score_clause(untagged_clause, weight * max_penalty),
    ]


def _build_constant_score_clause(filter_clause: Json, score: float) -> Json:
    return {"constant_score": {"filter": filter_clause, "boost": round(float(score), 6)}}
