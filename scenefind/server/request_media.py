"""Embeds the photos and videos that a request supplies as data URIs or allowed URLs. No engine is needed."""

import base64
import io
import tempfile
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path

from cachetools import LRUCache

from scenefind.encoders.base import Encoder
from scenefind.errors import InputError, MediaError
from scenefind.media.decoder_pool import DecoderPool
from scenefind.media.remote import AccessPolicy, download_url, is_url
from scenefind.schemas.assets import Asset
from scenefind.schemas.features import Features
from scenefind.schemas.media_types import MediaKind
from scenefind.training.media_items import embed_segments

MAX_REQUEST_MEDIA = 100
MAX_DOWNLOAD_BYTES = 64 * 2**20
MAX_VIDEO_SECONDS = 300
_CACHE_BYTES = 64 * 2**20
_CACHE_ENTRY_OVERHEAD_BYTES = 2000
_CONCURRENCY = 3


@dataclass(frozen=True)
class EmbeddedMedia:
    """The features of a photo, or of each segment of a video."""

    kind: MediaKind
    segments: list[Features]


def is_data_uri(text: str) -> bool:
    """Return whether `text` is a base64 data URI."""
    return text[:5].lower() == "data:" and ";base64," in text[:200]


def is_media_reference(text: str) -> bool:
    """Return whether `text` is a URL or a base64 data URI."""
    return is_data_uri(text) or is_url(text)


class RequestMediaEmbedder:
    """Caches features by content hash. A URL is fetched on every request, because its content may change."""

    def __init__(self, decoders: DecoderPool, access_policy: AccessPolicy) -> None:
        self._decoders = decoders
        self._access_policy = access_policy
        self._cache: LRUCache[tuple[str, str], EmbeddedMedia] = LRUCache(_CACHE_BYTES, _estimate_entry_bytes)
        self._cache_lock = threading.Lock()
        self._pool = ThreadPoolExecutor(_CONCURRENCY, "request-media")

    def embed_sources(self, sources: Sequence[str], encoder: Encoder) -> dict[str, EmbeddedMedia | MediaError]:
        """Return the features or the error of each of `sources`. Raise `InputError` above `MAX_REQUEST_MEDIA`."""
        unique_sources = list(dict.fromkeys(sources))
        if len(unique_sources) > MAX_REQUEST_MEDIA:
            raise InputError(
                f"The request has {len(unique_sources):,} URLs and data URIs, and the limit is {MAX_REQUEST_MEDIA}."
            )

        def embed_source(source: str) -> EmbeddedMedia | MediaError:
            try:
                return self._embed_bytes(self._read_source(source), encoder)
            except MediaError as error:
                return error

        return dict(zip(unique_sources, self._pool.map(embed_source, unique_sources), strict=True))

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)

    def _read_source(self, source: str) -> bytes:
        if is_url(source):
            buffer = io.BytesIO()
            download_url(source, self._access_policy, buffer, MAX_DOWNLOAD_BYTES)
            return buffer.getvalue()
        if not is_data_uri(source):
            raise MediaError("it is neither a URL nor a base64 data URI")
        try:
            return base64.b64decode(source.partition(",")[2])
        except ValueError:
            raise MediaError("the data URI is not valid base64") from None

    def _embed_bytes(self, data: bytes, encoder: Encoder) -> EmbeddedMedia:
        content_hash = sha256(data).hexdigest()
        with self._cache_lock:
            if media := self._cache.get((encoder.id, content_hash)):
                return media
        with tempfile.NamedTemporaryFile(prefix="scenefind-") as file:
            file.write(data)
            file.flush()
            media = self._embed_file(Path(file.name), content_hash, encoder)
        with self._cache_lock:
            self._cache[encoder.id, content_hash] = media
        return media

    def _embed_file(self, path: Path, content_hash: str, encoder: Encoder) -> EmbeddedMedia:
        media_info = self._decoders.probe_file(path, "", [])
        if (media_info.duration or 0) > MAX_VIDEO_SECONDS:
            raise MediaError(f"the video is longer than {MAX_VIDEO_SECONDS} seconds: index it, and send its id")
        asset = Asset("", str(path), content_hash=content_hash, kind=media_info.kind, duration=media_info.duration)
        segments = list(embed_segments(asset, path, encoder, self._decoders))
        if not segments:
            raise MediaError("the video has no readable frames")
        return EmbeddedMedia(media_info.kind, segments)


def _estimate_entry_bytes(media: EmbeddedMedia) -> int:
    return _CACHE_ENTRY_OVERHEAD_BYTES + sum(features.nbytes for features in media.segments)
