"""Finds where a listing and the library differ, without fetching the assets on which they agree."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from scenefind.indexer.sources.listing import Listing, ListingEntry
from scenefind.schemas.assets import Asset
from scenefind.storage.asset_index import BUCKET_COUNT, build_entry_key, compute_fingerprints
from scenefind.storage.query_clauses import build_term_clause
from scenefind.storage.store import Store


def find_differences(
    store: Store, listing: Listing, *, retry_failed: bool
) -> tuple[dict[str, ListingEntry], list[Asset]]:
    """Return the entries by key, and the assets, of the buckets that contain a change or a pending asset.

    A bucket is unchanged if its entry count and the sum of its fingerprints equal the stored ones. With
    `retry_failed`, the buckets of failed assets are included.
    """
    entries = listing.entries
    with ThreadPoolExecutor(max_workers=1) as executor:
        stored_sums = executor.submit(store.assets.sum_fingerprints, listing.scope)
        keys = [build_entry_key(entry.source, entry.owner) for entry in entries]
        buckets, fingerprints = compute_fingerprints(keys, [entry.version for entry in entries])

    stored_totals = np.zeros((BUCKET_COUNT, 2))
    for bucket, count_and_sum in stored_sums.result().items():
        stored_totals[bucket] = count_and_sum
    listed_counts = np.bincount(buckets, minlength=BUCKET_COUNT)
    listed_sums = np.bincount(buckets, weights=fingerprints, minlength=BUCKET_COUNT)
    is_changed = (stored_totals != np.column_stack([listed_counts, listed_sums])).any(axis=1)
    if retry_failed:
        failed_assets = store.assets.scan_assets(listing.scope, build_term_clause("state", "failed"))
        failed_keys = [build_entry_key(asset.location, asset.owner) for asset in failed_assets]
        failed_buckets, _ = compute_fingerprints(failed_keys, failed_keys)  # A bucket does not depend on the version.
        is_changed[failed_buckets] = True

    changed_entries = {keys[index]: entries[index] for index in np.flatnonzero(is_changed[buckets]).tolist()}
    assets = store.assets.scan_by_values("bucket", np.flatnonzero(is_changed).tolist(), listing.scope)
    return changed_entries, list(assets)
