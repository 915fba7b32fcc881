"""The middleware of the API routes: authentication, body limits, security headers and request metrics."""

import time

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from scenefind.server.prometheus import ServerMetrics
from scenefind.server.responses import build_error_response
from scenefind.server.state import ServerState
from scenefind.text.json_limits import exceeds_nesting_limit, strip_json_strings

MAX_NESTING = 32
MAX_VALUES = 100_000
_BUFFER_CAPACITY_FACTOR = 3
"""The total size of all buffered bodies may be this multiple of `max_body_mb`."""
_PROTECTED_PREFIXES = ("/v1/", "/v2/", "/metrics")
_CONTENT_SECURITY_POLICY = (
    b"default-src 'self'; img-src 'self' blob:; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
)
_SECURITY_HEADERS = [
    (b"content-security-policy", _CONTENT_SECURITY_POLICY),
    (b"x-content-type-options", b"nosniff"),
    (b"referrer-policy", b"no-referrer"),
]
# Pages on other ports of this host also send the cookie, so they must not embed the response. The gateway, whose media
# other sites do embed, authenticates with the Authorization header.
_COOKIE_SECURITY_HEADERS = [*_SECURITY_HEADERS, (b"cross-origin-resource-policy", b"same-origin")]


def find_json_limit_violation(body: bytes) -> str | None:
    """Return an error message if `body` exceeds `MAX_VALUES` or `MAX_NESTING`, and otherwise None.

    The body is not parsed, because parsed small values take 30 times their size in memory.
    """
    value_count_error = f"The JSON has more than {MAX_VALUES:,} values."
    if body.count(b'"') > 4 * MAX_VALUES:
        return value_count_error
    structure = strip_json_strings(body)
    if any(sum(map(structure.count, delimiters)) > MAX_VALUES for delimiters in (b",[{", b"]}")):
        return value_count_error
    if exceeds_nesting_limit(structure, MAX_NESTING):
        return f"The JSON is nested more than {MAX_NESTING} levels deep."
    return None


class SecurityMiddleware:
    """Authenticates a request before its body is read, and buffers the body within the size limits."""

    def __init__(self, app: ASGIApp, state: ServerState, metrics: ServerMetrics) -> None:
        self._app = app
        self._credentials = state.credentials
        self._metrics = metrics
        self._max_body_bytes = state.server_settings.max_body_mb * 2**20
        self._buffered_bytes = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        start_time = time.perf_counter()
        has_authorization = b"authorization" in scope["scenefind.headers"]
        security_headers = _SECURITY_HEADERS if has_authorization else _COOKIE_SECURITY_HEADERS

        async def send_message(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message.get("headers", ()), *security_headers]
                route = getattr(scope.get("route"), "path", "other")
                self._metrics.record_request(route, message["status"], time.perf_counter() - start_time)
            await send(message)

        if scope["path"].startswith(_PROTECTED_PREFIXES) and not self._is_authorized(scope):
            reason = "Send the API key as `Authorization: Bearer KEY`. `scenefind key` prints it."
            await build_error_response(401, reason)(scope, receive, send_message)
        elif scope["method"] in ("GET", "HEAD"):
            await self._app(scope, receive, send_message)
        elif error_response := await self._run_buffered_request(scope, receive, send_message):
            await error_response(scope, receive, send_message)

    def _is_authorized(self, scope: Scope) -> bool:
        credentials = self._credentials
        if credentials.accepts_authorization(scope["scenefind.headers"].get(b"authorization", b"")):
            return True
        is_media_request = scope["method"] == "GET" and scope["path"].startswith("/v1/media/")
        return is_media_request and credentials.accepts_cookie(Request(scope).cookies.get(credentials.cookie_name, ""))

    async def _run_buffered_request(self, scope: Scope, receive: Receive, send: Send) -> Response | None:
        """Buffer the body and run the app. If the body exceeds a limit, return the error response instead."""
        headers = scope["scenefind.headers"]
        size_error = f"The body exceeds the limit of {self._max_body_bytes // 2**20} MB."
        if int(headers.get(b"content-length", 0)) > self._max_body_bytes:
            return build_error_response(413, size_error)
        chunks = []
        body_size = 0
        try:
            async for chunk in Request(scope, receive).stream():
                chunks.append(chunk)
                body_size += len(chunk)
                self._buffered_bytes += len(chunk)
                if body_size > self._max_body_bytes:
                    return build_error_response(413, size_error)
                if self._buffered_bytes > _BUFFER_CAPACITY_FACTOR * self._max_body_bytes:
                    return build_error_response(429, "The server is buffering too many large requests. Retry shortly.")
            chunks[:] = [b"".join(chunks)]  # The only reference, so the body is freed once the app has consumed it.
            is_json = b"json" in headers.get(b"content-type", b"").lower() or chunks[0].startswith((b"{", b"["))
            if is_json and (violation := find_json_limit_violation(chunks[0])):
                return build_error_response(400, violation)

            async def replay_body() -> Message:
                return {"type": "http.request", "body": chunks.pop()} if chunks else await receive()

            await self._app(scope, replay_body, send)
        except ClientDisconnect:
            pass
        finally:
            self._buffered_bytes -= body_size
        return None
