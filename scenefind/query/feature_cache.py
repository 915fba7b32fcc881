"""A size-bounded cache of stored features, prepared for scoring."""

import threading
from collections.abc import Iterable

from cachetools import LRUCache

from scenefind.encoders.space import EmbeddingSpace
from scenefind.ranking.segments import SegmentFeatures
from scenefind.schemas.features import Features
from scenefind.storage.blob_index import BlobIndex


class FeatureCache:
    """Serves one generation. Features are immutable, so entries never expire."""

    def __init__(self, blobs: BlobIndex, space: EmbeddingSpace, max_megabytes: int) -> None:
        self._blobs = blobs
        self._space = space
        self._cache: LRUCache[str, SegmentFeatures] = LRUCache(max_megabytes * 2**20, lambda segment: segment.nbytes)
        self._lock = threading.Lock()

    def get_segments(self, keys: Iterable[str]) -> dict[str, SegmentFeatures]:
        """Return the segments by blob key. A key with a missing or empty blob is omitted."""
        with self._lock:
            cached_segments = {key: self._cache.get(key) for key in keys}
        blobs = self._blobs.get_blobs(key for key, segment in cached_segments.items() if segment is None)
        fetched_segments = {
            key: SegmentFeatures.from_features(Features.from_bytes(blob), self._space)
            for key, blob in blobs.items()
            if blob
        }
        with self._lock:
            self._cache.update(fetched_segments)
        return {key: segment for key, segment in (cached_segments | fetched_segments).items() if segment}
