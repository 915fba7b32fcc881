"""Tests that every engine must pass. Each engine's test class inherits them, and defines the `client` fixture."""

import uuid
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from scenefind.engine.knn import MAX_K, convert_score_to_inner_product
from scenefind.errors import EngineError

DOCUMENT_COUNT = 600
_DIMENSION = 16
_GROUP_COUNT = 20
_RNG = np.random.default_rng(0)
_VECTORS = np.float32(_RNG.normal(size=(DOCUMENT_COUNT, _DIMENSION)) * _RNG.uniform(0.5, 2, size=(DOCUMENT_COUNT, 1)))
_QUERY_VECTOR = _RNG.normal(size=_DIMENSION).astype(np.float32)
_HAS_VECTOR = np.arange(DOCUMENT_COUNT) % 7 != 0
_KEYS = [f"{number:03}" for number in range(DOCUMENT_COUNT)]


def create_vector_index(client, **index_settings):
    """Create an index of `DOCUMENT_COUNT` documents, of which every seventh has no vector, and return its name."""
    index = f"scenefind-test-{uuid.uuid4().hex}"
    properties = {
        "vector": client.build_vector_mapping(_DIMENSION),
        "key": {"type": "keyword"},
        "group": {"type": "integer"},
    }
    body = {
        "settings": {"number_of_replicas": 0, **index_settings, **client.build_vector_settings()},
        "mappings": {"dynamic": False, "_source": {"excludes": ["vector"]}, "properties": properties},
    }
    client.send_request("PUT", f"/{index}", body)
    sources = [{"key": key, "group": number % _GROUP_COUNT} for number, key in enumerate(_KEYS)]
    for number in np.flatnonzero(_HAS_VECTOR):
        sources[number]["vector"] = _VECTORS[number]
    actions = [({"index": {"_index": index, "_id": source["key"]}}, source) for source in sources]
    client.write_bulk(actions[:1], refresh=True)  # Creates a segment without any vector.
    client.write_bulk(actions[1:], refresh=True)
    return index


class EngineContract:
    @pytest.fixture
    def index(self, client):
        index = create_vector_index(client)
        yield index
        client.send_request("DELETE", f"/{index}")

    def test_knn_query_ranks_filtered_documents_by_inner_product(self, client, index):
        inner_products = _VECTORS @ _QUERY_VECTOR
        filter_clauses = [None, {"term": {"group": 3}}]
        match_masks = [_HAS_VECTOR, _HAS_VECTOR & (np.arange(DOCUMENT_COUNT) % _GROUP_COUNT == 3)]
        searches = [
            (index, {"size": 20, "query": client.build_knn_query("vector", _QUERY_VECTOR, 20, filter_clause)})
            for filter_clause in filter_clauses
        ]
        for response, match_mask in zip(client.execute_msearch(searches), match_masks, strict=True):
            hits = response["hits"]["hits"]
            expected_ids = np.argsort(-np.where(match_mask, inner_products, -np.inf))[:20]
            assert [int(hit["_id"]) for hit in hits] == expected_ids.tolist()
            hit_inner_products = [convert_score_to_inner_product(hit["_score"]) for hit in hits]
            assert hit_inner_products == pytest.approx(inner_products[expected_ids], abs=1e-3)
            assert "vector" not in hits[0]["_source"]

    def test_knn_query_with_max_k_matches_every_vector(self, client, index):
        body = {"size": 0, "query": client.build_knn_query("vector", _QUERY_VECTOR, MAX_K, {"match_all": {}})}
        assert client.send_request("POST", f"/{index}/_search", body)["hits"]["total"]["value"] == _HAS_VECTOR.sum()

    def test_scan_hits_returns_every_document_to_concurrent_callers(self, client, index):
        def scan_keys(page_size):
            return [hit["_id"] for hit in client.scan_hits(index, {"size": page_size, "_source": False}, "key")]

        with ThreadPoolExecutor(4) as executor:
            assert list(executor.map(scan_keys, [150, 170, 600, 1000])) == [_KEYS] * 4

    def test_write_bulk_returns_conflicts_and_raises_other_errors(self, client, index):
        def build_action(operation, document_id):
            return {operation: {"_index": index, "_id": document_id}}

        source_with_surrogate = {"path": "caf\udce9.jpg"}
        actions = [
            (build_action("create", "001"), {}),
            (build_action("delete", "missing"), None),
            (build_action("create", "new"), source_with_surrogate),
        ]
        assert [item["status"] for item in client.write_bulk(actions)] == [409, 404, 201]
        assert client.send_request("GET", f"/{index}/_doc/new")["_source"] == source_with_surrogate
        with pytest.raises(EngineError, match="group") as exc_info:
            client.write_bulk([(build_action("index", "invalid"), {"group": "three"})])
        assert exc_info.value.status == 400

    def test_search_of_missing_index_raises_status_and_error_type(self, client):
        for operation in (
            lambda: client.send_request("GET", "/scenefind-missing/_search"),
            lambda: client.execute_msearch([("scenefind-missing", {})]),
        ):
            with pytest.raises(EngineError) as exc_info:
                operation()
            assert (exc_info.value.status, exc_info.value.error_type) == (404, "index_not_found_exception")

    def test_write_to_full_disk_raises_permanent_error(self, client, index):
        client.send_request("PUT", f"/{index}/_settings", {"index.blocks.read_only_allow_delete": True})
        for operation in (
            lambda: client.send_request("PUT", f"/{index}/_doc/1", {}),
            lambda: client.write_bulk([({"index": {"_index": index}}, {})]),
        ):
            with pytest.raises(EngineError, match="disk is full") as exc_info:
                operation()
            assert type(exc_info.value) is EngineError
