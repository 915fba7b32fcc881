"""Rewrites outdated rows in the live index: the concept tags of format 1, and terms of earlier tokenization rules."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import batched

from scenefind.encoders.space import EmbeddingSpace
from scenefind.errors import EngineError
from scenefind.indexer.rebuild import write_rows
from scenefind.plugin_config.generation import Generation
from scenefind.schemas.json_types import Json
from scenefind.storage.asset_terms import RowTermsVersion, build_asset_terms
from scenefind.storage.store import Store
from scenefind.system.console import announce_step

_BATCH_SIZE = 100
_FORMAT_1_CONCEPT_COUNT = 772
_FORMAT_1_TAGS_CLAUSE = {"terms": {"concepts": [f"{index}.0" for index in range(_FORMAT_1_CONCEPT_COUNT)]}}


def migrate_concept_tags(store: Store, space: EmbeddingSpace, generation: Generation) -> None:
    """Rewrite the rows of `generation` that have format 1 tags, from stored features.

    Searches continue meanwhile. Concurrent runs share the work, and the next run resumes an interrupted one.
    """
    message = f"Upgrading the index of library {store.name}. This is done once, and reads no media."
    with _ignore_replaced_index(), announce_step(message):
        previous_ids: set[str] = set()
        for rows in _scan_row_batches(store, generation, {"query": _FORMAT_1_TAGS_CLAUSE, "_source": ["asset"]}):
            asset_ids = {row["asset"] for row in rows}
            # The rows of a video are consecutive, and may span many batches.
            assets = store.assets.get_assets(asset_ids - previous_ids)
            write_rows(store, space, generation, list(assets.values()), {})
            previous_ids = asset_ids
        store.vectors.refresh(generation)
        store.vectors.mark_format_current(generation)


def migrate_row_terms(store: Store, space: EmbeddingSpace, generation: Generation) -> None:
    """Rewrite, once for each library, the rows of `generation` whose `words` differ from `build_asset_terms`.

    It reads no media, and the next run resumes an interrupted one.
    """
    terms_version = RowTermsVersion(store)
    if terms_version.is_current():
        return
    with _ignore_replaced_index():
        rewritten_ids: set[str] = set()
        for rows in _scan_row_batches(store, generation, {"_source": ["asset", "words"]}):
            assets = store.assets.get_assets({row["asset"] for row in rows} - rewritten_ids)
            expected_words = {asset_id: " ".join(build_asset_terms(asset)) for asset_id, asset in assets.items()}
            outdated_ids = {
                row["asset"] for row in rows if row["asset"] in assets and row["words"] != expected_words[row["asset"]]
            }
            if outdated_ids:
                write_rows(store, space, generation, [assets[asset_id] for asset_id in outdated_ids], {})
                rewritten_ids |= outdated_ids
        store.vectors.refresh(generation)
        terms_version.mark_current()


def _scan_row_batches(store: Store, generation: Generation, body: Json) -> Iterator[tuple[Json, ...]]:
    store.vectors.refresh(generation)
    hits = store.engine.scan_hits(store.vectors.get_index_name(generation), body, "id")
    return batched((hit["_source"] for hit in hits), _BATCH_SIZE)


@contextmanager
def _ignore_replaced_index() -> Iterator[None]:
    """Suppress HTTP 404: a rebuild replaced the index with one of the current format, which the next run checks."""
    try:
        yield
    except EngineError as error:
        if error.status != 404:
            raise
