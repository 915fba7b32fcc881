"""Ranks the documents of a scope by their images and videos."""

import math
from dataclasses import dataclass
from hashlib import sha256

from cachetools import TTLCache

from scenefind.gateway.caller_client import DocumentKey, DocumentScope, find_field_value
from scenefind.gateway.catalog import AttachedIndex
from scenefind.gateway.visual_query import VisualQuery
from scenefind.library import Library
from scenefind.library_registry import LibraryRegistry
from scenefind.query.rerank import ScoredHit
from scenefind.redaction import MASK
from scenefind.schemas.search import MAX_HITS, Filters, SearchRequest
from scenefind.storage.attachments import CHANGE_FINGERPRINT_QUERY, parse_change_fingerprint
from scenefind.system.bounded_executor import BoundedExecutor

_THREAD_COUNT = 4
_CACHE_BYTES = 128 * 2**20
_CACHE_ENTRY_OVERHEAD_BYTES = 2**20
_CACHE_TTL_SECONDS = 30
# A scope with at least this share of the documents, and too many ids to list cheaply, is applied as a post-filter
# to an oversampled search. Any other scope is applied as a pre-filter on its ids.
_MIN_POST_FILTER_SHARE = 0.2
_MAX_CHEAP_ID_COUNT = 2000
_MAX_ID_COUNT = 250_000
_OVERSAMPLING_FACTOR = 2.5


@dataclass(frozen=True)
class DocumentMatch:
    """A document's best image or video moment."""

    document: DocumentKey
    library_name: str
    field_value: str
    """The value in the document's media field that references the asset."""
    scored_hit: ScoredHit

    @property
    def score(self) -> float:
        return self.scored_hit.hit.score


@dataclass(frozen=True)
class LibraryState:
    """An attached library with the current size and fingerprint of its vector index."""

    attached_index: AttachedIndex
    library: Library
    row_count: int
    fingerprint: str

    @property
    def is_small(self) -> bool:
        """Whether one search can score every row."""
        return self.row_count <= MAX_HITS

    @property
    def may_hide_fields(self) -> bool:
        """Whether the engine may have field-level security. The local node has none."""
        return not self.library.store.engine.is_local


@dataclass(frozen=True)
class _RankedAsset:
    scored_hit: ScoredHit
    location: str
    """The asset's path or complete URL."""


class VisualMatcher:
    """Runs up to `max_searches` concurrent visual searches, and caches their results per caller."""

    def __init__(self, libraries: LibraryRegistry, max_searches: int) -> None:
        self._libraries = libraries
        # A search runs one job at a time, so the gateway rejects a search before the executor rejects a job.
        self.executor = BoundedExecutor("gateway", _THREAD_COUNT, max_jobs=max_searches)
        self._cache: TTLCache[object, tuple[list[DocumentMatch], int]] = TTLCache(
            _CACHE_BYTES, _CACHE_TTL_SECONDS, getsizeof=lambda entry: entry[1]
        )

    async def get_library_state(self, attached_index: AttachedIndex) -> LibraryState:
        def fetch_state() -> LibraryState:
            library = self._libraries.get_library(attached_index.attachment.library)
            response = library.store.engine.send_request(
                "POST", f"/{library.store.vectors.alias}/_search", CHANGE_FINGERPRINT_QUERY, retry_timeout=0
            )
            row_count, fingerprint = parse_change_fingerprint(response)
            return LibraryState(attached_index, library, row_count, fingerprint)

        return await self.executor.run_job(fetch_state)

    async def find_best_matches(
        self, state: LibraryState, scope: DocumentScope, query: VisualQuery, *, limit: int, min_count: int
    ) -> list[DocumentMatch]:
        """Return the best `limit` documents in `scope`, or all of them for a small library. No threshold is applied.

        If post-filtering leaves fewer than `min_count` documents, the search is repeated with a pre-filter.
        A cached result is reused only while the library, and the documents that the caller can read, are unchanged.
        """
        document_count, scope_fingerprint = await scope.get_fingerprint()
        if not document_count or not state.row_count:
            return []
        cache_key = (
            (state.attached_index.attachment, state.row_count, state.fingerprint),
            (scope.cache_key, document_count, scope_fingerprint),
            (query.text, sha256(query.image).digest()),
            None if state.is_small else (limit, min_count),
        )
        if entry := self._cache.get(cache_key):
            cached_matches, _ = entry
            if not state.may_hide_fields or await _is_media_field_readable(cached_matches, state, scope):
                return cached_matches
        matches = await self._search_scope(state, scope, query, limit=limit, min_count=min_count)
        # An empty result may be due to a hidden field, which can become readable at any time.
        if matches or not state.may_hide_fields:
            entry_bytes = _CACHE_ENTRY_OVERHEAD_BYTES
            if not state.is_small:  # A small library's features are all in its feature cache anyway.
                entry_bytes += sum(match.scored_hit.segment.features.nbytes for match in matches)
            self._cache[cache_key] = matches, min(entry_bytes, _CACHE_BYTES)
        return matches

    def close(self) -> None:
        self.executor.close()

    async def _search_scope(
        self, state: LibraryState, scope: DocumentScope, query: VisualQuery, *, limit: int, min_count: int
    ) -> list[DocumentMatch]:
        async def rank_assets(hit_count: int, owners: list[str] | None = None) -> list[_RankedAsset]:
            request = SearchRequest(query.to_search_query(), Filters(owners=owners), min(hit_count, MAX_HITS))
            return await self.executor.run_job(lambda: _rank_assets(state.library, request))

        if state.is_small:
            return await _match_documents(await rank_assets(state.row_count), state.row_count, state, scope)
        document_count = await scope.count_documents()
        share = min(document_count / (state.attached_index.document_count or state.row_count), 1)
        can_list_ids = document_count <= _MAX_ID_COUNT
        is_large_scope = share >= _MIN_POST_FILTER_SHARE and document_count > _MAX_CHEAP_ID_COUNT
        if not can_list_ids or share == 1 or is_large_scope:
            hit_count = limit if share == 1 else min(math.ceil(_OVERSAMPLING_FACTOR * limit / share), MAX_HITS)
            assets = await rank_assets(hit_count)
            matches = await _match_documents(assets, hit_count, state, scope)
            # A filter may match half of all documents, but none of those that are similar to the query.
            owners = {asset.scored_hit.hit.owner or asset.scored_hit.hit.id for asset in assets}
            checked_count = min(hit_count, len(owners))
            if not can_list_ids or len(matches) >= min(min_count, document_count, 0.9 * checked_count):
                return matches[:limit]
        assets = await rank_assets(limit, await scope.fetch_ids(document_count))
        return await _match_documents(assets, limit, state, scope)


def _rank_assets(library: Library, request: SearchRequest) -> list[_RankedAsset]:
    """Return the candidates for `request`, best first. A hit's `path` is redacted, so complete URLs are looked up."""
    scored_hits = library.searcher.rank_candidates(request)
    redacted_ids = {scored_hit.hit.id for scored_hit in scored_hits if MASK in scored_hit.hit.path}
    assets = library.store.assets.get_assets(redacted_ids) if redacted_ids else {}
    ranked_assets = []
    for scored_hit in scored_hits:
        asset = assets.get(scored_hit.hit.id)
        ranked_assets.append(_RankedAsset(scored_hit, asset.location if asset else scored_hit.hit.path))
    return ranked_assets


async def _match_documents(
    assets: list[_RankedAsset], max_owner_count: int, state: LibraryState, scope: DocumentScope
) -> list[DocumentMatch]:
    """Return the matches among the best `max_owner_count` owners of `assets`, best first.

    A document matches only if it is in `scope` and still references the asset, in a field that the caller can read.
    """
    assets_by_owner: dict[str, list[tuple[int, _RankedAsset]]] = {}
    for rank, asset in enumerate(assets):
        owner = asset.scored_hit.hit.owner
        if owner is not None and (owner in assets_by_owner or len(assets_by_owner) < max_owner_count):
            assets_by_owner.setdefault(owner, []).append((rank, asset))
    sources_by_document = await scope.fetch_media_sources(state.attached_index.attachment, assets_by_owner)
    matches_by_rank = {}
    for document, sources in sources_by_document.items():
        _, document_id = document
        for rank, asset in assets_by_owner[document_id]:
            if (field_value := find_field_value(sources, asset.location)) is not None:
                matches_by_rank[rank, document] = DocumentMatch(
                    document, state.library.name, field_value, asset.scored_hit
                )
                break
    return [matches_by_rank[key] for key in sorted(matches_by_rank)]


async def _is_media_field_readable(matches: list[DocumentMatch], state: LibraryState, scope: DocumentScope) -> bool:
    """Return whether the caller can still read the media field in the indices of `matches`.

    Field-level security changes no fingerprint. It applies per index, so one document of each index is checked.
    """
    samples = {match.document[0]: match for match in matches}.values()
    sample_ids = [match.document[1] for match in samples]
    sources_by_document = await scope.fetch_media_sources(state.attached_index.attachment, sample_ids)
    return all(match.field_value in sources_by_document.get(match.document, {}).values() for match in samples)
