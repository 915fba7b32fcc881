"""Removes assets from a library, and later deletes the features that no asset references."""

import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import batched
from pathlib import Path

from scenefind.errors import EngineError, InputError, NotFoundError
from scenefind.indexer.fragment_sets.thumbnails import ExampleSelection
from scenefind.indexer.retained_labels import delete_retained_labels, retain_labels
from scenefind.plugin_config.generation import Generation
from scenefind.plugin_config.settings import Settings
from scenefind.redaction import MASK, redact_url
from scenefind.schemas.assets import ATTACHED_ORIGIN_PREFIX, MANIFEST_ORIGIN_PREFIX, Asset
from scenefind.schemas.json_types import Json
from scenefind.storage.attachments import delete_attachment, load_attachment
from scenefind.storage.query_clauses import build_any_clause, build_path_clause
from scenefind.storage.serializers import encode_path
from scenefind.storage.store import Store
from scenefind.storage.symlinks import SYMLINK_STATE_FAMILY, expand_path, list_ancestors, load_symlinks
from scenefind.storage.url_lookup import find_assets_by_private_url

_ASSET_BATCH_SIZE = 5000
_HASH_BATCH_SIZE = 1000
_RELEASED_FAMILY = "released"


def forget_sources(settings: Settings, store: Store, sources: Sequence[str | Path]) -> int:
    """Remove the assets of `sources` with their labels, features and thumbnails, and return the asset count.

    A source is a directory, a file, a URL, a URL prefix, a manifest or "index:NAME". If one of them matches nothing,
    raise `NotFoundError` before anything is removed.
    """
    if not sources or not all(map(str, sources)):
        raise InputError("`sources` has no value or an empty one. Pass a directory, file, URL or manifest to forget.")
    store.get_generation()  # Raises if the library does not exist.
    store.assets.refresh()
    attachment = load_attachment(store)
    attached_origin = ATTACHED_ORIGIN_PREFIX + attachment.index if attachment else None
    examples = ExampleSelection(settings, store)
    links = load_symlinks(store)
    releases = dict(store.open_state_store(_RELEASED_FAMILY).scan_documents())

    scopes = []
    content_hashes: set[str] = set()
    forgotten_paths: set[str] = set()
    for source in map(str, sources):
        paths = _expand_url(store, source) if "://" in source else expand_path(source, links)
        origins = [encode_path(MANIFEST_ORIGIN_PREFIX + path) for path in paths]
        if source.startswith(ATTACHED_ORIGIN_PREFIX):
            origins.append(encode_path(source))
        scope = build_any_clause([*map(build_path_clause, paths), {"terms": {"origin": origins}}])
        released_hashes = _select_released_hashes(releases, paths, origins)
        has_examples = examples.select_path(source)
        has_state = has_examples or released_hashes or source == attached_origin
        if not has_state and not store.assets.count_by_field("state", scope):
            raise NotFoundError(f"Library {store.name!r} contains nothing from {redact_url(source)}.")
        scopes.append(scope)
        content_hashes |= released_hashes
        forgotten_paths.update(paths)

    if attached_origin in sources:
        delete_attachment(store)  # First, or a server that synchronizes the index would add the assets again.
    removed_count = 0
    for batch in batched(store.assets.scan_assets(build_any_clause(scopes)), _ASSET_BATCH_SIZE):
        examples.select_assets(list(batch))
        removed_count += remove_assets(store, batch)
        content_hashes |= {asset.content_hash for asset in batch if asset.content_hash}

    delete_retained_labels(store, content_hashes)
    # Expired at once: if pending assets defer the deletion of these features, the next run deletes them.
    store.open_state_store(_RELEASED_FAMILY).put_documents({content_hash: {"at": 0} for content_hash in content_hashes})
    forgotten_links = [link for link in links if not forgotten_paths.isdisjoint(list_ancestors(link))]
    store.open_state_store(SYMLINK_STATE_FAMILY).delete_documents(map(encode_path, forgotten_links))
    store.assets.refresh()
    store.vectors.refresh(store.get_generation())
    examples.delete_thumbnails()
    _delete_features(store, sorted(content_hashes))
    return removed_count


def _expand_url(store: Store, url: str) -> list[str]:
    """Return `url` and, if it has secrets, its stored forms. Raise `InputError` if a redacted `url` is ambiguous."""
    locations = {asset.location for asset in find_assets_by_private_url(store, [url]).get(url, [])}
    if MASK in url and len(locations) > 1:
        raise InputError(f"{url} matches {len(locations):,} different URLs. Pass the complete URL or a URL prefix.")
    return [url, *locations]


def _select_released_hashes(releases: Mapping[str, Json], paths: list[str], encoded_origins: list[str]) -> set[str]:
    """Return the content hashes that earlier runs released from `encoded_origins`, or at or under `paths`."""
    prefixes = tuple(encode_path(redact_url(path)).rstrip("/") + "/" for path in paths)
    return {
        content_hash
        for content_hash, release in releases.items()
        if "source" in release
        and (release["origin"] in encoded_origins or f"{release['source']}/".startswith(prefixes))
    }


def remove_assets(store: Store, assets: Iterable[Asset]) -> int:
    """Remove `assets` and their rows, except those that were changed concurrently. Return the number removed.

    The assets are first saved as pending, so that the next run finishes or reverts an interrupted removal.
    """
    removed_count = 0
    for batch in batched(assets, _ASSET_BATCH_SIZE):
        pending_assets = [replace(asset, state="pending", has_stale_rows=True) for asset in batch]
        results = store.assets.save_assets(pending_assets)
        saved_assets = [asset for asset, is_saved in zip(pending_assets, results, strict=True) if is_saved]
        sequence_numbers = {asset.id: asset.sequence_number for asset in saved_assets}
        generation = store.get_generation()
        purge_rows(store, generation, sequence_numbers)
        release_features(store, saved_assets)
        removed_count += sum(store.assets.delete_assets(saved_assets))
        if (successor := store.get_generation()) != generation:
            purge_rows(store, successor, sequence_numbers)
    return removed_count


def purge_rows(
    store: Store, generation: Generation, sequence_numbers: Mapping[str, int], keep: Iterable[str] = ()
) -> None:
    """Call `VectorIndex.delete_rows`, and ignore that a rebuild may have deleted the index of `generation`.

    The caller checks for a new generation afterwards.
    """
    try:
        store.vectors.delete_rows(generation, sequence_numbers, keep)
    except EngineError as error:
        if error.status != 404:
            raise


def release_features(store: Store, assets: Iterable[Asset]) -> None:
    """Start the retention period of the features and labels of `assets`, which may no longer need them."""
    assets = list(assets)
    retain_labels(store, assets)
    releases = {
        asset.content_hash: {
            "at": time.time(),
            "source": encode_path(asset.source),
            "origin": encode_path(asset.origin),
        }
        for asset in assets
        if asset.content_hash
    }
    store.open_state_store(_RELEASED_FAMILY).put_documents(releases)


def delete_unused_features(store: Store, retention_hours: float) -> None:
    """Delete the features released `retention_hours` ago. Until then, a file that returns needs no embedding."""
    releases = store.open_state_store(_RELEASED_FAMILY).scan_documents()
    expired_hashes = [
        content_hash for content_hash, release in releases if time.time() - release["at"] >= retention_hours * 3600
    ]
    _delete_features(store, expired_hashes)


def _delete_features(store: Store, content_hashes: list[str]) -> None:
    """Delete the blobs of the `content_hashes` that no asset references, and end their retention period."""
    for batch in batched(content_hashes, _HASH_BATCH_SIZE):
        store.assets.refresh()
        if store.assets.count_by_field("state").get("pending"):
            return  # A pending asset may be about to reference them.
        referenced_hashes = store.assets.count_by_field("content", {"terms": {"content": list(batch)}})
        store.blobs.delete_by_content_hash(
            [content_hash for content_hash in batch if content_hash not in referenced_hashes]
        )
        delete_retained_labels(store, batch)
        store.open_state_store(_RELEASED_FAMILY).delete_documents(batch)
