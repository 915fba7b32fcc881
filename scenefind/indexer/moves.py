"""Detects that a new entry is an indexed file that was renamed or moved, alone or with its root directory."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from itertools import takewhile
from pathlib import Path

from scenefind.indexer.sources.directory import is_on_offline_mount
from scenefind.indexer.sources.listing import Listing, ListingEntry, extract_file_fingerprint
from scenefind.schemas.assets import DIRECTORY_ORIGIN, Asset
from scenefind.storage.query_clauses import UNATTACHED_CLAUSE, build_term_clause
from scenefind.storage.store import Store


def compute_content_hash(path: Path) -> str:
    """Return the SHA-256 of the file's bytes, in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def find_moves(store: Store, listing: Listing, new_entries: list[ListingEntry]) -> Iterator[tuple[Asset, ListingEntry]]:
    """Yield each asset whose path no longer exists, with the one of `new_entries` that is its file.

    A file is matched by inode, size and mtime, or else by content hash.
    """
    entries = [entry for entry in new_entries if entry.size and entry.inode is not None and not entry.id]
    if not entries:
        return
    is_offline = cache(is_on_offline_mount)
    assets_by_inode: dict[tuple[int | None, str], Asset] = {}
    assets_by_size_and_hash: defaultdict[int | None, dict[str, list[Asset]]] = defaultdict(dict)
    for asset in _scan_missing_assets(store, listing, entries):
        assets_by_inode[asset.inode, extract_file_fingerprint(asset.version)] = asset
        # A copy of a file on an offline drive is not a move: that file will return.
        if asset.content_hash and not is_offline(asset.mount or asset.root or "/"):
            assets_by_size_and_hash[asset.size].setdefault(asset.content_hash, []).append(asset)

    matched_ids: set[str] = set()
    possible_copies = []
    for entry in entries:
        if renamed_asset := assets_by_inode.pop((entry.inode, extract_file_fingerprint(entry.version)), None):
            matched_ids.add(renamed_asset.id)
            yield renamed_asset, entry
        elif entry.size in assets_by_size_and_hash:
            possible_copies.append(entry)

    for entry in possible_copies:
        try:
            content_hash = compute_content_hash(Path(entry.source))
        except OSError:
            continue  # The worker reports the cause.
        identical_assets = assets_by_size_and_hash[entry.size].get(content_hash, [])
        if candidates := [asset for asset in identical_assets if asset.id not in matched_ids]:
            asset = max(candidates, key=lambda candidate: _count_common_suffix(candidate.source, entry.source))
            matched_ids.add(asset.id)
            yield asset, entry


def _scan_missing_assets(store: Store, listing: Listing, entries: list[ListingEntry]) -> Iterator[Asset]:
    """Yield the assets that have the size of one of `entries`, and whose path no longer exists."""
    listed_sources = {entry.source for entry in listing.entries}
    # A manifest that moved with its files has another origin.
    scope = build_term_clause("origin", DIRECTORY_ORIGIN) if listing.origin == DIRECTORY_ORIGIN else UNATTACHED_CLAUSE
    for asset in store.assets.scan_by_values("size", (entry.size or 0 for entry in entries), scope):
        if asset.source not in listed_sources and _is_missing(asset.source):
            yield asset


def _count_common_suffix(first_path: str, second_path: str) -> int:
    """Return the number of trailing path components that are equal."""
    pairs = zip(reversed(first_path.split("/")), reversed(second_path.split("/")), strict=False)
    return sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], pairs))


def _is_missing(path: str) -> bool:
    """Return whether `path` is confirmed not to exist. An unreadable path is not missing."""
    try:
        Path(path).lstat()
    except OSError as error:
        return isinstance(error, FileNotFoundError | NotADirectoryError)
    return False
