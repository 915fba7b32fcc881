"""Reads the metadata of one file, and embeds it into blobs for the `features` index."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from scenefind.encoders.base import Encoder
from scenefind.errors import SourceError
from scenefind.indexer.moves import compute_content_hash
from scenefind.indexer.row_builder import count_segments
from scenefind.media.decoder_pool import DecodedImage, DecoderPool
from scenefind.media.remote import AccessPolicy
from scenefind.schemas.assets import DIRECTORY_ORIGIN, Asset
from scenefind.schemas.features import SEGMENT_SECONDS, Features
from scenefind.storage.asset_terms import get_file_name
from scenefind.storage.blob_index import build_features_key, build_thumbnail_key
from scenefind.storage.serializers import deserialize_access_policy, encode_path
from scenefind.storage.store import Store


def load_access_policy(store: Store, asset: Asset) -> AccessPolicy | None:
    """Return the policy of the listing of `asset`, or None (unrestricted) if it came from a directory scan."""
    if asset.origin == DIRECTORY_ORIGIN:
        return None
    document = store.open_state_store("access").get_document(encode_path(asset.origin))
    return deserialize_access_policy(document or {})


def get_file_fingerprint(path: Path) -> str:
    """Return "SIZE:MTIME_NS" of `path`. Raises `SourceError` if the file is inaccessible."""
    try:
        file_stat = path.stat()
    except OSError as error:
        raise SourceError(f"the file cannot be opened: {error.strerror}") from error
    return f"{file_stat.st_size}:{file_stat.st_mtime_ns}"


@contextmanager
def verify_file_unchanged(path: Path, fingerprint: str) -> Iterator[None]:
    """Raise `SourceError` on exit if `path` no longer has `fingerprint`.

    Features are keyed by content hash, so they must be computed from the same bytes that were hashed.
    """
    try:
        yield
    finally:
        if get_file_fingerprint(path) != fingerprint:
            raise SourceError("the file changed while it was read: is it still being copied?")


def inspect_file(asset: Asset, path: Path, decoders: DecoderPool) -> Asset:
    """Return `asset` with its content hash and the merged metadata of the file, its sidecars and its listing."""
    try:
        path.open("rb").close()  # Report an unreadable file as a transient `SourceError`, not as a decoding error.
        media_info = decoders.probe_file(path, get_file_name(asset.source), asset.sidecars)
        content_hash = compute_content_hash(path)
    except OSError as error:
        raise SourceError(f"the file cannot be read: {error.strerror}") from error
    warnings = list(media_info.warnings)
    if media_info.kind == "video" and (reset_times := decoders.find_timestamp_resets(path)):
        warnings.append(
            f"the timestamps jump back after {reset_times[0]:.0f} s, so some frames are not indexed. "
            "Remux the video: ffmpeg -i INPUT -c copy OUTPUT.mkv"
        )
    file_metadata = media_info.metadata
    listing_metadata = asset.listing_metadata
    return replace(
        asset,
        content_hash=content_hash,
        kind=media_info.kind,
        width=media_info.width,
        height=media_info.height,
        duration=media_info.duration,
        captions=list(dict.fromkeys([*listing_metadata.get("captions", ()), *file_metadata.captions])),
        keywords=list(dict.fromkeys([*listing_metadata.get("keywords", ()), *file_metadata.keywords])),
        taken=listing_metadata.get("taken") or file_metadata.taken,
        fields=file_metadata.fields | listing_metadata.get("fields", {}),
        labels=asset.labels if content_hash == asset.content_hash else {},
        reason="; ".join(warnings) or None,
    )


def embed_segment(
    asset: Asset, path: Path, segment_index: int, decoders: DecoderPool, encoder: Encoder
) -> dict[str, bytes]:
    """Return the thumbnails and then the features of a photo or of one video segment, by blob key.

    A segment without decodable frames has an empty features blob.
    """
    content_hash = asset.content_hash or ""
    blobs = {}
    frame_features = []
    for frame in _decode_segment(asset, path, segment_index, decoders, encoder):
        features = encoder.extract_features(frame.image, frame.times)
        frame_features.append(features)
        blobs[build_thumbnail_key(content_hash, float(features.times[0, 0]))] = frame.thumbnail
    features_blob = Features.concatenate_frames(frame_features).to_bytes() if frame_features else b""
    return blobs | {build_features_key(content_hash, encoder.id, segment_index): features_blob}


def _decode_segment(
    asset: Asset, path: Path, segment_index: int, decoders: DecoderPool, encoder: Encoder
) -> Iterable[DecodedImage]:
    if asset.kind == "photo":
        return [decoders.decode_photo(path, get_file_name(asset.source), encoder.photo_decode_size)]
    start = segment_index * SEGMENT_SECONDS
    end = None if segment_index == count_segments(asset.duration) - 1 else start + SEGMENT_SECONDS
    return decoders.decode_frames(path, start, end, encoder.model.image_size, encoder.uses_motion_model)
