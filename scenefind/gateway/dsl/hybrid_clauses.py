"""Builds the clauses that replace the user's. Keyword scores are unchanged, and all other scores are scaled to them.

The weights in this module are in log-odds of the visual score.
"""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from scenefind.gateway.caller_client import DocumentKey, DocumentScope
from scenefind.gateway.dsl.clause_finder import ClauseLocation
from scenefind.gateway.dsl.explicit_clauses import ExplicitClause
from scenefind.gateway.dsl.score_clauses import build_constant_score_clause, build_ids_filter, encode_score_clauses
from scenefind.gateway.match_selection import MatchSelection
from scenefind.schemas.json_types import Json
from scenefind.schemas.parsed_query import ParsedQuery

_BEST_KEYWORD_WEIGHT = 3
"""The weight of the best keyword match in the index."""
_ALL_WORDS_BONUS = 6
"""The bonus for a document that contains every word of the query."""
_EXACT_MATCH_BONUS = 48
"""The bonus for a field that equals the query. It exceeds the sum of all other weights."""
_LOG_ODDS_FLOOR = -6
_MAX_VISUAL_WEIGHT = 24
_EXACT_CANDIDATE_COUNT = 50
_MAX_EXACT_VALUE_LENGTH = 2000


@dataclass(frozen=True)
class KeywordMatches:
    """The outcome of the keyword search for a clause group."""

    clauses: list[Json]
    """The clause of each location, without the negated words."""
    full_text_clause: Json
    """Matches the documents that contain the complete query text."""
    has_negation: bool
    max_score: float
    exact_documents: list[DocumentKey]
    """The documents with a searched field that equals the query."""


async def find_keyword_matches(
    locations: list[ClauseLocation], parsed_query: ParsedQuery, scope: DocumentScope
) -> KeywordMatches:
    """Run the keyword search of `locations`, after removing the negated words from their clauses in place.

    `scope` must have no filters, so that a document's score does not depend on them.
    """
    text_clauses = [clause for location in locations for clause in location.text_clauses]
    text = text_clauses[0].text
    fields = sorted({name.partition("^")[0] for clause in text_clauses for name in clause.fields or ["*"]})
    match_options: Json = {"query": text, "lenient": True}
    if "*" not in fields:
        match_options["fields"] = fields
    all_words_clause = {"multi_match": match_options | {"operator": "and"}}
    phrase_clause = {"multi_match": match_options | {"type": "phrase"}}

    clauses = [location.clause for location in locations]
    has_negation = bool(parsed_query.negated_fragments)
    if has_negation:
        for clause in text_clauses:
            clause.replace_text(parsed_query.sentence)
        if not parsed_query.sentence and not any(clause.excluded_words for clause in text_clauses):
            clauses = [{"match_none": {}} for _ in locations]
    top_hit_options = {"size": 1, "_source": False, "track_total_hits": False}
    response = await scope.search_documents({"bool": {"should": clauses}}, top_hit_options)
    return KeywordMatches(
        clauses=clauses,
        full_text_clause=phrase_clause if has_negation else all_words_clause,
        has_negation=has_negation,
        max_score=response["hits"]["max_score"] or _BEST_KEYWORD_WEIGHT,
        exact_documents=await _find_exact_documents(text, fields, all_words_clause, scope),
    )


def apply_hybrid_clauses(
    locations: list[ClauseLocation], keywords: KeywordMatches, selection: MatchSelection, candidate_limit: int
) -> None:
    """Widen the clause at each of `locations` to the documents in `selection`. The first one carries the scores."""
    score_clauses = _build_score_clauses(keywords, selection, candidate_limit)
    for location, keyword_clause in zip(locations, keywords.clauses, strict=True):
        visual_filter = build_ids_filter(selection.matches)
        excluded_text = " ".join(word for clause in location.text_clauses for word in clause.excluded_words)
        if excluded_text:
            overrides = {"query": excluded_text, "type": "best_fields", "operator": "or"}
            exclusion = {"multi_match": keywords.full_text_clause["multi_match"] | overrides}
            visual_filter = {"bool": {"filter": visual_filter, "must_not": exclusion}}
        alternatives = [keyword_clause, build_constant_score_clause(visual_filter, 0)]
        if keywords.has_negation and not excluded_text:
            # The negation may be part of a title, such as "No Country for Old Men".
            alternatives.append(build_constant_score_clause(keywords.full_text_clause, 0))
        location.replace_clause({"bool": {"must": {"bool": {"should": alternatives}}, "should": score_clauses}})
        score_clauses = []


def build_explicit_clause(clause: ExplicitClause, selection: MatchSelection) -> Json:
    """Return the replacement for `clause`, which matches the documents in `selection` with their visual scores."""
    scores = {document: match.score for document, match in selection.matches.items() if match.score >= clause.min_score}
    filters = [build_ids_filter(scores)]
    if clause.filter:
        filters.append(clause.filter)
    options: Json = {"filter": filters, "should": encode_score_clauses(scores, max_score=1, scale=clause.boost)}
    if clause.name:
        options["_name"] = clause.name
    return {"bool": options}


def _build_score_clauses(keywords: KeywordMatches, selection: MatchSelection, candidate_limit: int) -> list[Json]:
    scale = keywords.max_score / _BEST_KEYWORD_WEIGHT
    # A candidate below the threshold is no match, but its score still orders the keyword matches.
    weights = {match.document: _compute_visual_weight(match.score) for match in selection.candidates[:candidate_limit]}
    partial_bonus = _BEST_KEYWORD_WEIGHT if selection.is_partial else 0
    for document, match in selection.matches.items():
        weights[document] = _compute_visual_weight(match.score) + partial_bonus
    clauses = encode_score_clauses(weights, _MAX_VISUAL_WEIGHT, scale)
    clauses.append(build_constant_score_clause(keywords.full_text_clause, scale * _ALL_WORDS_BONUS))
    if keywords.exact_documents:
        exact_filter = build_ids_filter(keywords.exact_documents)
        clauses.append(build_constant_score_clause(exact_filter, scale * _EXACT_MATCH_BONUS))
    return clauses


def _compute_visual_weight(score: float) -> float:
    """Return the log-odds of `score` above `_LOG_ODDS_FLOOR`. Lower scores get tiny weights, in the same order."""
    return math.log1p(score / max(1 - score, 1e-6) * math.exp(-_LOG_ODDS_FLOOR))


async def _find_exact_documents(
    text: str, fields: list[str], all_words_clause: Json, scope: DocumentScope
) -> list[DocumentKey]:
    """Return the documents in which one of `fields` consists of exactly the words of `text`."""
    # The multi-field `title.english` is stored in `_source` as `title`.
    source_fields = sorted({*fields, *(name.rpartition(".")[0] or name for name in fields)})
    options = {"size": _EXACT_CANDIDATE_COUNT, "_source": source_fields, "track_total_hits": False}
    hits = (await scope.search_documents(all_words_clause, options))["hits"]["hits"]
    query_tokens = _tokenize_text(text)
    documents = [(hit["_index"], hit["_id"]) for hit in hits if query_tokens in _tokenize_values(hit.get("_source"))]
    # A value that this many documents share is a category, not a title.
    return documents if len(documents) < _EXACT_CANDIDATE_COUNT else []


def _tokenize_text(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", text.casefold())


def _tokenize_values(node: Any) -> Iterator[list[str]]:
    """Yield the tokens of each value in a `_source`, with and without a file extension."""
    if isinstance(node, dict | list):
        for child in node.values() if isinstance(node, dict) else node:
            yield from _tokenize_values(child)
    elif node is not None and len(text := str(node)) <= _MAX_EXACT_VALUE_LENGTH:
        yield _tokenize_text(text)
        yield _tokenize_text(re.sub(r"\.[a-zA-Z]\w{1,3}$", "", text))
