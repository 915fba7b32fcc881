"""Compares a listing with the library, and records the differences as pending assets and removals."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from hashlib import sha256
from pathlib import Path
from typing import Literal, NamedTuple

from scenefind.errors import InputError, ServiceError
from scenefind.indexer.diff import find_differences
from scenefind.indexer.moves import find_moves
from scenefind.indexer.removal import release_features, remove_assets
from scenefind.indexer.removal_guard import find_mass_removal
from scenefind.indexer.sources.listing import Listing, ListingEntry
from scenefind.schemas.assets import DIRECTORY_ORIGIN, MANIFEST_ORIGIN_PREFIX, Asset
from scenefind.storage.asset_index import build_entry_key
from scenefind.storage.query_clauses import UNATTACHED_CLAUSE, build_term_clause
from scenefind.storage.store import Store

type ChangeType = Literal["added", "updated", "moved"]

_MAX_PLAN_ATTEMPTS = 10


@dataclass
class IndexPlan:
    """What `create_plan` recorded in the library."""

    pending_assets: dict[str, Asset] = field(default_factory=dict)
    """The assets that workers must process, by id."""
    change_types: dict[str, ChangeType] = field(default_factory=dict)
    """The change of each asset that was written or is pending, by id."""
    removed_count: int = 0
    retained_counts: Counter[str] = field(default_factory=Counter)
    """The number of unlisted assets that may still exist and were retained, by reason."""
    manifest_owned_count: int = 0
    """The number of a directory's files that were not changed, because they belong to a manifest."""
    withheld_assets: list[Asset] = field(default_factory=list)
    """Unlisted assets that were retained, because removing them would be a mass removal."""

    def add_change(self, asset: Asset, change_type: ChangeType) -> None:
        """Count the first change of `asset`, and schedule it if it is pending."""
        if asset.state == "pending":
            self.pending_assets[asset.id] = asset
        self.change_types.setdefault(asset.id, change_type)


class _AssetChange(NamedTuple):
    """An asset that must be updated from `entry`."""

    asset: Asset
    entry: ListingEntry
    change_type: ChangeType


@dataclass
class _ListingComparison:
    """The result of matching stored assets to listing entries."""

    new_entries: dict[str, ListingEntry]
    """The entries without an asset, by key."""
    explicit_ids: set[str]
    """The ids that the entries specify."""
    changes: list[_AssetChange] = field(default_factory=list)
    unlisted_assets: list[Asset] = field(default_factory=list)
    replaced_assets: list[Asset] = field(default_factory=list)
    """Assets whose file now has another id or another asset."""


def create_plan(
    store: Store, listing: Listing, *, retry_failed: bool = False, allow_mass_removal: bool = False
) -> IndexPlan:
    """Record the changes of `listing`. The remaining work is then in the engine, so any later run can finish it.

    The comparison is repeated if a concurrent run writes one of the same assets. Raise `ServiceError` if that persists.
    """
    plan = IndexPlan()
    for _ in range(_MAX_PLAN_ATTEMPTS):
        store.assets.refresh()
        comparison = _compare_listing(store, listing, plan, retry_failed=retry_failed)
        _match_moves(store, listing, comparison)
        comparison.changes += _create_additions(store, listing, list(comparison.new_entries.values()))
        if not _save_changes(store, listing, plan, comparison.changes):
            continue
        removals = _select_removals(store, listing, plan, comparison, allow_mass_removal=allow_mass_removal)
        removed_count = remove_assets(store, removals)
        plan.removed_count += removed_count
        if removed_count == len(removals):
            return plan
    raise ServiceError(
        f"A concurrent run changed the same assets of library {store.name!r} in each of {_MAX_PLAN_ATTEMPTS} attempts. "
        "Run `scenefind index` again."
    )


def retry_withheld_removals(store: Store, listing: Listing, plan: IndexPlan) -> None:
    """Remove `plan.withheld_assets` if the files indexed since `create_plan` replace them, as with a new URL prefix."""
    if plan.withheld_assets and plan.pending_assets and not find_mass_removal(store, listing, plan.withheld_assets):
        plan.removed_count += remove_assets(store, plan.withheld_assets)
        plan.withheld_assets = []


def _compare_listing(store: Store, listing: Listing, plan: IndexPlan, *, retry_failed: bool) -> _ListingComparison:
    """Match assets to entries by path. Unchanged assets that an earlier run did not finish are added to `plan`."""
    entries, assets = find_differences(store, listing, retry_failed=retry_failed)
    assets += _scan_assets_of_other_origins(store, listing, entries)
    assets.sort(key=lambda asset: asset.source in listing.renamed_sources)  # Of two assets of a file, the first stays.
    comparison = _ListingComparison(dict(entries), {entry.id for entry in entries.values() if entry.id})
    plan.manifest_owned_count = 0
    for asset in assets:
        key = build_entry_key(listing.renamed_sources.get(asset.location, asset.location), asset.owner)
        entry = entries.get(key)
        if entry is None:
            comparison.unlisted_assets.append(asset)
        elif listing.origin == DIRECTORY_ORIGIN and asset.origin != DIRECTORY_ORIGIN:
            if comparison.new_entries.pop(key, None):
                plan.manifest_owned_count += 1
        elif key not in comparison.new_entries or _has_id_conflict(asset, entry, comparison.explicit_ids):
            comparison.replaced_assets.append(asset)
        else:
            del comparison.new_entries[key]
            if change_type := _detect_change(asset, entry, listing.origin, retry_failed=retry_failed):
                comparison.changes.append(_AssetChange(asset, entry, change_type))
            elif asset.state == "pending":
                plan.add_change(asset, "updated" if asset.has_stale_rows and asset.kind else "added")
    return comparison


def _scan_assets_of_other_origins(store: Store, listing: Listing, entries: dict[str, ListingEntry]) -> Iterator[Asset]:
    """Yield the assets of `entries` in other origins. A file has one asset, which belongs to its latest manifest."""
    other_origins = {"bool": {"must_not": build_term_clause("origin", listing.origin)}}
    sources = [entry.source for entry in entries.values() if entry.owner is None]
    sources += [alias for alias, source in listing.renamed_sources.items() if source in entries]
    return store.assets.scan_by_values("source", sources, other_origins, UNATTACHED_CLAUSE)


def _has_id_conflict(asset: Asset, entry: ListingEntry, explicit_ids: set[str]) -> bool:
    """Return whether the listing gives the file another id, or gives the id of `asset` to another file."""
    return asset.id != entry.id if entry.id else asset.id in explicit_ids


def _detect_change(asset: Asset, entry: ListingEntry, origin: str, *, retry_failed: bool) -> ChangeType | None:
    if asset.location != entry.source:
        return "moved"
    if asset.version != entry.version or asset.origin != origin or (retry_failed and asset.state == "failed"):
        return "updated" if asset.kind else "added"  # An asset without a kind has never been read.
    return None


def _match_moves(store: Store, listing: Listing, comparison: _ListingComparison) -> None:
    """Turn each new entry that is the file of an existing asset into a move."""
    for asset, entry in find_moves(store, listing, list(comparison.new_entries.values())):
        if asset.id not in comparison.explicit_ids:
            del comparison.new_entries[build_entry_key(entry.source, entry.owner)]
            comparison.changes.append(_AssetChange(asset, entry, "moved"))


def _create_additions(store: Store, listing: Listing, entries: list[ListingEntry]) -> Iterator[_AssetChange]:
    """Yield a new asset for each of `entries`, or a move of the existing asset that has the entry's explicit id."""
    attempt = 0
    while entries:
        asset_ids = [entry.id or _generate_asset_id(listing.origin, entry, attempt) for entry in entries]
        existing_assets = store.assets.get_assets(asset_ids)
        colliding_entries = []
        for entry, asset_id in zip(entries, asset_ids, strict=True):
            existing_asset = existing_assets.get(asset_id)
            if existing_asset and entry.id:
                _check_id_transfer(existing_asset, listing)
                yield _AssetChange(existing_asset, entry, "moved")
            elif existing_asset and existing_asset.location != entry.source:
                colliding_entries.append(entry)  # The first file at this path was moved, and kept the id.
            else:
                yield _AssetChange(Asset(asset_id, entry.source), entry, "added")
        entries = colliding_entries
        attempt += 1


def _generate_asset_id(origin: str, entry: ListingEntry, attempt: int) -> str:
    """Derive an id from the file's first location, so that concurrent runs generate the same id."""
    key = f"{origin}\0{build_entry_key(entry.source, entry.owner)}\0{attempt}"
    return sha256(key.encode("utf-8", "surrogatepass")).hexdigest()[:20]


def _check_id_transfer(asset: Asset, listing: Listing) -> None:
    """Raise `InputError` unless `asset` is from the origin of `listing`, or from a manifest that no longer exists."""
    origin_name = asset.origin.removeprefix(MANIFEST_ORIGIN_PREFIX)
    is_deleted_manifest = asset.origin.startswith(MANIFEST_ORIGIN_PREFIX) and not Path(origin_name).exists()
    if asset.origin != listing.origin and not is_deleted_manifest:
        raise InputError(
            f"The id {asset.id!r} already belongs to {asset.source} (from {origin_name}). "
            "Use another id or library, or `scenefind forget` that source."
        )


def _save_changes(store: Store, listing: Listing, plan: IndexPlan, changes: list[_AssetChange]) -> bool:
    """Save the changed assets and add them to `plan`. Return False if a concurrent run wrote one of them first."""
    # A move that was detected by inode or hash has the same content. A move by explicit id may have other content.
    release_features(store, (change.asset for change in changes if change.change_type != "moved" or change.entry.id))
    assets = [_apply_entry(change.asset, change.entry, listing.origin) for change in changes]
    results = store.assets.save_assets(assets)
    for asset, change, is_saved in zip(assets, changes, results, strict=True):
        if is_saved:
            plan.add_change(asset, change.change_type)
    return all(results)


def _apply_entry(asset: Asset, entry: ListingEntry, origin: str) -> Asset:
    """Return `asset` with the values of `entry`. It is pending, or failed if the entry is invalid."""
    return replace(
        asset,
        source=entry.source,
        origin=origin,
        version=entry.version,
        state="failed" if entry.reason else "pending",
        owner=entry.owner,
        listing_metadata=dict(entry.listing_metadata),
        sidecars=list(entry.sidecars),
        root=entry.root,
        mount=entry.mount,
        inode=entry.inode,
        size=entry.size,
        attempts=0,
        reason=entry.reason,
        has_stale_rows=asset.revision is not None,
    )


def _select_removals(
    store: Store, listing: Listing, plan: IndexPlan, comparison: _ListingComparison, *, allow_mass_removal: bool
) -> list[Asset]:
    """Return the assets to remove, and record the retained and withheld ones in `plan`."""
    changed_ids = {change.asset.id for change in comparison.changes}
    plan.retained_counts = Counter()
    deleted_assets = []
    for asset in comparison.unlisted_assets:
        if asset.id in changed_ids:
            continue
        if (reason := listing.get_retention_reason(asset)) is None:
            deleted_assets.append(asset)
        else:
            plan.retained_counts[reason] += 1

    plan.withheld_assets = [] if allow_mass_removal else find_mass_removal(store, listing, deleted_assets)
    if plan.pending_assets:  # The pending assets may be the same files under new URLs, and then inherit the labels.
        release_features(store, plan.withheld_assets)
    excluded_ids = changed_ids | {asset.id for asset in plan.withheld_assets}
    return [asset for asset in deleted_assets + comparison.replaced_assets if asset.id not in excluded_ids]
