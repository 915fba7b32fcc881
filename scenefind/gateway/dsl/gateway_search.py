"""A search body together with the locations of its visual clauses."""

from collections import defaultdict
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass, field

from scenefind.gateway.caller_client import DocumentScope
from scenefind.gateway.catalog import AttachedIndex
from scenefind.gateway.dsl.clause_finder import ClauseLocation
from scenefind.gateway.match_selection import MatchSelection
from scenefind.gateway.visual_query import VisualQuery
from scenefind.schemas.json_types import Json


@dataclass
class GatewaySearch:
    """A search of attached indices that has at least one clause to match visually."""

    body: Json
    locations: list[ClauseLocation]
    scope: DocumentScope
    attached_indices: list[AttachedIndex]
    selections: list[MatchSelection] = field(default_factory=list)
    """One selection per clause group. It is empty until `body` is rewritten."""

    def group_locations(self) -> Iterator[list[ClauseLocation]]:
        """Yield each explicit clause as a separate group, and the text clauses grouped by their text."""
        locations_by_query: defaultdict[VisualQuery, list[ClauseLocation]] = defaultdict(list)
        for location in self.locations:
            if location.explicit_clause:
                yield [location]
            else:
                locations_by_query[location.query].append(location)
        yield from locations_by_query.values()

    def build_filter_query(self) -> Json:
        """Return the query without its visual clauses. It matches every document that could be a hit."""
        clauses: list[Json] = [
            {"match_none": {}} if location.is_negated else {"match_all": {}} for location in self.locations
        ]
        query = self._copy_body(clauses)["query"]
        if hybrid := query.get("hybrid"):  # A `hybrid` query cannot be nested in a filter.
            return {"bool": {"must": {"bool": {"should": hybrid["queries"]}}, "filter": hybrid.get("filter", [])}}
        return query

    def build_keyword_body(self) -> Json:
        """Return the body to send if the visual search fails. An explicit clause searches all fields for its text."""
        return self._copy_body([_build_keyword_clause(location) for location in self.locations])

    def _copy_body(self, clauses: list[Json]) -> Json:
        """Return a copy of `body` with `clauses` at `locations`."""
        for location, clause in zip(self.locations, clauses, strict=True):
            location.replace_clause(clause)
        body = deepcopy(self.body)
        for location in self.locations:
            location.replace_clause(location.clause)
        return body


def _build_keyword_clause(location: ClauseLocation) -> Json:
    if not location.explicit_clause:
        return location.clause
    text = location.query.text
    text_clause = {"multi_match": {"query": text, "lenient": True}} if text else {"match_none": {}}
    return {"bool": {"must": text_clause, "filter": location.explicit_clause.filter or []}}
