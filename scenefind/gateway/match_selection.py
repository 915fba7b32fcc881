"""Selects the ranked documents that count as matches."""

from collections.abc import Iterable
from dataclasses import dataclass

from scenefind.gateway.caller_client import DocumentKey
from scenefind.gateway.matcher import DocumentMatch
from scenefind.query.explanation import explain_hit
from scenefind.query.rerank import ScoredHit
from scenefind.query.selection import apply_threshold

# The fragment scores that a partial match needs: in one positive fragment, and in every negated fragment.
_MIN_POSITIVE_FRAGMENT_SCORE = 0.8
_MIN_NEGATED_FRAGMENT_SCORE = 0.5


@dataclass(frozen=True)
class MatchSelection:
    """The outcome of one visual query."""

    candidates: list[DocumentMatch]
    """All scored documents, best first, including those below the threshold."""
    matches: dict[DocumentKey, DocumentMatch]
    is_partial: bool = False
    """Whether `matches` show only some of the query's concepts."""


def select_matches(
    candidates: Iterable[DocumentMatch], *, use_threshold: bool = True, allow_partial: bool = False
) -> MatchSelection:
    """Rank `candidates` and select those that pass the score threshold, or all if `use_threshold` is False.

    With `allow_partial`, a list of concepts that no image shows together matches the images that show one of them.
    """
    ranked = sorted(candidates, key=lambda match: -match.score)
    matches = ranked
    if use_threshold:
        passing_identities = {id(scored_hit) for scored_hit in apply_threshold([match.scored_hit for match in ranked])}
        matches = [match for match in ranked if id(match.scored_hit) in passing_identities]
    is_partial = allow_partial and not matches
    if is_partial:
        matches = [match for match in ranked if _is_partial_match(match.scored_hit)]
    return MatchSelection(ranked, {match.document: match for match in matches}, is_partial)


def _is_partial_match(scored_hit: ScoredHit) -> bool:
    parsed_query = scored_hit.query.parsed
    if not parsed_query.is_list or len(parsed_query.positive_fragments) < 2:
        return False
    fragments = explain_hit(scored_hit).fragments
    if any(fragment.negated and fragment.score < _MIN_NEGATED_FRAGMENT_SCORE for fragment in fragments):
        return False
    return any(not fragment.negated and fragment.score >= _MIN_POSITIVE_FRAGMENT_SCORE for fragment in fragments)
