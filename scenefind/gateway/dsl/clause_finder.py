"""Finds the clauses of a query that are to be matched visually."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from scenefind.errors import InputError
from scenefind.gateway.dsl.explicit_clauses import EXPLICIT_CLAUSE_TYPES, ExplicitClause, parse_explicit_clause
from scenefind.gateway.dsl.text_clauses import TextClause, TextLikelihood, parse_text_clause
from scenefind.gateway.visual_query import VisualQuery
from scenefind.query.parsing.normalization import normalize_query
from scenefind.schemas.json_types import Json

# The keys under which each compound query has subqueries. `nested` and join queries are not traversed, because an
# asset belongs to a top-level document.
_SUBQUERY_KEYS = {
    "bool": ("must", "filter", "should", "must_not"),
    "dis_max": ("queries",),
    "hybrid": ("queries",),
    "constant_score": ("filter",),
    "function_score": ("query",),
    "script_score": ("query",),
    "boosting": ("positive",),
    "pinned": ("organic",),
}
_MAX_LOGGED_FIELDS_LENGTH = 200
_log = logging.getLogger(__name__)


@dataclass
class ClauseLocation:
    """`parent[key]` is an explicit clause, or the largest clause that only searches for the user's text."""

    parent: Any
    key: str | int
    clause: Json
    query: VisualQuery
    is_filter: bool = False
    """Whether the clause is inside a `bool.filter`."""
    is_negated: bool = False
    explicit_clause: ExplicitClause | None = None
    text_clauses: list[TextClause] = field(default_factory=list)

    @property
    def likelihood(self) -> TextLikelihood:
        return max(clause.likelihood for clause in self.text_clauses)

    @property
    def uses_threshold(self) -> bool:
        return self.explicit_clause is None or self.explicit_clause.cut_off

    def replace_clause(self, clause: Json) -> None:
        self.parent[self.key] = clause


def find_clause_locations(body: Json, text_patterns: Sequence[str]) -> list[ClauseLocation]:
    """Return the explicit clauses of the search `body`, or else the clauses with the user's text.

    `text_patterns` are the glob patterns of the text fields. The result is empty if the user's text is ambiguous.
    Raises `InputError` for an invalid explicit clause.
    """
    finder = _ClauseFinder(text_patterns)
    locations = list(finder.walk_clause(body, "query", is_filter=False, is_negated=False))
    if not locations:
        if finder.skipped_fields:
            _warn_clause_skipped(",".join(finder.skipped_fields)[:_MAX_LOGGED_FIELDS_LENGTH])
        return []
    explicit_locations = [location for location in locations if location.explicit_clause]
    return explicit_locations or _select_user_text(locations)


def _select_user_text(locations: list[ClauseLocation]) -> list[ClauseLocation]:
    # Next to a scoring clause with another text, a filter is a restriction, and must not be widened.
    scoring_queries = {location.query for location in locations if not location.is_filter}
    locations = [location for location in locations if not location.is_filter or scoring_queries <= {location.query}]
    max_likelihood = max(location.likelihood for location in locations)
    if max_likelihood > TextLikelihood.OTHER_FIELDS:
        locations = [location for location in locations if location.likelihood > TextLikelihood.OTHER_FIELDS]
    best_locations = [location for location in locations if location.likelihood == max_likelihood]
    best_queries = {location.query for location in best_locations}
    if len(best_queries) == 1:
        return [location for location in locations if location.query in best_queries]
    # Discover generates a clause for each operand of "and" and "or".
    return best_locations if max_likelihood == TextLikelihood.ALL_FIELDS else []


class _ClauseFinder:
    def __init__(self, text_patterns: Sequence[str]) -> None:
        self._text_patterns = text_patterns
        self.skipped_fields: tuple[str, ...] = ()
        """The fields of the last scoring full-text clause that named no text field."""

    def walk_clause(self, parent: Any, key: Any, *, is_filter: bool, is_negated: bool) -> Iterator[ClauseLocation]:
        """Yield the candidate locations in the clause `parent[key]`."""
        clause = parent[key] if isinstance(parent, list) else parent.get(key)
        if not isinstance(clause, dict) or len(clause) != 1:
            return
        ((clause_type, options),) = clause.items()
        if clause_type in EXPLICIT_CLAUSE_TYPES:
            explicit_clause = parse_explicit_clause(clause_type, options)
            query = explicit_clause.build_query()
            yield ClauseLocation(parent, key, clause, query, is_negated=is_negated, explicit_clause=explicit_clause)
        elif text_clauses := self._extract_text_clauses(clause):
            if not is_negated and (text_query := self._build_text_query(text_clauses, is_filter=is_filter)):
                yield ClauseLocation(parent, key, clause, text_query, is_filter=is_filter, text_clauses=text_clauses)
        elif clause_type in _SUBQUERY_KEYS and isinstance(options, dict):
            for subquery_key in _SUBQUERY_KEYS[clause_type]:
                is_child_filter = is_filter or (clause_type == "bool" and subquery_key == "filter")
                is_child_negated = not is_negated if subquery_key == "must_not" else is_negated
                children = options.get(subquery_key)
                if isinstance(children, list):
                    for index in range(len(children)):
                        yield from self.walk_clause(
                            children, index, is_filter=is_child_filter, is_negated=is_child_negated
                        )
                elif children:
                    yield from self.walk_clause(
                        options, subquery_key, is_filter=is_child_filter, is_negated=is_child_negated
                    )

    def _build_text_query(self, text_clauses: list[TextClause], *, is_filter: bool) -> VisualQuery | None:
        """Return the query of `text_clauses`, or None if they are unlikely to contain the user's text."""
        best_clause = max(text_clauses, key=lambda clause: clause.likelihood)
        # In a filter, only a clause that names no field has the user's text: Discover puts it there.
        min_likelihood = TextLikelihood.ALL_FIELDS if is_filter else TextLikelihood.OTHER_FIELDS
        if best_clause.likelihood < min_likelihood:
            if not is_filter and best_clause.is_full_text:
                self.skipped_fields = best_clause.fields
            return None
        try:
            return VisualQuery(normalize_query(best_clause.text))
        except InputError:
            return None  # The text is empty or too long for a sentence, so only the keyword search applies.

    def _extract_text_clauses(self, clause: Any) -> list[TextClause]:
        """Return the leaves of `clause` if it only searches for one text, possibly in several ways."""
        if not isinstance(clause, dict) or len(clause) != 1:
            return []
        ((clause_type, options),) = clause.items()
        if not isinstance(options, dict):
            return []
        if clause_type not in ("bool", "dis_max"):
            leaf = parse_text_clause(clause_type, options, self._text_patterns)
            return [leaf] if leaf else []
        if options.get("filter") or options.get("must_not"):
            return []
        # `should` clauses are alternatives to the text only if any one of them is sufficient, or if all are optional.
        minimum_count = str(options.get("minimum_should_match") or 0)
        are_alternatives = minimum_count == "0" or (minimum_count == "1" and not options.get("must"))
        required_keys = ("must",) if are_alternatives else ("must", "should")
        leaves: list[TextClause] = []
        for subquery_key in ("must", "should", "queries"):
            children = options.get(subquery_key) or []
            for child in children if isinstance(children, list) else [children]:
                if not (child_leaves := self._extract_text_clauses(child)):
                    return []
                # A required clause on other fields stays a restriction, even if its value equals the user's text.
                has_text_field = any(leaf.likelihood > TextLikelihood.OTHER_FIELDS for leaf in child_leaves)
                if subquery_key in required_keys and not has_text_field:
                    return []
                leaves += child_leaves
        return leaves if len({leaf.text.strip().casefold() for leaf in leaves}) == 1 else []


@lru_cache(1000)
def _warn_clause_skipped(field_list: str) -> None:
    """Log once for each `field_list`."""
    _log.warning(
        "A search on the fields %r gets no visual matches. If they hold free text, add one of them to "
        "SCENEFIND_GATEWAY_TEXT_FIELDS.",
        field_list,
    )
