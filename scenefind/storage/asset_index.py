"""The `assets` index: one mutable document per file, which is the authoritative record of its state."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import batched, repeat
from zlib import crc32

import numpy as np

from scenefind.engine.client import Engine
from scenefind.schemas.assets import Asset
from scenefind.schemas.json_types import Json
from scenefind.storage.mappings import get_documents
from scenefind.storage.query_clauses import ALL_ASSETS_CLAUSE, build_all_clause, build_term_clause
from scenefind.storage.serializers import deserialize_asset, encode_path, serialize_asset

BUCKET_COUNT = 4096
_BATCH_SIZE = 5000
_MAX_DISTINCT_VALUES = 1000


class AssetIndex:
    """Reads and writes assets with optimistic concurrency control.

    Every write is conditional on `Asset.revision`, so a delayed or repeated write cannot overwrite a newer one.
    """

    def __init__(self, engine: Engine, index: str) -> None:
        self.index = index
        self._engine = engine

    def get_assets(self, asset_ids: Iterable[str]) -> dict[str, Asset]:
        """Return the assets that exist, by id. The read is real-time: it needs no refresh."""
        hits = get_documents(self._engine, self.index, asset_ids)
        return {asset_id: _parse_hit(hit) for asset_id, hit in hits.items() if "state" in hit["_source"]}

    def scan_assets(self, *filters: Json) -> Iterator[Asset]:
        """Yield the assets that match `filters`, ordered by id, as of the last refresh."""
        body = {"query": build_all_clause(ALL_ASSETS_CLAUSE, *filters), "seq_no_primary_term": True}
        return map(_parse_hit, self._engine.scan_hits(self.index, body, "id"))

    def scan_by_values(self, field: str, values: Iterable[str | int], *filters: Json) -> Iterator[Asset]:
        """Yield the assets that match `filters` and whose `field` is in `values`, which may have any length."""
        terms = {encode_path(value) if isinstance(value, str) else value for value in values}
        for batch in batched(terms, _BATCH_SIZE):
            yield from self.scan_assets({"terms": {field: list(batch)}}, *filters)

    def scan_pending_ids(self, scope: Json = ALL_ASSETS_CLAUSE) -> Iterator[str]:
        """Yield the ids of the pending assets that match `scope`, as of the last refresh."""
        query = build_all_clause(scope, build_term_clause("state", "pending"))
        body = {"query": query, "_source": False, "size": _BATCH_SIZE}
        return (hit["_id"] for hit in self._engine.scan_hits(self.index, body, "id"))

    def save_assets(self, assets: Sequence[Asset]) -> list[bool]:
        """Write `assets` and update their `revision`. Return a flag per asset: False on a version conflict."""
        results = self._engine.write_bulk(
            ({"index" if asset.revision else "create": self._build_action_metadata(asset)}, _build_document(asset))
            for asset in assets
        )
        for asset, result in zip(assets, results, strict=True):
            if _is_success(result):
                asset.revision = (result["_seq_no"], result["_primary_term"])
        return [_is_success(result) for result in results]

    def delete_assets(self, assets: Sequence[Asset]) -> list[bool]:
        """Delete `assets`. Return a flag per asset: False if another writer changed or deleted it first."""
        results = self._engine.write_bulk(({"delete": self._build_action_metadata(asset)}, None) for asset in assets)
        return [_is_success(result) for result in results]

    def sum_fingerprints(self, scope: Json) -> dict[int, tuple[int, int]]:
        """Return (asset count, fingerprint sum) for each bucket of `scope`. A pending asset adds 0 to the sum."""
        aggregation = {
            "terms": {"field": "bucket", "size": BUCKET_COUNT},
            "aggs": {"fingerprint_sum": {"sum": {"field": "stamp"}}},
        }
        return {
            bucket["key"]: (bucket["doc_count"], int(bucket["fingerprint_sum"]["value"]))
            for bucket in self._fetch_buckets(scope, aggregation)
        }

    def count_by_field(self, field: str, *filters: Json) -> dict[str, int]:
        """Return the number of assets that match `filters`, for each value of `field`."""
        query = build_all_clause(ALL_ASSETS_CLAUSE, *filters)
        buckets = self._fetch_buckets(query, {"terms": {"field": field, "size": _MAX_DISTINCT_VALUES}})
        return {bucket["key"]: bucket["doc_count"] for bucket in buckets}

    def refresh(self) -> None:
        self._engine.send_request("POST", f"/{self.index}/_refresh")

    def _fetch_buckets(self, query: Json, aggregation: Json) -> list[Json]:
        body = {"size": 0, "query": query, "aggs": {"groups": aggregation}}
        return self._engine.send_request("POST", f"/{self.index}/_search", body)["aggregations"]["groups"]["buckets"]

    def _build_action_metadata(self, asset: Asset) -> Json:
        metadata: Json = {"_index": self.index, "_id": asset.id}
        if asset.revision:
            metadata["if_seq_no"], metadata["if_primary_term"] = asset.revision
        return metadata


def build_entry_key(source: str, owner: str | None) -> str:
    """Return the key of an entry within its origin. Two documents of an attached index may have the same `source`."""
    return source if owner is None else f"{owner}\0{source}"


def compute_fingerprints(entry_keys: Iterable[str], versions: Iterable[str]) -> tuple[np.ndarray, np.ndarray]:
    """Return the bucket and the nonzero fingerprint of each entry, as two int64 arrays.

    A bucket whose fingerprint sum equals the stored sum contains no changed entry.
    """
    key_checksums = list(map(crc32, _encode_texts(entry_keys)))
    buckets = np.array(key_checksums, np.int64) % BUCKET_COUNT
    fingerprints = np.fromiter(map(crc32, _encode_texts(versions), key_checksums), np.int64) + 1
    return buckets, fingerprints


def _encode_texts(texts: Iterable[str]) -> Iterator[bytes]:
    return map(str.encode, texts, repeat("utf-8"), repeat("surrogatepass"))


def _build_document(asset: Asset) -> Json:
    buckets, fingerprints = compute_fingerprints([build_entry_key(asset.location, asset.owner)], [asset.version])
    fingerprint = 0 if asset.state == "pending" else fingerprints.item()
    return serialize_asset(asset) | {"bucket": buckets.item(), "stamp": fingerprint}


def _parse_hit(hit: Json) -> Asset:
    return deserialize_asset(hit["_source"], revision=(hit["_seq_no"], hit["_primary_term"]))


def _is_success(bulk_result: Json) -> bool:
    return bulk_result["status"] < 300
