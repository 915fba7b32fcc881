"""The `features` index: immutable blobs, keyed by the content hash and the encoder that they were computed from."""

from binascii import a2b_base64, b2a_base64
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import batched

from scenefind.engine.client import Engine
from scenefind.schemas.json_types import Json
from scenefind.storage.mappings import get_documents

_STREAM_BATCH_SIZE = 16


def build_features_key(content_hash: str, encoder_id: str, segment_index: int) -> str:
    """Return the blob key of one segment's features. A photo has only segment 0."""
    return f"{content_hash}:{encoder_id}:{segment_index}"


def build_thumbnail_key(content_hash: str, time: float = 0) -> str:
    """Return the blob key of a photo's thumbnail, or of that of the embedded video frame at `time` seconds."""
    return f"{content_hash}:thumbnail:{round(time * 100)}"


class BlobIndex:
    """A write-once key-value store for features, thumbnails and projection matrices."""

    def __init__(self, engine: Engine, index: str) -> None:
        self.index = index
        self._engine = engine

    def get_blobs(self, keys: Iterable[str]) -> dict[str, bytes]:
        """Return the blobs of those `keys` that exist."""
        hits = get_documents(self._engine, self.index, keys)
        return {key: a2b_base64(hit["_source"]["data"]) for key, hit in hits.items()}

    def stream_blobs(self, keys: Iterable[str], prefetched_blobs: Mapping[str, bytes]) -> Iterator[bytes | None]:
        """Yield the blob of each key, or None if it does not exist. Small batches bound the memory for long videos."""
        for batch in batched(keys, _STREAM_BATCH_SIZE):
            fetched_blobs = self.get_blobs(key for key in batch if key not in prefetched_blobs)
            for key in batch:
                yield prefetched_blobs.get(key, fetched_blobs.get(key))

    def find_existing_keys(self, keys: Iterable[str]) -> set[str]:
        return set(get_documents(self._engine, self.index, keys, include_source=False))

    def put_blobs(self, blobs: Mapping[str, bytes]) -> None:
        """Store each blob whose key does not exist. Thumbnails are written first, so features imply thumbnails."""
        thumbnails = {key: data for key, data in blobs.items() if ":thumbnail:" in key}
        self._create_blobs(thumbnails)
        self._create_blobs({key: data for key, data in blobs.items() if key not in thumbnails})

    def delete_by_content_hash(self, content_hashes: Sequence[str]) -> None:
        """Delete every blob that was computed from one of `content_hashes`."""
        self._engine.send_request("POST", f"/{self.index}/_refresh")
        body = {"query": {"terms": {"content": content_hashes}}, "_source": False}
        hits = self._engine.scan_hits(self.index, body, "id")
        self._engine.write_bulk(({"delete": {"_index": self.index, "_id": hit["_id"]}}, None) for hit in hits)

    def count_writes(self) -> int:
        """Return the engine's counter of index operations, which advances with each stored blob without a refresh."""
        stats = self._engine.send_request("GET", f"/{self.index}/_stats/indexing")
        return stats["_all"]["primaries"].get("indexing", {}).get("index_total", 0)

    def _create_blobs(self, blobs: Mapping[str, bytes]) -> None:
        self._engine.write_bulk(
            ({"create": {"_index": self.index, "_id": key}}, _build_document(key, data)) for key, data in blobs.items()
        )


def _build_document(key: str, data: bytes) -> Json:
    return {"id": key, "content": key.partition(":")[0], "data": b2a_base64(data, newline=False).decode()}
