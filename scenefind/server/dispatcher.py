"""The outermost ASGI app: validates the Host and Origin headers, then routes each request to the API or the gateway."""

import ipaddress
from functools import cached_property, lru_cache

from starlette.middleware.cors import CORSMiddleware
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from scenefind.gateway.asgi import Gateway
from scenefind.server.credentials import sign_message
from scenefind.server.origins import find_origin_error
from scenefind.server.prometheus import ServerMetrics
from scenefind.server.responses import build_error_response
from scenefind.server.state import ServerState
from scenefind.system.background import BackgroundThread

_LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "::1")
_PUBLIC_API_PATHS = frozenset({"/healthz", "/readyz", "/openapi.json", "/favicon.ico"})


def is_api_request(method: str, path: str, headers: dict[bytes, bytes]) -> bool:
    """Return whether a request is for the API, not the cluster, which may have an index named `metrics` or `v2`."""
    if path.startswith(("/v1/", "/v2/")):
        return path[4:5] not in ("_", "")
    if method not in ("GET", "HEAD"):
        return False
    if path == "/":
        return b"text/html" in headers.get(b"accept", b"")
    if path == "/metrics":
        return method == "GET" and b"json" not in headers.get(b"accept", b"") + headers.get(b"content-type", b"")
    return path in _PUBLIC_API_PATHS or path.startswith("/_scenefind/page/")


class RequestDispatcher:
    """Routes requests and runs the lifespan. Inner apps read the parsed headers from `scope["scenefind.headers"]`."""

    def __init__(self, state: ServerState, api: ASGIApp, metrics: ServerMetrics) -> None:
        self.state = state
        self._api = api
        self._metrics = metrics
        self._settings = state.server_settings
        self._server_names = {*_LOOPBACK_HOSTS, self._settings.host.lower(), *self._settings.server_names}
        self._is_allowed_host = lru_cache(64)(self._matches_server_name)
        self._cors_app: ASGIApp = self._route_request
        if self._settings.cors_origins:
            self._cors_app = CORSMiddleware(
                self._route_request,
                allow_origins=self._settings.cors_origins,
                allow_methods=["*"],
                allow_headers=["*"],
                allow_credentials=True,
                expose_headers=["warning", "x-elastic-product"],
            )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._run_lifespan(receive, send)
            return
        scope["scenefind.headers"] = dict(scope["headers"])
        await self._select_handler(scope)(scope, receive, send)

    def _select_handler(self, scope: Scope) -> ASGIApp:
        headers = scope["scenefind.headers"]
        host = headers.get(b"host", b"")
        # With DNS rebinding, a foreign page resolves its name to this machine and then counts as same-origin.
        if not self._is_allowed_host(host):
            message = f"The Host header {host.decode('latin-1')!r} is not allowed. Add it with --server-name."
            return build_error_response(403, message)
        if error := find_origin_error(scope["method"], scope["raw_path"], headers, self._settings.cors_origins):
            return build_error_response(403, error)
        if challenge := headers.get(b"x-scenefind-challenge"):
            port = scope["server"][1]
            signature = sign_message(self.state.credentials.cli_token, f"{port}:{challenge.decode('latin-1')}")
            return Response(headers={"x-scenefind-proof": signature})
        return self._cors_app if b"origin" in headers else self._route_request

    @cached_property
    def _gateway(self) -> Gateway:
        return Gateway(self.state.libraries, self.state.credentials.api_key, self._api)

    async def _route_request(self, scope: Scope, receive: Receive, send: Send) -> None:
        if is_api_request(scope["method"], scope["path"], scope["scenefind.headers"]):
            await self._api(scope, receive, send)
        else:
            self._metrics.gateway_request_count += 1
            await self._gateway(scope, receive, send)

    def _matches_server_name(self, host_header: bytes) -> bool:
        """Return whether `host_header` is a server name, or an IP address while the server listens beyond loopback."""
        authority = host_header.decode("latin-1").lower()
        hostname = authority[1:].partition("]")[0] if authority.startswith("[") else authority.partition(":")[0]
        if self._server_names & {hostname, authority, "*"}:
            return True
        try:
            ipaddress.ip_address(hostname)
        except ValueError:
            return False
        return self._settings.host not in _LOOPBACK_HOSTS

    async def _run_lifespan(self, receive: Receive, send: Send) -> None:
        await receive()
        gateway = self._gateway  # Created now, so that it synchronizes attached indices before its first request.
        warm_up_thread = BackgroundThread("warm-up", self.state.warm_up_models)
        warm_up_thread.start()
        await send({"type": "lifespan.startup.complete"})
        await receive()
        warm_up_thread.stop()
        await gateway.aclose()
        self.state.close()
        await send({"type": "lifespan.shutdown.complete"})
