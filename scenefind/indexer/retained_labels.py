"""Retains the labels of removed assets by content hash, for as long as their features are retained."""

from collections.abc import Iterable
from dataclasses import replace

from scenefind.schemas.assets import Asset
from scenefind.storage.store import Store

_LABEL_FAMILY = "retained_labels"


def retain_labels(store: Store, assets: Iterable[Asset]) -> None:
    """Save the labels of `assets`, which are about to be removed or read again."""
    labels_by_hash = {asset.content_hash: asset.labels for asset in assets if asset.content_hash and asset.labels}
    store.open_state_store(_LABEL_FAMILY).put_documents(labels_by_hash)


def restore_labels(store: Store, asset: Asset) -> Asset:
    """Return `asset` with the labels retained for its content hash, unless it has labels already."""
    if asset.labels or not asset.content_hash:
        return asset
    return replace(asset, labels=store.open_state_store(_LABEL_FAMILY).get_document(asset.content_hash) or {})


def delete_retained_labels(store: Store, content_hashes: Iterable[str]) -> None:
    store.open_state_store(_LABEL_FAMILY).delete_documents(content_hashes)
