"""Streaming and cancellation of relayed requests."""

import asyncio

import pytest
from starlette.requests import ClientDisconnect

from scenefind.gateway.proxy.exchange import ProxyExchange
from tests.gateway.proxy.fake_cluster import EMPTY_RESPONSE, OK_STATUS_LINE, open_upstream


@pytest.fixture(autouse=True)
def watch_disconnects_immediately(monkeypatch):
    monkeypatch.setattr("scenefind.gateway.proxy.exchange._DISCONNECT_WATCH_DELAY", 0)


async def relay_request(upstream, client_messages):
    """Relay a POST whose ASGI messages come from the queue `client_messages`. Return the response messages."""
    response_messages = []

    async def record_message(message):
        response_messages.append(message)

    scope = {"method": "POST", "raw_path": b"/_bulk", "query_string": b"", "headers": []}
    await ProxyExchange(scope, client_messages.get, record_message, upstream, b"key").relay_request()
    return response_messages


def build_body_message(body, *, more_body):
    return {"type": "http.request", "body": body, "more_body": more_body}


def test_relay_request_streams_each_chunk_of_slow_upload():
    client_messages = asyncio.Queue()
    client_messages.put_nowait(build_body_message(b"a", more_body=True))
    received_chunks = []

    async def request_each_chunk(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        for next_chunk in (b"b", b"c", b""):
            received_chunks.append(await reader.readexactly(6))
            await asyncio.sleep(0.01)
            client_messages.put_nowait(build_body_message(next_chunk, more_body=bool(next_chunk)))
        received_chunks.append(await reader.readexactly(5))
        writer.write(EMPTY_RESPONSE)

    async def send_request():
        async with open_upstream(request_each_chunk) as upstream:
            return await relay_request(upstream, client_messages)

    assert asyncio.run(send_request())[0]["status"] == 200
    assert received_chunks == [b"1\r\na\r\n", b"1\r\nb\r\n", b"1\r\nc\r\n", b"0\r\n\r\n"]


def test_relay_request_returns_rejection_before_upload_ends():
    client_messages = asyncio.Queue()
    client_messages.put_nowait(build_body_message(b"a", more_body=True))

    async def reject_request(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 413 Too Large\r\nContent-Length: 2\r\n\r\n{}")
        await reader.read()

    async def send_request():
        async with open_upstream(reject_request) as upstream:
            return await relay_request(upstream, client_messages)

    start_message, body_message = asyncio.run(send_request())
    assert (start_message["status"], body_message["body"], body_message["more_body"]) == (413, b"{}", False)


@pytest.mark.parametrize("partial_response", [b"", OK_STATUS_LINE + b"Content-Length: 9\r\n\r\nabc"])
def test_relay_request_closes_upstream_connection_on_client_disconnect(partial_response):
    client_messages = asyncio.Queue()
    client_messages.put_nowait(build_body_message(b"", more_body=False))
    connection_closed = asyncio.Event()

    async def stall_response(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(partial_response)
        await asyncio.sleep(0.05)
        client_messages.put_nowait({"type": "http.disconnect"})
        await reader.read()
        connection_closed.set()

    async def send_request():
        async with open_upstream(stall_response) as upstream:
            with pytest.raises(ClientDisconnect):
                await relay_request(upstream, client_messages)
            await connection_closed.wait()

    asyncio.run(send_request())
