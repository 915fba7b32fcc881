"""Scores the documents of a rerank request: assets of a library, and media that the request supplies."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace

from scenefind.errors import InputError, MediaError
from scenefind.indexer.row_builder import count_segments
from scenefind.library import Library
from scenefind.query.context import SEARCH_RETRY_TIMEOUT, SearchContext
from scenefind.query.rerank import Candidate, ScoredHit, score_candidates
from scenefind.query.retrieval import load_candidates
from scenefind.ranking.segments import SegmentFeatures
from scenefind.schemas.assets import Asset
from scenefind.schemas.search import TextQuery
from scenefind.server.document_lists import MAX_NAMES, list_lookup_names, resolve_names
from scenefind.server.request_media import is_data_uri, is_media_reference
from scenefind.server.state import ServerState
from scenefind.storage.attachments import load_attachment
from scenefind.storage.serializers import encode_path
from scenefind.storage.store import Store
from scenefind.storage.url_lookup import find_assets_by_private_url

MAX_SEGMENTS = 2000
_MAX_NAME_LENGTH = 4096


def score_documents(
    state: ServerState, query: str, documents: Sequence[str], library: Library | None
) -> list[ScoredHit | str]:
    """Return the best hit of each of `documents`, or an error message. If `library` is None, no engine is used."""
    lookup_names = _collect_lookup_names(documents)
    assets: dict[str, Asset] = {}
    if library:
        context = library.searcher.get_context()
        space = context.space
        encoded_query = library.searcher.encode_query(TextQuery(query), context)
        assets = _find_assets(library.store, lookup_names)
    else:
        space = state.space
        encoded_query = state.encode_text(query)
    names_by_document = {document: resolve_names(document, assets) for document in documents}
    listed_names = dict.fromkeys(name for names in names_by_document.values() for name in names)

    candidates_by_name: dict[str, list[Candidate]] = {}
    if library:
        listed_assets = {name: assets[name] for name in listed_names if name in assets}
        candidates_by_name = _load_asset_candidates(library.store, context, listed_assets)
    errors = {}
    sources = [name for name in listed_names if name not in candidates_by_name and is_media_reference(name)]
    for source, media in state.request_media.embed_sources(sources, space.encoder).items():
        if isinstance(media, MediaError):
            errors[source] = str(media)
        else:
            segments = (SegmentFeatures.from_features(features, space) for features in media.segments)
            candidates_by_name[source] = [Candidate("", "", media.kind, segment) for segment in segments]

    # One asset may be listed under several names, so each name is scored under a separate id.
    scoring_ids = {name: str(index) for index, name in enumerate(candidates_by_name)}
    candidates = [
        replace(candidate, asset_id=scoring_id)
        for name, scoring_id in scoring_ids.items()
        for candidate in candidates_by_name[name]
    ]
    scored_hits = score_candidates(candidates, encoded_query, space.ranking)
    best_hits = {scored_hit.hit.id: scored_hit for scored_hit in reversed(scored_hits)}
    library_name = library.name if library else None
    unknown_name_error = f"it is no URL or data URI, and no embedded asset of library {library_name!r}"

    def select_best_hit(names: list[str]) -> ScoredHit | str:
        if hits := [best_hits[scoring_ids[name]] for name in names if scoring_ids.get(name) in best_hits]:
            return max(hits, key=lambda scored_hit: scored_hit.hit.score)
        return next((errors[name] for name in names if name in errors), unknown_name_error)

    return [select_best_hit(names_by_document[document]) for document in documents]


def _collect_lookup_names(documents: Sequence[str]) -> list[str]:
    """Return the strings of `documents` that may name an asset. Raise `InputError` above `MAX_NAMES`."""
    names: set[str] = set()
    for document in documents:
        names |= list_lookup_names(document)
        if len(names) > MAX_NAMES:
            raise InputError(f"`documents` lists more than {MAX_NAMES:,} ids, paths and URLs. Send fewer.")
    return [name for name in names if len(name) <= _MAX_NAME_LENGTH and not is_data_uri(name)]


def _find_assets(store: Store, names: Collection[str]) -> dict[str, Asset]:
    """Return the asset of each of `names` that is an id, a path, or a complete or redacted URL. No file is read."""
    resolved_sources = {}
    if attachment := load_attachment(store):  # The values in an attached index may be relative to a prefix.
        resolved_sources = {
            name: source for name in names for source in attachment.extract_sources({attachment.field: name})
        }
    lookup_keys = {*names, *resolved_sources.values()}
    terms = sorted(encode_path(key).encode(errors="replace").decode() for key in lookup_keys)
    clause = {"bool": {"should": [{"terms": {"id": terms}}, {"terms": {"source": terms}}]}}
    assets_by_key = {key: asset for asset in store.assets.scan_assets(clause) for key in (asset.id, asset.location)}
    for url, matches in find_assets_by_private_url(store, lookup_keys).items():
        if len({asset.location for asset in matches}) == 1:  # A redacted URL can be ambiguous.
            assets_by_key.setdefault(url, matches[0])
    keys_by_name = {name: name if name in assets_by_key else resolved_sources.get(name) for name in names}
    return {name: assets_by_key[key] for name, key in keys_by_name.items() if key in assets_by_key}


def _load_asset_candidates(
    store: Store, context: SearchContext, assets: dict[str, Asset]
) -> dict[str, list[Candidate]]:
    """Return a candidate for each segment, by the keys of `assets`. An asset that is not embedded is omitted."""
    segment_counts = {asset.id: count_segments(asset.duration) for asset in assets.values()}
    if (total_count := sum(segment_counts.values())) > MAX_SEGMENTS:
        raise InputError(
            f"`documents` has {total_count:,} photos and 30-second video segments, and the limit is "
            f"{MAX_SEGMENTS:,}. Send fewer."
        )
    body = {
        "query": {"terms": {"asset": list(segment_counts)}},
        "collapse": {"field": "asset"},
        "size": len(segment_counts),
    }
    (asset_rows,) = store.vectors.search_rows(context.generation, [body], SEARCH_RETRY_TIMEOUT)
    segment_rows = (row | {"stretch": index} for row in asset_rows for index in range(segment_counts[row["asset"]]))
    candidates_by_id = defaultdict(list)
    for candidate in load_candidates(segment_rows, context):
        candidates_by_id[candidate.asset_id].append(candidate)
    return {name: candidates_by_id[asset.id] for name, asset in assets.items() if asset.id in candidates_by_id}
