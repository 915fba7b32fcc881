"""The gateway's HTTP client. A request carries the caller's credentials, never those of scenefind's account."""

import asyncio
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any, NamedTuple, override

import aiohttp
from yarl import URL

from scenefind.engine.client import Engine
from scenefind.engine.endpoints import parse_urls
from scenefind.errors import EngineError, EngineUnavailableError
from scenefind.gateway.proxy.headers import NODE_CREDENTIALS, RawHeaders
from scenefind.gateway.proxy.node_connector import LocalNodeConnector
from scenefind.gateway.proxy.timeouts import select_read_timeout
from scenefind.plugin_config.gateway_settings import GatewaySettings

_CONNECT_TIMEOUT = 5
# A load balancer may drop a connection that has been idle for longer without closing it.
_KEEPALIVE_TIMEOUT = 30
# A body of this size fits the transport's buffer, so writing it cannot block.
_MAX_UNSTREAMED_BODY_BYTES = 2**15
# The engines send a Warning header for each deprecation, and can exceed aiohttp's default limits.
_MAX_HEADER_BYTES = 2**16
_MAX_HEADER_COUNT = 4096
# After these errors nothing has been sent, so the request can be repeated on another node.
_CONNECT_ERRORS = (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError)


class UpstreamResponse(NamedTuple):
    """A complete response from the cluster. `body` is not decompressed."""

    status: int
    headers: RawHeaders
    body: bytes


class Upstream:
    """A connection pool to the node that `engine` uses. Create it on the event loop.

    It follows `engine` to another node after a failover, and to a new port and password after a local restart.
    """

    def __init__(self, engine: Engine, settings: GatewaySettings) -> None:
        self.engine = engine
        self._settings = settings
        self._engine_url = ""
        self._node_credentials = ""
        self._update_address()
        self._connector: aiohttp.BaseConnector
        pool_options: dict[str, Any] = {"limit": 0, "keepalive_timeout": _KEEPALIVE_TIMEOUT}
        if engine.is_local:
            self._connector = LocalNodeConnector(lambda: self._node_credentials, **pool_options)
            self._connect_timeout = settings.gateway_read_timeout
        else:
            self._connector = aiohttp.TCPConnector(use_dns_cache=False, **pool_options)
            self._connect_timeout = _CONNECT_TIMEOUT
        self._session = aiohttp.ClientSession(
            connector=self._connector,
            cookie_jar=aiohttp.DummyCookieJar(),  # A real jar would send one caller's cookies for another.
            auto_decompress=False,
            skip_auto_headers=("accept", "accept-encoding", "content-type", "user-agent"),
            max_field_size=_MAX_HEADER_BYTES,
            max_headers=_MAX_HEADER_COUNT,
        )
        # aiohttp would repeat a PUT or DELETE after a disconnect, although the cluster may have executed it.
        self._session._retry_connection = False

    async def ensure_connection(self) -> None:
        """Wait until the pool has a connection. This starts the local node if it is stopped."""

        async def acquire_connection() -> aiohttp.connector.Connection:
            timeout = aiohttp.ClientTimeout(connect=self._connect_timeout)
            try:
                return await self._connector.connect(self._pool_request, [], timeout)
            except TimeoutError as error:
                raise aiohttp.ConnectionTimeoutError from error

        (await self._run_with_failover(acquire_connection)).release()

    @asynccontextmanager
    async def open_response(
        self,
        method: str,
        target: bytes,
        headers: RawHeaders,
        body: bytes,
        remaining_chunks: AsyncIterator[bytes] | None = None,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Send a request and yield the response, whose body is still to be read.

        `target` is an encoded path with its query string. The request body is `body` followed by `remaining_chunks`.
        Raises `EngineUnavailableError` if no node accepts a connection, `TimeoutError` if the read timeout expires,
        and `ConnectionError` if the response is malformed or truncated.
        """
        read_timeout = select_read_timeout(target, self._settings)
        timeout = aiohttp.ClientTimeout(connect=self._connect_timeout, sock_read=read_timeout)
        path, _, query_string = _decode_text(target).partition("?")
        data: _StreamedBody | bytes | None = body or None
        if remaining_chunks is not None or len(body) > _MAX_UNSTREAMED_BODY_BYTES:
            data = _StreamedBody(_chain_chunks(body, remaining_chunks), read_timeout)
            if remaining_chunks is None:
                headers = [*headers, (b"content-length", b"%d" % len(body))]

        async def send_request() -> aiohttp.ClientResponse:
            return await self._session.request(
                method,
                self._build_url(path, query_string),
                headers=self._convert_headers(headers),
                data=data,
                allow_redirects=False,
                timeout=timeout,
                ssl=self._ssl,
            )

        try:
            response = await self._run_with_failover(send_request)
            try:
                yield response
            finally:
                response.release()  # This closes the connection unless the response was received completely.
        except TimeoutError:
            raise
        except aiohttp.ClientError as error:
            # aiohttp's messages contain the cluster's URL, which the caller must not see.
            raise ConnectionError("The cluster closed the connection or sent a malformed response.") from error

    async def fetch_response(self, method: str, target: bytes, headers: RawHeaders, body: bytes) -> UpstreamResponse:
        """Send a request and read the complete response. Raises the same errors as `open_response`."""
        async with self.open_response(method, target, headers, body) as response:
            return UpstreamResponse(response.status, get_raw_headers(response), await response.read())

    async def aclose(self) -> None:
        await self._session.close()

    async def _run_with_failover[T](self, operation: Callable[[], Awaitable[T]]) -> T:
        """Run `operation`. If it cannot connect, let `engine` fail over or start the local node, and run it again."""
        self._update_address()
        try:
            return await operation()
        except _CONNECT_ERRORS as error:
            if self.engine.is_local and isinstance(error, TimeoutError):
                raise  # The local node is running but unresponsive, so there is nothing to start.
        with suppress(EngineError):
            timeout = self._settings.gateway_read_timeout
            await asyncio.to_thread(
                self.engine.send_request, "GET", "/_nodes/_local/none", retry_timeout=0, timeout=timeout
            )
        self._update_address()
        try:
            return await operation()
        except _CONNECT_ERRORS as error:
            cause = "timed out" if isinstance(error, TimeoutError) else error.__cause__
            reason = getattr(cause, "strerror", None) or cause
            raise EngineUnavailableError(f"No response from the cluster: {reason}.") from error

    def _update_address(self) -> None:
        if self.engine.is_local:  # A restarted node has a new password, possibly on the same port.
            self._node_credentials = self.engine.get_auth_headers()["authorization"]
        if (engine_url := self.engine.url) == self._engine_url:
            return
        self._endpoint = parse_urls(engine_url)[0][0]
        self._authority = self._endpoint.url.split("/")[2]
        self._ssl: ssl.SSLContext | bool = True
        if self._endpoint.scheme == "https":
            self._ssl = self.engine.create_ssl_context()
        # This request is never sent. The connector derives its pool key from it.
        self._pool_request = aiohttp.ClientRequest(
            "GET", self._build_url("/", ""), ssl=self._ssl, loop=asyncio.get_running_loop()
        )
        self._engine_url = engine_url

    def _build_url(self, path: str, query_string: str) -> URL:
        """Return the node's URL for `path` and `query_string`, which are neither requoted nor normalized."""
        return URL.build(
            scheme=self._endpoint.scheme,
            authority=self._authority,
            path=self._endpoint.path_prefix + path,
            query_string=query_string,
            encoded=True,
        )

    def _convert_headers(self, headers: RawHeaders) -> list[tuple[str, str]]:
        return [
            (name.decode(), self._node_credentials if value == NODE_CREDENTIALS else _decode_text(value))
            for name, value in headers
        ]


class _StreamedBody(aiohttp.AsyncIterablePayload):
    """A request body with a timeout on each write. aiohttp starts its read timeout only after the last write."""

    def __init__(self, chunks: AsyncIterator[bytes], write_timeout: float) -> None:
        super().__init__(chunks)
        self._chunks = chunks
        self._write_timeout = write_timeout

    @override
    async def write_with_length(self, writer: Any, content_length: int | None) -> None:
        async for chunk in self._chunks:
            try:
                async with asyncio.timeout(self._write_timeout):
                    await writer.write(chunk)
                    await writer.drain()
            except TimeoutError, asyncio.CancelledError:
                if writer.transport:
                    writer.transport.abort()  # `close` would wait until the cluster has read the buffered data.
                raise


def get_raw_headers(response: aiohttp.ClientResponse) -> RawHeaders:
    return [(name.lower(), value) for name, value in response.raw_headers]


async def _chain_chunks(first_chunk: bytes, remaining_chunks: AsyncIterator[bytes] | None) -> AsyncIterator[bytes]:
    yield first_chunk
    if remaining_chunks is not None:
        async for chunk in remaining_chunks:
            yield chunk


def _decode_text(data: bytes) -> str:
    """Decode a header value or request target. aiohttp sends UTF-8, so Latin-1 text is transcoded."""
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data.decode("latin-1")
