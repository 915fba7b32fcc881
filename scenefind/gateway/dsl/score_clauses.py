"""Encodes documents and their scores as ordinary clauses, so that the engine needs no script."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from scenefind.gateway.caller_client import DocumentKey
from scenefind.schemas.json_types import Json

# With this many bits, their sum plus a keyword score still fits the 24-bit significand of the engine's floats.
_SCORE_BITS = 18


def build_ids_filter(documents: Iterable[DocumentKey]) -> Json:
    """Return a clause that matches exactly `documents`. An id alone could also match a document in another index."""
    ids_by_index = defaultdict(list)
    for index_name, document_id in documents:
        ids_by_index[index_name].append(document_id)
    index_clauses = [
        {"bool": {"filter": [{"term": {"_index": index_name}}, {"ids": {"values": sorted(document_ids)}}]}}
        for index_name, document_ids in sorted(ids_by_index.items())
    ]
    return {"bool": {"should": index_clauses}} if index_clauses else {"match_none": {}}


def build_constant_score_clause(clause: Json, score: float) -> Json:
    return {"constant_score": {"filter": clause, "boost": score}}


def quantize_scores(scores: Iterable[float], step: float) -> dict[float, int]:
    """Map each score to a positive multiple of `step`, raised where necessary to preserve the strict order.

    >>> quantize_scores([0.5, 1e-9, 1e-7, 1e-9], 0.01)
    {1e-09: 1, 1e-07: 2, 0.5: 50}
    """
    levels = {}
    level = 0
    for score in sorted(set(scores)):
        level = max(round(score / step), level + 1)
        levels[score] = level
    return levels


def encode_score_clauses(scores: Mapping[DocumentKey, float], max_score: float, scale: float) -> list[Json]:
    """Return one clause per bit. Their sum gives each document `scale` times its score, from 0 to `max_score`."""
    step = max_score / 2**_SCORE_BITS
    levels = quantize_scores(scores.values(), step)
    clauses = []
    for bit in range(_SCORE_BITS + 1):
        if documents := [document for document, score in scores.items() if (levels[score] >> bit) & 1]:
            clauses.append(build_constant_score_clause(build_ids_filter(documents), scale * step * 2**bit))
    return clauses
