"""Serves a hit's thumbnail and media to a caller who can read a document that references them."""

import asyncio
from urllib.parse import quote, urlencode

from starlette.types import ASGIApp, Message

from scenefind.errors import InputError
from scenefind.gateway.caller_client import CallerClient, DocumentScope, UpstreamRejectedError, find_field_value
from scenefind.gateway.catalog import AttachedIndex
from scenefind.gateway.proxy.exchange import GatewayError, ProxyExchange, send_response
from scenefind.gateway.proxy.headers import filter_response_headers, remove_headers
from scenefind.library_registry import LibraryRegistry

_RENDITIONS = ("thumbnail", "preview", "file", "clip")
_FORWARDED_PARAMETERS = ("time", "start", "format")


class MediaHandler:
    """Authorizes `/_scenefind/{library}/{asset}/{rendition}` with the cluster, then calls the media routes of `api`."""

    def __init__(self, libraries: LibraryRegistry, api: ASGIApp | None, api_key: bytes) -> None:
        self._libraries = libraries
        self._api = api
        self._authorization_header = b"authorization", b"Bearer " + api_key

    async def serve_media(self, exchange: ProxyExchange, attached_indices: list[AttachedIndex]) -> None:
        """Send the requested media. Raises a 404 `GatewayError` if it is missing or the caller cannot read it."""
        segments = exchange.scope["path"].split("/")[2:]
        if exchange.scope["method"] != "GET" or len(segments) != 3 or segments[2] not in _RENDITIONS:
            raise _create_not_found_error()
        library_name, asset_id, rendition = segments
        try:
            is_authorized = await self._is_authorized(exchange, attached_indices, library_name, asset_id)
        except UpstreamRejectedError as error:
            status, response_headers, body = error.response
            return await send_response(exchange.send, status, filter_response_headers(response_headers), body)
        if not is_authorized or not self._api:
            raise _create_not_found_error()

        async def send_message(message: Message) -> None:
            if message["type"] == "http.response.start":
                if message["status"] >= 400 and message["status"] != 416:
                    # The API's error messages contain paths on the server.
                    raise GatewayError(message["status"], "media_exception", f"The {rendition} cannot be served.")
                # A revoked permission must apply to the next request.
                other_headers = remove_headers(message["headers"], b"cache-control")
                message = {**message, "headers": [*other_headers, (b"cache-control", b"private, no-cache")]}
                exchange.is_response_started = True
            await exchange.send(message)

        path = f"/v1/media/{asset_id}/{rendition}"
        params = {name: value for name, value in exchange.params.items() if name in _FORWARDED_PARAMETERS}
        headers = [*remove_headers(exchange.scope["headers"], b"authorization", b"cookie"), self._authorization_header]
        api_scope = {
            **exchange.scope,
            "path": path,
            "raw_path": quote(path).encode(),
            "query_string": urlencode(params | {"library": library_name}).encode(),
            "headers": headers,
            "scenefind.headers": dict(headers),
        }
        await self._api(api_scope, exchange.receive, send_message)

    async def _is_authorized(
        self, exchange: ProxyExchange, attached_indices: list[AttachedIndex], library_name: str, asset_id: str
    ) -> bool:
        """Return whether the caller can read a document that references the asset.

        The cluster is queried even for an unknown asset, so that a rejection does not reveal whether it exists.
        """
        attachments = (index.attachment for index in attached_indices if index.attachment.library == library_name)
        if not (attachment := next(attachments, None)):
            return False
        try:
            asset = await asyncio.to_thread(lambda: self._libraries.get_library(library_name).get_asset(asset_id))
        except InputError:
            asset = None
        caller = CallerClient(exchange.upstream, remove_headers(exchange.upstream_headers, b"range", b"if-"))
        target = exchange.params.get("index") or attachment.index
        scope = DocumentScope(caller, target).restrict_to_attachment(attachment)
        owners = [asset.owner] if asset and asset.owner else []
        sources_by_document = await scope.fetch_media_sources(attachment, owners)
        if asset is None:
            return False
        return any(find_field_value(sources, asset.location) is not None for sources in sources_by_document.values())


def _create_not_found_error() -> GatewayError:
    return GatewayError(404, "resource_not_found_exception", "No such image or video.")
