"""Limits what one run removes on the evidence of a listing that may be truncated or misread."""

from collections import Counter

from scenefind.indexer.sources.listing import Listing
from scenefind.schemas.assets import Asset
from scenefind.storage.serializers import encode_path
from scenefind.storage.store import Store

_MIN_MASS_REMOVAL = 5
_BASELINE_FAMILY = "removal_baseline"
_ID_SAMPLE_SIZE = 100


def find_mass_removal(store: Store, listing: Listing, unlisted_assets: list[Asset]) -> list[Asset]:
    """Return those of `unlisted_assets` that must be kept, because removing them would lose most of the source.

    That is the case if no indexed file would remain, or if more than half of the baseline and at least
    `_MIN_MASS_REMOVAL` files would be lost. Files that are verified as deleted are not lost, nor are those whose
    content remains under another path or URL.

    The baseline is the number of indexed files when the removal was first withheld. It is stored, so that the files
    which a wrong listing adds cannot outnumber the lost ones in a later check.
    """
    candidates = [asset for asset in unlisted_assets if asset.content_hash and not listing.verify_deletion(asset)]
    stored_baseline = _load_baseline(store, listing, candidates)
    if not candidates:
        return []
    store.assets.refresh()
    done_count = store.assets.count_by_field("state", listing.scope).get("done", 0)
    if stored_baseline is None and 2 * len(unlisted_assets) <= done_count:
        return []

    unlisted_ids = {asset.id for asset in unlisted_assets}
    remaining_hashes = Counter(
        asset.content_hash
        for asset in store.assets.scan_assets(listing.scope)
        if asset.content_hash and asset.id not in unlisted_ids
    )
    lost_count = (Counter(asset.content_hash or "" for asset in candidates) - remaining_hashes).total()
    baseline = stored_baseline or remaining_hashes.total() + len(candidates)
    surviving_count = min(remaining_hashes.total(), baseline - lost_count)
    if remaining_hashes and (lost_count <= surviving_count or lost_count < _MIN_MASS_REMOVAL):
        return []
    if stored_baseline is None:
        _save_baseline(store, listing, baseline, candidates)
    return candidates


def describe_mass_removal(listing: Listing) -> str:
    """Return the warning that a removal was withheld."""
    return (
        f"{listing.name} no longer lists most of its indexed files, and may be incomplete. "
        "To remove them, index it with --allow-mass-removal (allow_mass_removal=True in Python)"
    )


def _save_baseline(store: Store, listing: Listing, baseline: int, withheld_assets: list[Asset]) -> None:
    step = len(withheld_assets) // _ID_SAMPLE_SIZE + 1
    document = {"indexed_count": baseline, "withheld_id_sample": [asset.id for asset in withheld_assets[::step]]}
    store.open_state_store(_BASELINE_FAMILY).put_documents({encode_path(listing.name): document})


def _load_baseline(store: Store, listing: Listing, candidates: list[Asset]) -> int | None:
    """Return the stored baseline. Delete it instead if its withheld assets have been listed again or removed."""
    state_store = store.open_state_store(_BASELINE_FAMILY)
    key = encode_path(listing.name)
    if not (document := state_store.get_document(key)):
        return None
    if {asset.id for asset in candidates}.isdisjoint(document["withheld_id_sample"]):
        state_store.delete_documents([key])
        return None
    return document["indexed_count"]
