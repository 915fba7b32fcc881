"""Failover between nodes, and retry timeouts, against scripted responses."""

import time
from contextlib import ExitStack

import pytest

from scenefind.engine.client import connect_engine
from scenefind.errors import EngineError, EngineUnavailableError
from tests.engine.stub_server import DISCONNECT, REJECTED_EXECUTION_ERROR, run_stub_server

SUCCESS = (200, {})
OVERLOADED = {"status": 429, "error": REJECTED_EXECUTION_ERROR}


@pytest.fixture
def nodes():
    with ExitStack() as stack:
        yield [stack.enter_context(run_stub_server()) for _ in range(3)]


def connect_to_nodes(nodes, *responses):
    """Return a client that does not retry. Each node repeats its item of `responses`."""
    client = connect_engine(nodes[0].build_settings(url=",".join(node.url for node in nodes), engine_patience=0))
    for node, response in zip(nodes, responses, strict=True):
        node.responses = [response]
        node.requests.clear()
    return client


def count_requests(nodes):
    return [len(node.requests) for node in nodes]


@pytest.mark.parametrize("failure", [DISCONNECT, (502, "<html>"), (503, {}), (504, {})])
def test_request_stays_on_next_node_after_failover(nodes, failure, caplog):
    client = connect_to_nodes(nodes, failure, SUCCESS, SUCCESS)
    client.send_request("GET", "/x")
    nodes[0].responses = [SUCCESS]
    for _ in range(3):
        client.send_request("GET", "/x")
    assert (count_requests(nodes), client.url) == ([1, 4, 0], nodes[1].url)
    assert not caplog.records


def test_request_tries_previously_failed_node_again(nodes):
    client = connect_to_nodes(nodes, DISCONNECT, SUCCESS, DISCONNECT)
    client.send_request("GET", "/x")
    nodes[0].responses = [SUCCESS]
    nodes[1].responses = [DISCONNECT]
    client.send_request("GET", "/x")
    assert (count_requests(nodes), client.url) == ([2, 2, 1], nodes[0].url)


def test_request_reports_error_of_every_unreachable_node(nodes):
    client = connect_to_nodes(nodes, DISCONNECT, DISCONNECT, DISCONNECT)
    for request_count in (1, 2):
        with pytest.raises(EngineUnavailableError, match=".*".join(node.url for node in nodes)):
            client.send_request("GET", "/x")
        assert count_requests(nodes) == [request_count] * 3


def test_request_prefers_http_error_to_connection_error(nodes):
    client = connect_to_nodes(nodes, DISCONNECT, (503, {"error": "no cluster manager"}), DISCONNECT)
    with pytest.raises(EngineUnavailableError, match="503: no cluster manager"):
        client.send_request("GET", "/x")
    assert client.url == nodes[0].url


@pytest.mark.parametrize("status", [404, 429, 500])
def test_request_does_not_fail_over_on_other_statuses(nodes, status):
    with pytest.raises(EngineError) as exc_info:
        connect_to_nodes(nodes, (status, {}), SUCCESS, SUCCESS).send_request("GET", "/x")
    assert (exc_info.value.status, count_requests(nodes)) == (status, [1, 0, 0])


def test_connect_does_not_fail_over_on_tls_error(nodes):
    with pytest.raises(EngineError, match="does not accept TLS connections"):
        connect_engine(nodes[0].build_settings(url=f"{nodes[0].url.replace('http', 'https')},{nodes[1].url}"))
    assert not nodes[1].requests


def test_retry_timeout_starts_at_first_failure(nodes):
    def fail_slowly(request):
        time.sleep(0.3)
        return 429, OVERLOADED

    nodes[0].responses = [fail_slowly, (200, {"acknowledged": True})]
    client = connect_engine(nodes[0].build_settings())
    assert client.send_request("GET", "/x", retry_timeout=0.2) == {"acknowledged": True}


@pytest.mark.integration
def test_retry_timeout_restarts_when_bulk_makes_progress(nodes):
    def accept_first_item(request):
        time.sleep(0.1)
        items = [{"status": 201}] + [OVERLOADED] * (len(request.json_lines) // 2 - 1)
        return 200, {"items": [{"index": item} for item in items]}

    nodes[0].responses = [accept_first_item]
    client = connect_engine(nodes[0].build_settings(engine_patience=0.1))
    assert client.write_bulk([({"index": {}}, {})] * 5) == [{"status": 201}] * 5
    nodes[0].responses = [accept_first_item, (200, {"items": [{"index": OVERLOADED}]})]
    with pytest.raises(EngineUnavailableError, match=r"the queue is full \(Retried for 0\.1 seconds"):
        client.write_bulk([({"index": {}}, {})] * 2)
