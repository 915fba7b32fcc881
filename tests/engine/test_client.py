"""Request encoding and retries of `Engine`, against scripted responses."""

import base64

import numpy as np
import pytest

from scenefind.engine.client import connect_engine
from scenefind.errors import EngineError, EngineUnavailableError
from tests.engine.stub_server import DISCONNECT, REJECTED_EXECUTION_ERROR

COMPLETE_SEARCH = {"_shards": {"total": 2, "successful": 2, "failed": 0}, "timed_out": False, "hits": {"hits": []}}


def get_document_ids(bulk_request):
    return [action["index"]["_id"] for action in bulk_request.json_lines[::2]]


def accept_all_items(bulk_request):
    items = [{"index": {"_id": document_id, "status": 201}} for document_id in get_document_ids(bulk_request)]
    return 200, {"items": items}


def build_index_actions(document_count):
    return [({"index": {"_id": str(number)}}, {"text": "x" * 100}) for number in range(document_count)]


def test_send_request_encodes_credentials_prefix_parameters_and_arrays(stub):
    stub.responses = [(200, {})]
    client = connect_engine(stub.build_settings(url=stub.url.replace("//", "//me:p%C3%A4ss@") + "/search"))
    body = {"contiguous": np.float32([0.5]), "strided": np.arange(4)[::2]}
    client.send_request("POST", "/x/_doc", body, {"refresh": True, "fields": ["a", "b"], "routing": None})
    request = stub.requests[-1]
    assert request.path == "/search/x/_doc?refresh=true&fields=a%2Cb"
    assert request.json_lines == [{"contiguous": [0.5], "strided": [0, 2]}]
    assert request.headers["authorization"] == "Basic " + base64.b64encode("me:päss".encode()).decode()
    assert client.get_auth_headers() == {"authorization": request.headers["authorization"]}
    assert (client.url, client.is_local) == (f"{stub.url}/search", False)


@pytest.mark.integration
def test_send_request_retries_transient_failures_until_search_is_complete(stub):
    stub.responses = [
        DISCONNECT,
        (429, {"error": REJECTED_EXECUTION_ERROR}),
        (502, "<html>Bad gateway"),
        (200, COMPLETE_SEARCH | {"timed_out": True}),
        (200, COMPLETE_SEARCH | {"_shards": {"total": 2, "successful": 1, "failed": 0}}),
        (200, COMPLETE_SEARCH),
    ]
    assert connect_engine(stub.build_settings()).send_request("POST", "/x/_search", {}) == COMPLETE_SEARCH


def test_send_request_raises_last_error_after_retry_timeout(stub):
    stub.responses = [(429, {"error": REJECTED_EXECUTION_ERROR})]
    with pytest.raises(EngineUnavailableError, match="the queue is full") as exc_info:
        connect_engine(stub.build_settings()).send_request("GET", "/x", retry_timeout=0.2)
    assert (exc_info.value.status, exc_info.value.error_type) == (429, REJECTED_EXECUTION_ERROR["type"])


def test_send_request_raises_permanent_shard_failure_without_retrying(stub):
    failures = [{"reason": {"type": "query_shard_exception", "reason": "not a number"}}]
    shards = {"total": 2, "successful": 1, "failed": 1, "failures": failures}
    stub.responses = [(200, COMPLETE_SEARCH | {"_shards": shards})]
    with pytest.raises(EngineError, match="not a number") as exc_info:
        connect_engine(stub.build_settings()).send_request("POST", "/x/_search", {})
    assert type(exc_info.value) is EngineError


def test_write_bulk_retries_only_rejected_items(stub):
    initial_results = [
        {"_id": "0", "status": 201},
        {"status": 429, "error": REJECTED_EXECUTION_ERROR},
        {"_id": "2", "status": 409, "error": {}},
    ]
    stub.responses = [(200, {"items": [{"index": result} for result in initial_results]}), accept_all_items]
    results = connect_engine(stub.build_settings()).write_bulk(build_index_actions(3))
    assert [(result["_id"], result["status"]) for result in results] == [("0", 201), ("1", 201), ("2", 409)]
    assert stub.requests[-1].json_lines[::2] == [{"index": {"_id": "1"}}]


def test_write_bulk_splits_batches_on_413_without_duplicate_writes(stub):
    written_ids = []

    def accept_small_body(request):
        if len(request.body) > 1000:
            return 413, "<html>Too large"
        written_ids.extend(get_document_ids(request))
        return accept_all_items(request)

    stub.responses = [accept_small_body] * 5 + [DISCONNECT, accept_small_body]
    client = connect_engine(stub.build_settings())
    results = client.write_bulk(build_index_actions(40))
    assert [result["_id"] for result in results] == [str(number) for number in range(40)]
    assert sorted(map(int, written_ids)) == list(range(40))
    with pytest.raises(EngineError, match=r"Bulk item of 2,\d+ bytes was rejected with HTTP 413"):
        client.write_bulk([({"index": {"_id": "0"}}, {"text": "x" * 2000})])


def test_execute_msearch_retries_only_rejected_searches(stub):
    stub.responses = [
        (200, {"responses": [{"status": 429, "error": REJECTED_EXECUTION_ERROR}, COMPLETE_SEARCH | {"took": 2}]}),
        (200, {"responses": [COMPLETE_SEARCH | {"took": 1}]}),
    ]
    responses = connect_engine(stub.build_settings()).execute_msearch([("a", {}), ("b", {})])
    assert [response["took"] for response in responses] == [1, 2]
    assert stub.requests[-1].json_lines == [{"index": "a", "preference": "_primary"}, {}]
