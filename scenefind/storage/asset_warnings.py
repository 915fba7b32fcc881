"""Warnings about assets that are indexed but were not read completely.

The text is the `reason` of an asset in state "done". That field is not searchable, so a state document lists each id.
"""

from collections.abc import Iterable

from scenefind.schemas.assets import Asset, IndexFailure
from scenefind.schemas.json_types import Json
from scenefind.storage.query_clauses import build_term_clause
from scenefind.storage.store import Store

_STATE_FAMILY = "warning"


def register_warnings(store: Store, assets: Iterable[Asset]) -> None:
    """Record the ids of the `assets` that have a warning. Call it before they are saved."""
    documents: dict[str, Json] = {asset.id: {} for asset in assets if asset.state == "done" and asset.reason}
    store.open_state_store(_STATE_FAMILY).put_documents(documents)


def list_warnings(store: Store, *filters: Json) -> list[IndexFailure]:
    """Return the path and warning of each asset that matches `filters`, ordered by path, as of the last refresh."""
    assets = store.assets.scan_by_values(
        "id", _load_registered_ids(store), build_term_clause("state", "done"), *filters
    )
    sorted_assets = sorted(assets, key=lambda asset: asset.source)
    return [IndexFailure(asset.source, asset.reason) for asset in sorted_assets if asset.reason]


def prune_warnings(store: Store) -> None:
    """Delete the state documents of assets that were removed, or were indexed again without a warning."""
    registered_ids = _load_registered_ids(store)
    assets = store.assets.get_assets(registered_ids).values()
    retained_ids = {asset.id for asset in assets if asset.reason or asset.state == "pending"}
    store.open_state_store(_STATE_FAMILY).delete_documents(registered_ids - retained_ids)


def _load_registered_ids(store: Store) -> set[str]:
    return {asset_id for asset_id, _ in store.open_state_store(_STATE_FAMILY).scan_documents()}
