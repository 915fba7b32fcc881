"""The retrieval stage: finds the candidates for the reranker with one `_msearch` request."""

from collections.abc import Iterable
from itertools import chain

from scenefind.query.concept_query import build_concept_query
from scenefind.query.context import SEARCH_RETRY_TIMEOUT, SearchContext
from scenefind.query.filters import build_filter_clauses, resolve_media_kinds
from scenefind.query.lexical_query import build_lexical_query
from scenefind.query.rerank import Candidate
from scenefind.ranking.encoded_query import EncodedQuery
from scenefind.schemas.json_types import Json
from scenefind.schemas.search import SearchRequest
from scenefind.storage.blob_index import build_features_key
from scenefind.storage.vector_index import read_row_source

_ROW_FIELDS = ["asset", "source", "content", "kind", "owner", "stretch", "words"]
_MIN_DEPTH = 50
# Tags only approximate the score of a negated concept, and less precisely that of a phrase that is no concept.
_EXTRA_DEPTH_FOR_NEGATION = 50
_EXTRA_DEPTH_FOR_INEXACT_CONCEPTS = 150
# Rows of format 1 have no tags, so the k-NN search has to return more rows.
_EXTRA_DEPTH_WITHOUT_TAGS = 300


def retrieve_candidates(request: SearchRequest, query: EncodedQuery, context: SearchContext) -> list[Candidate]:
    """Return the photos and video segments that pass `request.filters` and may be among the best `request.limit`."""
    bodies = _build_search_bodies(request, query, context)
    if not bodies:
        return []
    rows_by_search = context.store.vectors.search_rows(context.generation, bodies, SEARCH_RETRY_TIMEOUT)
    return load_candidates(chain.from_iterable(rows_by_search), context)


def load_candidates(rows: Iterable[Json], context: SearchContext) -> list[Candidate]:
    """Return one candidate for each photo and video segment that `rows` of the `vectors` index belong to."""
    segment_rows = {(row["asset"], row["stretch"]): row for row in rows}.values()
    keys = [build_features_key(row["content"], context.generation.encoder, row["stretch"]) for row in segment_rows]
    segments = context.feature_cache.get_segments(keys)
    corrected_terms = context.row_terms_version.fetch_corrections({row["asset"] for row in segment_rows})
    return [
        Candidate(
            asset_id=row["asset"],
            path=read_row_source(row),
            kind=row["kind"],
            segment=segments[key],
            terms=frozenset(corrected_terms.get(row["asset"], row["words"].split())),
            owner=row["owner"],
        )
        for row, key in zip(segment_rows, keys, strict=True)
        if key in segments
    ]


def _build_search_bodies(request: SearchRequest, query: EncodedQuery, context: SearchContext) -> list[Json]:
    """Return the searches by concept tags, by nearest neighbors and by terms."""
    filter_clauses = build_filter_clauses(request.filters, context.store)
    kinds = resolve_media_kinds(request.filters)
    # Each kind has its own k-NN field, so only the other searches filter by kind.
    knn_filter = {"bool": {"filter": filter_clauses}} if filter_clauses else None
    if len(kinds) == 1:
        filter_clauses = [*filter_clauses, {"term": {"kind": kinds[0]}}]
    depth = max(_MIN_DEPTH, min(2 * request.limit, request.limit + 100))
    bodies = []

    is_list_or_negation = query.parsed.is_list or not query.positive_count
    if is_list_or_negation and len(query.phrase_vectors) and len(context.space.concept_vectors):
        if context.generation.is_current:
            bodies.append(_build_concept_search(query, context, filter_clauses, depth))
        else:
            depth += _EXTRA_DEPTH_WITHOUT_TAGS

    for kind in kinds:
        if kind_query := query.select_for_kind(kind):
            for vector in (kind_query.knn_vector, *kind_query.example_vectors):
                knn_query = context.store.engine.build_knn_query(kind, vector, depth, knn_filter)
                bodies.append(_build_search_body(knn_query, depth))

    if lexical_query := build_lexical_query(query, filter_clauses):
        bodies.append(_build_search_body(lexical_query, depth // 2))
    return bodies


def _build_concept_search(query: EncodedQuery, context: SearchContext, filter_clauses: list[Json], depth: int) -> Json:
    concept_query = build_concept_query(context.space, query)
    if not concept_query.is_exact:
        depth += _EXTRA_DEPTH_FOR_INEXACT_CONCEPTS
    elif query.parsed.negated_fragments:
        depth += _EXTRA_DEPTH_FOR_NEGATION
    return _build_search_body({"bool": {"must": concept_query.clause, "filter": filter_clauses}}, depth)


def _build_search_body(clause: Json, size: int) -> Json:
    return {"query": clause, "size": size, "_source": _ROW_FIELDS, "track_total_hits": False}
