"""Rebuilds the `vectors` index for another W, model or profile. Searches use the old index until the switch."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import batched

from scenefind.encoders.registry import format_projection_signature
from scenefind.encoders.space import EmbeddingSpace
from scenefind.errors import EngineError, InputError, ScenefindError
from scenefind.indexer.reembed import embed_missing_features
from scenefind.indexer.row_builder import build_features_keys, build_rows, is_searchable
from scenefind.plugin_config.generation import Generation
from scenefind.plugin_config.settings import Settings
from scenefind.schemas.assets import Asset, IndexFailure
from scenefind.storage.space_loader import load_space
from scenefind.storage.store import Store
from scenefind.system.console import announce_step

_BATCH_SIZE = 100
_HISTORY_FAMILY = "generation"
_PREVIOUS_KEY = "previous"


def rebuild_index(
    settings: Settings, store: Store, target: Generation, skip_unreadable: bool = False
) -> list[IndexFailure]:
    """Make `target` the live generation, and return the files that were skipped because they are unreadable.

    Raises `InputError` if a file is unreadable and `skip_unreadable` is false, or if a later rebuild supersedes this.
    """
    live_generation = store.get_generation()
    space = load_space(settings, store, target)
    failures = embed_missing_features(settings, store, space.encoder)
    if failures and not skip_unreadable:
        raise InputError(
            f"Nothing was changed: {len(failures):,} files cannot be embedded again, such as {failures[0].path} "
            f"({failures[0].reason}). Restore the files, run `scenefind index`, or pass --skip-unreadable."
        )
    written_versions: dict[str, int] = {}
    try:
        successor = store.vectors.create_successor(live_generation, target)
        try:
            with announce_step("Writing the new index. Searches use the old one meanwhile."):
                synchronize_rows(store, space, successor, written_versions)
                # The second pass applies the changes that were made during the first.
                synchronize_rows(store, space, successor, written_versions)
            store.vectors.switch_alias(live_generation, successor)
        except BaseException:
            with suppress(ScenefindError):
                store.vectors.delete_successor(live_generation, successor)
            raise
    except EngineError as error:
        if error.status != 404:
            raise
        raise InputError(f"Another rebuild of library {store.name!r} started later and canceled this one.") from None
    _record_replaced_generation(store, live_generation, successor)
    # Workers now write to the successor. Apply what they committed to the old index just before the switch.
    if len(synchronize_rows(store, space, successor, written_versions)) > len(failures):
        failures = embed_missing_features(settings, store, space.encoder)
    _mark_assets_failed(store, synchronize_rows(store, space, successor, written_versions), failures)
    return failures


def synchronize_rows(
    store: Store, space: EmbeddingSpace, generation: Generation, written_versions: dict[str, int] | None = None
) -> list[Asset]:
    """Derive the rows of `generation` from the assets and their stored features. Return the assets without features.

    `written_versions` maps asset ids to the sequence numbers that their rows were written with. It is updated, so
    that the next call writes only the assets that changed.
    """
    if written_versions is None:
        written_versions = {}
    existing_ids = set()

    def scan_changed_assets() -> Iterator[Asset]:
        for asset in store.assets.scan_assets():
            existing_ids.add(asset.id)
            if written_versions.get(asset.id) != asset.sequence_number:
                yield asset

    store.assets.refresh()
    assets_without_features = []
    for batch in batched(scan_changed_assets(), _BATCH_SIZE):
        assets_without_features += write_rows(store, space, generation, batch, written_versions)
    removed_ids = written_versions.keys() - existing_ids
    store.vectors.delete_rows(generation, {asset_id: written_versions.pop(asset_id) for asset_id in removed_ids})
    store.vectors.refresh(generation)
    return assets_without_features


def write_rows(
    store: Store,
    space: EmbeddingSpace,
    generation: Generation,
    assets: Sequence[Asset],
    written_versions: dict[str, int],
) -> list[Asset]:
    """Write the rows of one batch of `synchronize_rows`. Return those indexed `assets` that lack features."""
    keys_by_asset = {
        asset.id: build_features_keys(asset, generation.encoder) for asset in assets if is_searchable(asset)
    }
    # Only single-segment assets are prefetched. `build_rows` streams the features of longer videos.
    blobs = store.blobs.get_blobs(keys[0] for keys in keys_by_asset.values() if len(keys) == 1)
    segment_keys = (key for keys in keys_by_asset.values() if len(keys) > 1 for key in keys)
    stored_keys = {*blobs, *store.blobs.find_existing_keys(segment_keys)}
    embedded_ids = {asset_id for asset_id, keys in keys_by_asset.items() if stored_keys.issuperset(keys)}

    versioned_rows = (
        (row, asset.sequence_number)
        for asset in assets
        if asset.id in embedded_ids
        for row in build_rows(store, space, asset, blobs)
    )
    row_ids = store.vectors.write_rows(generation, versioned_rows)
    rewritten_versions = {asset.id: asset.sequence_number for asset in assets if asset.id in written_versions}
    store.vectors.delete_rows(generation, rewritten_versions, retained_row_ids=row_ids)

    assets_without_features = []
    for asset in assets:
        if asset.state == "done" and asset.id not in embedded_ids:
            assets_without_features.append(asset)
        else:
            written_versions[asset.id] = asset.sequence_number
    return assets_without_features


def update_assets_and_rows(settings: Settings, store: Store, assets: list[Asset]) -> None:
    """Save a change to indexed `assets` that does not affect their features, and rewrite their rows."""
    saved_flags = store.assets.save_assets(assets)
    saved_assets = [asset for asset, is_saved in zip(assets, saved_flags, strict=True) if is_saved]
    written_generation = None
    # Repeat if a rebuild switched the generation during the write.
    while (generation := store.get_generation()) != written_generation:
        write_rows(store, load_space(settings, store, generation), generation, saved_assets, {})
        written_generation = generation
    store.vectors.refresh(generation)


def find_last_generation(store: Store, generation: Generation) -> Generation | None:
    """Return the most recently replaced generation that has the projection signature of `generation`."""
    document = store.open_state_store(_HISTORY_FAMILY).get_document(format_projection_signature(generation))
    return Generation.from_json(document) if document else None


def load_previous_generation(store: Store) -> Generation:
    """Return the generation that the last change of profile, encoder or W replaced. Its features and W are stored."""
    store.get_generation()  # Raises if the library does not exist.
    if document := store.open_state_store(_HISTORY_FAMILY).get_document(_PREVIOUS_KEY):
        return Generation.from_json(document)
    raise InputError(f"Library {store.name!r} never had another profile or W, so --back has nothing to restore.")


def _record_replaced_generation(store: Store, replaced: Generation, successor: Generation) -> None:
    """Add `replaced` to the history, unless `successor` has the same profile, encoder and W."""
    if (
        replaced.profile_config != successor.profile_config
        or replaced.encoder != successor.encoder
        or replaced.projection_key != successor.projection_key
    ):
        keys = (_PREVIOUS_KEY, format_projection_signature(replaced))
        store.open_state_store(_HISTORY_FAMILY).put_documents(dict.fromkeys(keys, replaced.to_json()))


def _mark_assets_failed(store: Store, assets: list[Asset], failures: list[IndexFailure]) -> None:
    """Save `assets` as failed, so that `status` lists them. The empty `version` makes the next `index` retry them."""
    reasons = {failure.path: failure.reason for failure in failures}
    store.assets.save_assets(
        [replace(asset, state="failed", version="", reason=reasons.get(asset.source)) for asset in assets]
    )
    store.assets.refresh()
