"""Relaying, authorization and limits of the gateway's ASGI app."""

import gzip
import json
import threading
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor, as_completed

import pytest

from scenefind.plugin_config.gateway_settings import MAX_CLAUSES, MAX_SEARCH_BYTES, GatewaySettings
from scenefind.query.searcher import Searcher
from tests.gateway.gateway_helpers import API_KEY, GatewayClient, build_text_clause, get_annotations

JSON_HEADERS = {"content-type": "application/json"}


def test_relay_streams_requests_and_responses_unchanged(gateway):
    text = "x" * 200_000
    lines = (f'{{"index":{{"_id":"a/{number}"}}}}\n{{"n":1.10,"text":"{text}"}}\n'.encode() for number in range(10))
    gateway.put("/relayed", json={"mappings": {"dynamic": False}})
    assert gateway.post("/relayed/_bulk?refresh=true", data=lines, headers=JSON_HEADERS).json()["errors"] is False
    assert gateway.put("/relayed/_doc/big", json={"text": text * 5}).status_code == 201
    identity_headers = {"accept-encoding": "identity"}
    assert gateway.get("/relayed/_source/a%2F3", headers=identity_headers).text == f'{{"n":1.10,"text":"{text}"}}'
    assert gateway.get("/relayed/_search?q=_id:a%5C%2F3").json()["hits"]["total"]["value"] == 1
    assert len(gateway.get("/relayed/_search", headers=identity_headers).content) > 2_000_000
    assert [gateway.head(path).status_code for path in ("/relayed", "/missing", "/relayed")] == [200, 404, 200]
    assert gateway.delete("/relayed").json() == {"acknowledged": True}


def test_local_node_requires_api_key(gateway, engine):
    if not engine.is_local:
        pytest.skip("requires the local node")
    thumbnail_url = gateway.search_hits("shop", build_text_clause("kitty"))[0]["_scenefind"]["thumbnail"]
    paths = ("/shop/_search?q=kitty", "/shop/_doc/cat", thumbnail_url)
    for authorization, expected_status in (
        (None, 401),
        ("Bearer wrong", 401),
        ("Basic ???", 401),
        (f"ApiKey {API_KEY}", 200),
        ("Basic " + b64encode(f"any-user:{API_KEY}".encode()).decode(), 200),
    ):
        with GatewayClient(gateway.url, authorization) as client:
            assert [client.get(path).status_code for path in paths] == [expected_status] * 3


def test_filtered_alias_hides_hits_counts_and_media(gateway, engine):
    engine.send_request("PUT", "/shop/_alias/pets-only", {"filter": {"term": {"category": "pets"}}})
    annotations = get_annotations(gateway.search_index("shop", build_text_clause("kitty")))
    response = gateway.search_index("pets-only", build_text_clause("kitty"), explain=True)
    assert response["hits"]["total"]["value"] == 1
    assert "album" not in json.dumps(response)
    statuses = {
        document_id: gateway.get(annotation["thumbnail"].replace("index=shop", "index=pets-only")).status_code
        for document_id, annotation in annotations.items()
    }
    assert statuses == {"cat": 200, "album": 404}
    engine.send_request("DELETE", "/shop/_alias/pets-only")


def test_same_id_in_another_index_gives_no_hit_and_no_media(gateway, engine):
    engine.send_request("PUT", "/shop-copy/_doc/cat?refresh=true", {"title": "Other", "images": {"url": "1.jpg"}})
    hits = gateway.search_hits("shop*", build_text_clause("kitty"))
    assert [hit["_index"] for hit in hits] == ["shop", "shop"]
    for hit in hits:
        assert gateway.get(hit["_scenefind"]["media"].partition("?")[0] + "?index=shop-copy").status_code == 404
    for path in ("/_scenefind/shop/missing/file", "/_scenefind/samples/x/file", "/_scenefind/shop/..%2Fx/file"):
        assert gateway.get(path).status_code == 404
    engine.send_request("DELETE", "/shop-copy")


def test_search_enforces_size_nesting_and_clause_limits(gateway):
    oversized_body = b" " * (MAX_SEARCH_BYTES + 1)
    gzip_headers = JSON_HEADERS | {"content-encoding": "gzip"}
    assert gateway.post("/shop/_search", data=gzip.compress(oversized_body), headers=gzip_headers).status_code == 413
    assert gateway.post("/shop/_search", data=oversized_body, headers=JSON_HEADERS).status_code == 413
    nested_body = '{"query":' + '{"bool":{"must":' * 5000 + json.dumps(build_text_clause("cat")) + "}}" * 5000 + "}"
    response = gateway.post("/shop/_search", data=nested_body, headers=JSON_HEADERS)
    assert "nested more than" in response.json()["error"]["reason"]
    clauses = [{"scenefind": f"concept {number}"} for number in range(MAX_CLAUSES + 1)]
    response = gateway.post("/shop/_search", json={"query": {"bool": {"should": clauses}}})
    assert response.json()["error"]["type"] == "too_many_clauses"


def test_search_returns_429_above_concurrency_limit(gateway, monkeypatch):
    release_event = threading.Event()
    search_limit = GatewaySettings.load().gateway_searches

    def block_ranking(*_arguments):
        assert release_event.wait(120)
        return []

    def send_search():
        with GatewayClient(gateway.url, gateway.headers["authorization"]) as client:
            return client.get("/shop/_count?q=overload")

    monkeypatch.setattr(Searcher, "rank_candidates", block_ranking)
    with ThreadPoolExecutor(search_limit + 1) as pool:
        futures = [pool.submit(send_search) for _ in range(search_limit + 1)]
        first_response = next(as_completed(futures)).result()
        relayed_count = gateway.get("/shop/_count").json()["count"]
        release_event.set()
    assert (first_response.status_code, first_response.headers["retry-after"], relayed_count) == (429, "1", 9)
    assert sorted(future.result().status_code for future in futures) == [200] * search_limit + [429]


def test_cross_origin_delete_is_not_executed(gateway):
    gateway.put("/origins/_doc/1?refresh=true", json={"title": "a"})
    for origin in ("http://other.test", "null"):
        assert gateway.post("/origins/_delete_by_query?q=*&refresh=true", headers={"origin": origin}).status_code == 403
    assert gateway.get("/origins/_count").json()["count"] == 1
    assert gateway.delete("/origins", headers={"origin": gateway.url}).status_code == 200


def test_cross_site_image_request_loads_media_only(gateway):
    annotation = gateway.search_hits("shop", build_text_clause("kitty"))[0]["_scenefind"]
    headers = {"sec-fetch-site": "cross-site", "sec-fetch-mode": "no-cors", "sec-fetch-dest": "image"}
    for url in (annotation["thumbnail"], annotation["media"]):
        response = gateway.get(url, headers=headers)
        assert response.status_code == 200
        assert "cross-origin-resource-policy" not in response.headers
    assert gateway.get("/shop/_refresh", headers=headers).status_code == 403
