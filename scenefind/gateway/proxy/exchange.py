"""One client request: reading its body within limits, relaying it, and sending the response."""

import asyncio
import json
import zlib
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import cached_property
from urllib.parse import parse_qsl

from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from scenefind.gateway.proxy.headers import RawHeaders, build_upstream_headers, filter_response_headers
from scenefind.gateway.proxy.upstream import Upstream, get_raw_headers
from scenefind.plugin_config.gateway_settings import MAX_NESTING, MAX_SEARCH_BYTES
from scenefind.text.json_limits import exceeds_nesting_limit

# Most requests finish sooner, and so do not pay for a task that waits for a disconnect.
_DISCONNECT_WATCH_DELAY = 1


class GatewayError(Exception):
    """An error that the gateway reports itself, in the format of the engine's errors."""

    def __init__(self, status: int, error_type: str, reason: str) -> None:
        super().__init__(reason)
        self.status = status
        self.error_type = error_type

    async def send_response(self, send: Send) -> None:
        cause = {"type": self.error_type, "reason": str(self)}
        body = json.dumps({"error": {"root_cause": [cause], **cause}, "status": self.status}).encode()
        headers = [(b"content-type", b"application/json")]
        if self.status == 429:
            headers.append((b"retry-after", b"1"))
        await send_response(send, self.status, headers, body)


async def send_response(send: Send, status: int, headers: RawHeaders, body: bytes) -> None:
    """Send a complete response, with the Content-Length of `body`."""
    headers = [(name, value) for name, value in headers if name != b"content-length"]
    headers.append((b"content-length", b"%d" % len(body)))
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await send({"type": "http.response.body", "body": body})


def create_overload_error() -> GatewayError:
    return GatewayError(429, "rejected_execution_exception", "The gateway has too many requests in progress. Retry.")


class ProxyExchange:
    """An ASGI request together with the upstream that serves it."""

    def __init__(self, scope: Scope, receive: Receive, send: Send, upstream: Upstream, api_key: bytes) -> None:
        self.scope = scope
        self.receive = receive
        self.send = send
        self.upstream = upstream
        self.upstream_headers = build_upstream_headers(scope["headers"], upstream.engine, api_key)
        self.is_response_started = False
        """Whether a streamed response has begun, after which no error response can be sent."""
        self._raw_body: bytes | None = None
        self._body_received = asyncio.Event()

    @cached_property
    def params(self) -> dict[str, str]:
        return dict(parse_qsl(self.scope["query_string"].decode("latin-1"), keep_blank_values=True))

    def get_header(self, name: bytes) -> bytes:
        """Return the first value of the request header `name`, or an empty string."""
        return next((value for header_name, value in self.scope["headers"] if header_name == name), b"")

    async def read_body(self, reserve_bytes: Callable[[int], None]) -> bytes:
        """Return the decompressed body, and call `reserve_bytes` with the size of each buffer that it occupies.

        Raises `GatewayError` if the body exceeds `MAX_SEARCH_BYTES` or `MAX_NESTING`.
        """
        _check_body_size(int(self.get_header(b"content-length") or 0))
        buffer = bytearray()
        async for chunk in self._receive_chunks():
            buffer += chunk
            _check_body_size(len(buffer))
            reserve_bytes(len(chunk))
        self._raw_body = body = bytes(buffer)
        if body and self.get_header(b"content-encoding").lower() in (b"gzip", b"deflate"):
            try:
                body = zlib.decompressobj(zlib.MAX_WBITS | 32).decompress(body, MAX_SEARCH_BYTES + 1)
            except zlib.error as error:
                raise GatewayError(400, "parse_exception", f"The body cannot be decompressed: {error}") from None
            _check_body_size(len(body))
            reserve_bytes(len(body))
        if b"json" in self.get_header(b"content-type").lower() and exceeds_nesting_limit(body, MAX_NESTING):
            raise GatewayError(400, "parse_exception", f"The body is nested more than {MAX_NESTING} levels deep.")
        return body

    async def relay_request(self, *extra_headers: tuple[bytes, bytes]) -> None:
        """Stream the unmodified request to the cluster, and stream the response back with `extra_headers`."""
        headers = self.upstream_headers
        body = await self._receive_chunk() if self._raw_body is None else self._raw_body
        remaining_chunks = None
        if not self._body_received.is_set():
            remaining_chunks = self._receive_chunks()
            if content_length := self.get_header(b"content-length"):
                headers = [*headers, (b"content-length", content_length)]
        target = self.scope["raw_path"]
        if self.scope["query_string"]:
            target += b"?" + self.scope["query_string"]
        async with (
            self._cancel_on_disconnect(),
            self.upstream.open_response(self.scope["method"], target, headers, body, remaining_chunks) as response,
        ):
            self.is_response_started = True
            response_headers = [*filter_response_headers(get_raw_headers(response)), *extra_headers]
            await self.send({"type": "http.response.start", "status": response.status, "headers": response_headers})
            has_more = True
            while has_more:
                chunk = await response.content.readany()
                has_more = not response.content.at_eof()
                await self.send({"type": "http.response.body", "body": chunk, "more_body": has_more})

    @asynccontextmanager
    async def _cancel_on_disconnect(self) -> AsyncIterator[None]:
        """Cancel the block with `ClientDisconnect` if the client disconnects.

        That closes the upstream connection, which makes the cluster cancel a slow search.
        """
        cancel_scope = asyncio.timeout(None)
        watcher: asyncio.Task[None] | None = None

        async def wait_for_disconnect() -> None:
            await self._body_received.wait()  # An earlier `receive` would consume a chunk of the body.
            while (await self.receive())["type"] != "http.disconnect":
                pass
            cancel_scope.reschedule(0)

        def start_watcher() -> None:
            nonlocal watcher
            watcher = asyncio.create_task(wait_for_disconnect())

        timer = asyncio.get_running_loop().call_later(_DISCONNECT_WATCH_DELAY, start_watcher)
        try:
            async with cancel_scope:
                yield
        except TimeoutError:
            if cancel_scope.expired():
                raise ClientDisconnect from None
            raise
        finally:
            timer.cancel()
            if watcher:
                watcher.cancel()

    async def _receive_chunk(self) -> bytes:
        message = await self.receive()
        if message["type"] == "http.disconnect":
            raise ClientDisconnect
        if not message.get("more_body"):
            self._body_received.set()
        return message.get("body", b"")

    async def _receive_chunks(self) -> AsyncIterator[bytes]:
        while not self._body_received.is_set():
            yield await self._receive_chunk()


def _check_body_size(byte_count: int) -> None:
    if byte_count > MAX_SEARCH_BYTES:
        reason = f"The search body exceeds the limit of {MAX_SEARCH_BYTES >> 20} MB."
        raise GatewayError(413, "content_too_long_exception", reason)
