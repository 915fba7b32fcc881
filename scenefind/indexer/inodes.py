"""Updates the stored inodes of large files after a copy, restore or remount that preserved their size and mtime.

The server hashes a large file before serving it unless it has the stored inode.
"""

from dataclasses import replace
from heapq import nlargest

from scenefind.indexer.sources.listing import Listing, ListingEntry
from scenefind.schemas.assets import MAX_ALWAYS_HASHED_BYTES, Asset
from scenefind.storage.query_clauses import build_term_clause
from scenefind.storage.store import Store

_SAMPLE_SIZE = 32


def update_inodes(store: Store, listing: Listing) -> None:
    """Store the current inode of each large, unchanged file of `listing`.

    The bucket fingerprints do not cover inodes. To keep a rescan fast, only the largest files are compared, and all
    large files only if one of those differs.
    """
    entries = [entry for entry in listing.entries if entry.size and entry.size > MAX_ALWAYS_HASHED_BYTES]
    sample = nlargest(_SAMPLE_SIZE, entries, key=lambda entry: entry.size or 0)
    if _find_changed_inodes(store, listing, sample):
        store.assets.save_assets(_find_changed_inodes(store, listing, entries))
        store.assets.refresh()


def _find_changed_inodes(store: Store, listing: Listing, entries: list[ListingEntry]) -> list[Asset]:
    """Return the indexed assets that differ from their entry only in the inode, each with the new inode."""
    entries_by_source = {entry.source: entry for entry in entries}
    changed_assets = []
    for asset in store.assets.scan_by_values(
        "source", entries_by_source, listing.scope, build_term_clause("state", "done")
    ):
        entry = entries_by_source[asset.location]
        if asset.version == entry.version and asset.inode != entry.inode:
            changed_assets.append(replace(asset, inode=entry.inode))
    return changed_assets
