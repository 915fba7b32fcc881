"""Routes each gateway request. Most are relayed without being parsed."""

import asyncio
from contextlib import suppress
from urllib.parse import unquote

from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Receive, Scope, Send

from scenefind.errors import EngineUnavailableError, InputError, MediaError, ScenefindError
from scenefind.gateway.catalog import AttachedIndex, AttachmentCatalog
from scenefind.gateway.dsl.request_parser import Subrequest, parse_search_request
from scenefind.gateway.hit_annotation import MEDIA_ROOT
from scenefind.gateway.index_sync import IndexSynchronizer
from scenefind.gateway.matcher import VisualMatcher
from scenefind.gateway.media_handler import MediaHandler
from scenefind.gateway.proxy.exchange import GatewayError, ProxyExchange, create_overload_error
from scenefind.gateway.proxy.headers import has_api_key
from scenefind.gateway.proxy.upstream import Upstream
from scenefind.gateway.search_handler import SearchHandler, build_fallback_warning
from scenefind.library_registry import LibraryRegistry
from scenefind.plugin_config.gateway_settings import MAX_BUFFERED_BYTES, MAX_CONCURRENT_REQUESTS, GatewaySettings

_SEARCH_ENDPOINTS = (b"_search", b"_msearch", b"_count")


class Gateway:
    """The gateway as a raw ASGI app. `api` is the app of scenefind's HTTP API, which serves the media of hits."""

    def __init__(self, libraries: LibraryRegistry, api_key: str, api: ASGIApp | None = None) -> None:
        self._settings = GatewaySettings.load()
        self._text_patterns = [pattern.strip().lower() for pattern in self._settings.gateway_text_fields.split(",")]
        self._libraries = libraries
        self._api_key = api_key.encode()
        self._matcher = VisualMatcher(libraries, self._settings.gateway_searches)
        self._media_handler = MediaHandler(libraries, api, self._api_key)
        self._synchronizer = IndexSynchronizer(libraries, self._settings.gateway_follow_seconds)
        self._cluster_clients: tuple[Upstream, AttachmentCatalog] | None = None
        self._request_count = 0
        self._search_count = 0
        self._buffered_bytes = 0
        if libraries.settings.url:  # The local node is not started until a request needs it.
            self._synchronizer.start()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        exchange = None
        self._request_count += 1
        try:
            if self._request_count > MAX_CONCURRENT_REQUESTS:
                raise create_overload_error()
            is_local = not self._libraries.settings.url
            if is_local and not has_api_key(scope["headers"], self._api_key):
                reason = "Send the API key as Bearer, as ApiKey or as a Basic password. `scenefind key` prints it."
                raise GatewayError(401, "security_exception", reason)
            upstream, catalog = self._cluster_clients or await self._create_cluster_clients()
            if is_local:  # The node's start must not count against `gateway_timeout`.
                await upstream.ensure_connection()
            exchange = ProxyExchange(scope, receive, send, upstream, self._api_key)
            try:
                await self._route_request(exchange, catalog)
            finally:
                self._synchronizer.record_activity()
        except ClientDisconnect:
            pass
        except (GatewayError, ScenefindError, OSError) as error:
            # A response that has begun stays unfinished, so that the client detects the truncation.
            if not (exchange and exchange.is_response_started):
                with suppress(OSError):
                    await _to_gateway_error(error).send_response(send)
        finally:
            self._request_count -= 1

    async def aclose(self) -> None:
        self._synchronizer.stop()
        self._matcher.close()
        if self._cluster_clients:
            upstream, _ = self._cluster_clients
            await upstream.aclose()

    async def _create_cluster_clients(self) -> tuple[Upstream, AttachmentCatalog]:
        try:
            engine = await asyncio.to_thread(self._libraries.get_engine)
        except ScenefindError as error:
            raise EngineUnavailableError(str(error)) from error
        if not self._cluster_clients:  # A concurrent request may have created them in the meantime.
            self._cluster_clients = Upstream(engine, self._settings), AttachmentCatalog(engine)
        self._synchronizer.start()
        return self._cluster_clients

    async def _get_attached_indices(self, catalog: AttachmentCatalog) -> list[AttachedIndex]:
        async with asyncio.timeout(self._settings.gateway_read_timeout):
            return await catalog.get_attached_indices()

    async def _route_request(self, exchange: ProxyExchange, catalog: AttachmentCatalog) -> None:
        segments = exchange.scope["raw_path"].strip(b"/").split(b"/")
        if segments[0] == MEDIA_ROOT.encode():
            await self._media_handler.serve_media(exchange, await self._get_attached_indices(catalog))
        elif len(segments) <= 2 and segments[-1] in _SEARCH_ENDPOINTS and exchange.scope["method"] in ("GET", "POST"):
            target = unquote(segments[0]) if len(segments) == 2 else ""
            await self._route_search(exchange, catalog, target, endpoint=segments[-1].decode())
        else:
            await exchange.relay_request()

    async def _route_search(
        self, exchange: ProxyExchange, catalog: AttachmentCatalog, target: str, endpoint: str
    ) -> None:
        attached_indices = await self._get_attached_indices(catalog)
        if catalog.last_error and not attached_indices:
            return await exchange.relay_request(build_fallback_warning("the attached indices cannot be listed."))
        # Each header line of an `_msearch` can name its own indices.
        may_be_attached = any(endpoint == "_msearch" or index.matches_target(target) for index in attached_indices)
        if not may_be_attached or exchange.get_header(b"x-scenefind") == b"off":
            return await exchange.relay_request()
        reserved_bytes = 0

        def reserve_bytes(byte_count: int) -> None:
            nonlocal reserved_bytes
            if self._buffered_bytes + byte_count > MAX_BUFFERED_BYTES:
                raise create_overload_error()
            reserved_bytes += byte_count
            self._buffered_bytes += byte_count

        try:
            body = await exchange.read_body(reserve_bytes)
            subrequests = parse_search_request(exchange, body, target, endpoint, attached_indices, self._text_patterns)
            if subrequests:
                await self._run_visual_search(exchange, subrequests)
            else:
                await exchange.relay_request()
        finally:
            self._buffered_bytes -= reserved_bytes

    async def _run_visual_search(self, exchange: ProxyExchange, subrequests: list[Subrequest]) -> None:
        if self._search_count >= self._settings.gateway_searches:
            raise create_overload_error()
        self._search_count += 1
        try:
            await SearchHandler(exchange, subrequests, self._matcher, self._settings).send_response()
        finally:
            self._search_count -= 1


def _to_gateway_error(error: Exception) -> GatewayError:
    if isinstance(error, GatewayError):
        return error
    if isinstance(error, TimeoutError):
        reason = (
            "The cluster sent no data within the read timeout, and may still execute the request. "
            "SCENEFIND_GATEWAY_READ_TIMEOUT and SCENEFIND_GATEWAY_TASK_TIMEOUT set the timeout."
        )
        return GatewayError(504, "timeout_exception", reason)
    if isinstance(error, MediaError):
        return GatewayError(400, "illegal_argument_exception", f"The image cannot be read: {error}.")
    if isinstance(error, InputError):
        return GatewayError(400, "parsing_exception", str(error))
    return GatewayError(502, "gateway_exception", str(error))
