"""Reads that span the indices of a library: its status, and the stored frames and thumbnails of an asset."""

from itertools import islice

from scenefind.errors import NotFoundError
from scenefind.schemas.assets import Asset, IndexFailure
from scenefind.schemas.features import SEGMENT_SECONDS, Features
from scenefind.schemas.json_types import Json
from scenefind.storage.asset_warnings import list_warnings
from scenefind.storage.blob_index import build_features_key, build_thumbnail_key
from scenefind.storage.query_clauses import build_term_clause
from scenefind.storage.store import Store

_MAX_LISTED_FAILURES = 1000


def get_library_status(store: Store) -> Json:
    """Return the document that `status --json` prints."""
    generation = store.get_generation()
    store.assets.refresh()
    state_counts = store.assets.count_by_field("state")
    kind_counts = store.assets.count_by_field("kind", build_term_clause("state", "done"))
    failed_assets = islice(store.assets.scan_assets(build_term_clause("state", "failed")), _MAX_LISTED_FAILURES)
    return {
        "library": store.name,
        "indexed": state_counts.get("done", 0),
        "photos": kind_counts.get("photo", 0),
        "videos": kind_counts.get("video", 0),
        "pending": state_counts.get("pending", 0),
        "failed": [IndexFailure(asset.source, asset.reason or "").to_json() for asset in failed_assets],
        "warnings": [warning.to_json() for warning in list_warnings(store)[:_MAX_LISTED_FAILURES]],
        "profile": generation.profile,
        "encoder": generation.encoder,
        "w": generation.projection_key,
        "format": generation.format,
    }


def load_nearest_frame(store: Store, encoder_id: str, asset: Asset, time: float) -> tuple[Features, int]:
    """Return the features of the segment that contains `time` (seconds), and the index of its nearest frame.

    Raises `NotFoundError` if `asset` has no features there.
    """
    segment_index = int(min(max(time, 0), asset.duration or 0) // SEGMENT_SECONDS)
    # The last segment may be longer than `SEGMENT_SECONDS`, so `time` may belong to the preceding index.
    keys = [
        build_features_key(asset.content_hash or "", encoder_id, index) for index in (segment_index, segment_index - 1)
    ]
    blob = next(filter(None, store.blobs.get_blobs(keys).values()), None)
    if not blob:
        raise NotFoundError(f"{asset.source} is not embedded: {asset.reason or 'it is still pending'}.")
    features = Features.from_bytes(blob)
    return features, int(abs(features.times[:, 0] - time).argmin())


def load_nearest_thumbnail(store: Store, encoder_id: str, asset: Asset, time: float) -> bytes:
    """Return the JPEG thumbnail of a photo, or of the embedded video frame that is nearest to `time` (seconds)."""
    content_hash = asset.content_hash or ""
    blobs = store.blobs.get_blobs([build_thumbnail_key(content_hash, time if asset.kind == "video" else 0)])
    if not blobs:
        features, frame_index = load_nearest_frame(store, encoder_id, asset, time)
        blobs = store.blobs.get_blobs([build_thumbnail_key(content_hash, float(features.times[frame_index, 0]))])
    return next(iter(blobs.values()))
