"""Opens the original file of an asset: a verified local file, or a cached download of its URL."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

from scenefind.errors import EngineError, InputError, NotFoundError
from scenefind.indexer.embedding import load_access_policy
from scenefind.indexer.moves import compute_content_hash
from scenefind.indexer.removal import release_features
from scenefind.media.remote import AccessPolicy, download_url, is_url
from scenefind.schemas.assets import Asset
from scenefind.schemas.media_types import MediaKind
from scenefind.server.file_cache import FILE_CACHE_BYTES
from scenefind.server.state import ServerState
from scenefind.server.verified_files import open_indexed_file
from scenefind.storage.store import Store

_log = logging.getLogger(__name__)


def open_asset_file(
    state: ServerState, library_name: str | None, asset_id: str, expected_kind: MediaKind | None = None
) -> tuple[Asset, BinaryIO]:
    """Return the asset and its open file, subject to the access policy of its listing. The caller closes the file.

    A URL whose content has changed is served, because some hosts re-encode on every request, and is marked pending.
    """
    library = state.libraries.get_library(library_name)
    asset = library.get_asset(asset_id)
    is_remote = is_url(asset.source)
    is_changed_url = is_remote and asset.state == "pending" and asset.has_stale_rows and asset.kind is not None
    if asset.state != "done" and not is_changed_url:
        raise NotFoundError(f"{asset.source} is not embedded: {asset.reason or 'it is still pending'}.")
    if expected_kind and asset.kind != expected_kind:
        raise InputError(f"{asset.source} is not a {expected_kind}.")
    if access_policy := load_access_policy(library.store, asset):
        access_policy.check_source(asset.location)
    if not is_remote:
        return asset, open_indexed_file(asset)

    def download_file(output_path: Path) -> None:
        with output_path.open("wb") as output_file:
            download_url(asset.location, access_policy or AccessPolicy(), output_file, FILE_CACHE_BYTES)
        if asset.state == "done" and compute_content_hash(output_path) != asset.content_hash:
            _mark_asset_pending(library.store, asset)

    return asset, state.file_cache.get_file(build_cache_key(asset), download_file).open("rb")


def build_cache_key(asset: Asset) -> str:
    """Return the `FileCache` key of the content of `asset`.

    A download may differ from the indexed content, so it is not shared with other assets or later revisions.
    """
    if is_url(asset.source):
        return f"{asset.content_hash}:{asset.sequence_number}:{asset.location!a}"
    return f"{asset.content_hash}"


def _mark_asset_pending(store: Store, asset: Asset) -> None:
    """Make the next indexing run embed `asset` again. A concurrent write to the asset takes precedence."""
    try:
        release_features(store, [asset])
        store.assets.save_assets([replace(asset, state="pending", has_stale_rows=True, reason=None)])
    except EngineError as error:  # The server's account may be read-only.
        _log.warning("%s changed after it was indexed, and cannot be marked pending: %s", asset.source, error)
