"""The gateway's HTTP client, against a server with scripted responses."""

import asyncio
import gzip
import socket
import subprocess
import sys

import pytest

from scenefind.errors import EngineUnavailableError
from scenefind.gateway.proxy.headers import NODE_CREDENTIALS
from tests.gateway.proxy.fake_cluster import EMPTY_RESPONSE, OK_STATUS_LINE, create_responder, open_upstream


@pytest.fixture
def refusing_url():
    """The URL of a port that is bound but does not listen."""
    with socket.socket() as bound_socket:
        bound_socket.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{bound_socket.getsockname()[1]}"


def fetch_response(raw_response, received_requests, method="GET"):
    async def send_request():
        async with open_upstream(create_responder(raw_response, received_requests)) as upstream:
            return await upstream.fetch_response(method, b"/a%2Fb?q=1", [(b"authorization", b"secret")], b"")

    return asyncio.run(send_request())


@pytest.mark.parametrize(
    "raw_response",
    [
        OK_STATUS_LINE + b"Transfer-Encoding: chunked\r\n\r\n2\r\nab\r\n1\r\nc\r\n0\r\n\r\n",
        b"HTTP/1.1 100 Continue\r\n\r\n" + OK_STATUS_LINE + b"Content-Length: 3\r\n\r\nabc",
        OK_STATUS_LINE + b"\r\nabc",
        OK_STATUS_LINE + b"Warning: 299 a\r\n" * 200 + b"Warning: " + b"a" * 20_000 + b"\r\n\r\nabc",
    ],
    ids=["chunked", "continue", "until-eof", "many-headers"],
)
def test_fetch_response_reads_complete_body(raw_response):
    received_requests = []
    response = fetch_response(raw_response, received_requests)
    assert (response.status, response.body) == (200, b"abc")
    assert received_requests[0].startswith(b"GET /es/a%2Fb?q=1 HTTP/1.1\r\nHost: 127.0.0.1:")


@pytest.mark.parametrize("method", ["GET", "PUT", "DELETE"])
@pytest.mark.parametrize("raw_response", [OK_STATUS_LINE + b"Content-Length: 9\r\n\r\nabc", b"not HTTP", b""])
def test_fetch_response_raises_without_retry_on_truncated_response(raw_response, method):
    received_requests = []
    with pytest.raises(ConnectionError):
        fetch_response(raw_response, received_requests, method)
    assert len(received_requests) == 1


def test_fetch_response_modifies_neither_request_nor_response():
    body = gzip.compress(b"abc")
    head = b"HTTP/1.1 302 Found\r\nLocation: /b\r\nSet-Cookie: session=1\r\nContent-Encoding: gzip\r\n"
    raw_response = head + b"Connection: close\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body)
    target = "/a/../%7e//b?q=a+b%2b|é&x".encode()
    headers = [(b"x-a", "é".encode()), (b"x-a", b"2")]
    received_requests = []

    async def send_requests():
        async with open_upstream(create_responder(raw_response, received_requests)) as upstream:
            return [await upstream.fetch_response("POST", target, headers, b"") for _ in range(2)]

    for response in asyncio.run(send_requests()):
        assert (response.status, response.body) == (302, body)
        assert (b"set-cookie", b"session=1") in response.headers
    first_request, second_request = received_requests
    assert first_request == second_request
    request_line, _host, *header_lines = first_request.strip().split(b"\r\n")
    assert request_line == b"POST /es" + target + b" HTTP/1.1"
    assert header_lines == ["x-a: é".encode(), b"x-a: 2", b"Content-Length: 0"]


@pytest.mark.parametrize("body_size", [0, 2**25])
def test_fetch_response_times_out_if_cluster_neither_reads_nor_responds(body_size):
    async def ignore_request(_reader, _writer):
        await asyncio.Event().wait()

    async def send_request():
        async with open_upstream(ignore_request, gateway_read_timeout=0.1) as upstream:
            with pytest.raises(TimeoutError):
                await upstream.fetch_response("POST", b"/", [], bytes(body_size))

    asyncio.run(send_request())


def test_fetch_response_fails_over_or_reports_unreachable_cluster(refusing_url):
    received_requests = []

    async def send_requests():
        async with open_upstream(create_responder(EMPTY_RESPONSE, received_requests)) as upstream:
            live_url = upstream.engine.url
            upstream.engine.url = refusing_url
            with pytest.raises(EngineUnavailableError, match="No response from the cluster"):
                await upstream.fetch_response("GET", b"/", [], b"")
            upstream.engine.failover_url = live_url
            return await upstream.fetch_response("GET", b"/", [], b"")

    assert asyncio.run(send_requests()).status == 200
    assert len(received_requests) == 1


def test_upstream_sends_no_credentials_to_unverified_local_node():
    received_requests = []

    async def send_requests():
        async with open_upstream(create_responder(EMPTY_RESPONSE, received_requests), "Basic YTpi") as upstream:
            with pytest.raises(EngineUnavailableError):
                await upstream.ensure_connection()
            with pytest.raises(EngineUnavailableError):
                await upstream.fetch_response("GET", b"/", [(b"authorization", NODE_CREDENTIALS)], b"")

    asyncio.run(send_requests())
    assert received_requests
    assert not any(b"authorization" in request.lower() for request in received_requests)


@pytest.mark.integration
def test_cli_help_does_not_import_aiohttp():
    command = [sys.executable, "-X", "importtime", "-m", "scenefind", "--help"]
    import_log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "scenefind.cli" in import_log
    assert "aiohttp" not in import_log
