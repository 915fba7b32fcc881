"""Builds the query that retrieves rows by the terms of their file name, keywords and captions."""

from scenefind.ranking.encoded_query import EncodedQuery
from scenefind.schemas.json_types import Json
from scenefind.text.tokenization import get_legacy_word

_MAX_TERMS_PER_FRAGMENT = 12
_LEGACY_TERM_BOOST = 0.01


def build_lexical_query(query: EncodedQuery, filter_clauses: list[Json]) -> Json | None:
    """Return a query for the rows that have all terms of some positive fragment, or None if there are no terms.

    Rare terms contribute most to the engine's score.
    """
    clauses: list[Json] = [
        {"bool": {"must": [_build_term_clause(term) for term in sorted(terms)[:_MAX_TERMS_PER_FRAGMENT]]}}
        for terms in query.fragment_terms
        if terms
    ]
    if not clauses:
        return None
    if query.identifiers:
        clauses.append({"bool": {"should": [{"term": {"words": term}} for term in query.identifiers]}})
    return {"bool": {"should": clauses, "minimum_should_match": 1, "filter": filter_clauses}}


def _build_term_clause(term: str) -> Json:
    """Match `term`, and with a low boost its spelling in outdated rows. The reranker checks the current terms."""
    clause = {"term": {"words": term}}
    legacy_term = get_legacy_word(term)
    if legacy_term == term:
        return clause
    return {"bool": {"should": [clause, {"term": {"words": {"value": legacy_term, "boost": _LEGACY_TERM_BOOST}}}]}}
