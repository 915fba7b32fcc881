"""Rewrites the searches of one request so that they include visual matches."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from scenefind.gateway.caller_client import DocumentKey, DocumentScope, UpstreamRejectedError
from scenefind.gateway.catalog import AttachedIndex
from scenefind.gateway.dsl.clause_finder import ClauseLocation
from scenefind.gateway.dsl.gateway_search import GatewaySearch
from scenefind.gateway.dsl.hybrid_clauses import apply_hybrid_clauses, build_explicit_clause, find_keyword_matches
from scenefind.gateway.match_selection import MatchSelection, select_matches
from scenefind.gateway.matcher import DocumentMatch, LibraryState, VisualMatcher
from scenefind.schemas.json_types import Json

type MatchPool = dict[DocumentKey, DocumentMatch]

_MIN_SEARCH_LIMIT = 100
_VECTOR_FIELD_TYPES = {"knn_vector", "semantic"}


@dataclass(frozen=True)
class ClauseGroup:
    """The clauses of a search that have the same visual query, and the candidates for that query."""

    locations: list[ClauseLocation]
    pool: MatchPool


class SearchRewriter:
    """Rewrites the searches of one request, with up to `match_limit` matches per search of a large library.

    Searches with the same query share their matches, so that facet counts agree with the hits.
    """

    def __init__(self, matcher: VisualMatcher, match_limit: int) -> None:
        self._matcher = matcher
        self._match_limit = match_limit
        self._library_states: dict[AttachedIndex, LibraryState] = {}
        self._pools: defaultdict[object, MatchPool] = defaultdict(dict)
        self._selections: dict[object, MatchSelection] = {}

    async def collect_matches(self, search: GatewaySearch) -> list[ClauseGroup]:
        """Rank the candidates for each clause group of `search`. Return no groups if it must not be rewritten."""
        # This check comes first, so that no model runs for a caller that the cluster rejects.
        readable_indices = [
            index
            for index in search.attached_indices
            if await search.scope.restrict_to_attachment(index.attachment).count_documents()
        ]
        if await _targets_vector_field(search) or not (readable_indices or search.locations[0].explicit_clause):
            return []
        search.attached_indices = readable_indices
        filter_query = search.build_filter_query()
        groups = []
        for locations in search.group_locations():
            pool = self._get_pool(search, locations[0])
            for index in readable_indices:
                if index not in self._library_states:
                    self._library_states[index] = await self._matcher.get_library_state(index)
                for match in await self._find_candidates(self._library_states[index], search, locations, filter_query):
                    if match.document not in pool or pool[match.document].score < match.score:
                        pool[match.document] = match
            groups.append(ClauseGroup(locations, pool))
        return groups

    async def rewrite_body(self, search: GatewaySearch, groups: list[ClauseGroup]) -> None:
        """Rewrite `search.body` in place. Call it after `collect_matches` has run for every search of the request."""
        for group in groups:
            location = group.locations[0]
            if clause := location.explicit_clause:
                candidates = sorted(group.pool.values(), key=lambda match: -match.score)[: clause.k]
                selection = select_matches(candidates, use_threshold=clause.cut_off)
                location.replace_clause(build_explicit_clause(clause, selection))
            else:
                selection = await self._select_text_matches(group)
                searcher = self._library_states[search.attached_indices[0]].library.searcher
                parsed_query = await self._matcher.executor.run_job(partial(searcher.parse_query, location.query.text))
                keyword_matches = await find_keyword_matches(group.locations, parsed_query, search.scope)
                apply_hybrid_clauses(group.locations, keyword_matches, selection, self._match_limit)
            search.selections.append(selection)

    def _get_pool(self, search: GatewaySearch, location: ClauseLocation) -> MatchPool:
        """Return the pool for `location`. A clause with `k` depends on the filters, so its pool is not shared."""
        if location.explicit_clause and location.explicit_clause.k:
            return {}
        return self._pools[search.scope.cache_key, location.query, location.uses_threshold]

    async def _select_text_matches(self, group: ClauseGroup) -> MatchSelection:
        allow_partial = _allows_partial_matches(group.locations)
        key = id(group.pool), allow_partial
        if key not in self._selections:
            self._selections[key] = await self._matcher.executor.run_job(
                partial(select_matches, group.pool.values(), allow_partial=allow_partial)
            )
        return self._selections[key]

    async def _find_candidates(
        self, state: LibraryState, search: GatewaySearch, locations: list[ClauseLocation], filter_query: Json
    ) -> list[DocumentMatch]:
        """Return the best documents that the caller can read.

        If the limit may have excluded matches, also return the best under `filter_query` and the `post_filter`.
        """
        query = locations[0].query
        clause = locations[0].explicit_clause
        full_scope = search.scope.restrict_to_attachment(state.attached_index.attachment)
        filtered_scope = full_scope.add_filters(filter_query, clause.filter if clause else None)
        if clause and clause.k:
            limit = max(2 * clause.k, _MIN_SEARCH_LIMIT)
            return await self._matcher.find_best_matches(state, filtered_scope, query, limit=limit, min_count=clause.k)
        find_matches = partial(
            self._matcher.find_best_matches, state, limit=self._match_limit, min_count=self._match_limit // 2
        )
        candidates = await find_matches(full_scope, query)
        if state.is_small:
            return candidates
        selection = await self._matcher.executor.run_job(
            partial(
                select_matches,
                candidates,
                use_threshold=locations[0].uses_threshold,
                allow_partial=_allows_partial_matches(locations),
            )
        )
        if len(selection.matches) < self._match_limit / 4:
            return candidates
        searched_count = await full_scope.count_documents()
        for scope in (filtered_scope, filtered_scope.add_filters(search.body.get("post_filter"))):
            document_count = await scope.count_documents()
            if document_count < searched_count:
                # The matcher caches the list that it returns, so it must not be extended in place.
                candidates = [*candidates, *await find_matches(scope, query)]
                searched_count = document_count
        return candidates


def _allows_partial_matches(locations: list[ClauseLocation]) -> bool:
    return any(clause.matches_any_word for location in locations for clause in location.text_clauses)


async def _targets_vector_field(search: GatewaySearch) -> bool:
    """Return whether a `neural` clause names a vector field of the user's index, which the cluster must handle."""
    fields = [next(iter(location.clause["neural"])) for location in search.locations if "neural" in location.clause]
    if fields:
        scope = DocumentScope(search.scope.caller, search.scope.target)
        with suppress(UpstreamRejectedError):
            response = await scope.caller.send_request("GET", scope.build_path("_field_caps", fields=",".join(fields)))
            return any(not _VECTOR_FIELD_TYPES.isdisjoint(types) for types in response["fields"].values())
    return False
