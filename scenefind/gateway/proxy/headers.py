"""Filters and translates the headers that pass through the gateway."""

import hmac
import re
from base64 import b64decode
from contextlib import suppress

from scenefind.engine.client import Engine

type RawHeaders = list[tuple[bytes, bytes]]
"""Headers as ASGI represents them, with lower-case names."""

NODE_CREDENTIALS = b"\nlocal-node"
"""A placeholder for the local node's Authorization value, which changes on restart. No client can send a newline."""
_HOP_BY_HOP_HEADERS = frozenset(
    b"connection keep-alive proxy-authorization proxy-connection te trailer transfer-encoding upgrade".split()
)
# scenefind's server handles CORS, so the cluster receives no Origin and its CORS headers are dropped.
_DROPPED_REQUEST_HEADERS = _HOP_BY_HOP_HEADERS | {b"host", b"expect", b"origin", b"content-length"}
_VENDOR_MEDIA_TYPE = re.compile(rb"application/vnd\.(?:elastic|open)search\+([\w-]+)\s*(?:;\s*compatible-with=(\d+))?")
_MAX_WARNING_LENGTH = 300


def build_upstream_headers(request_headers: RawHeaders, engine: Engine, api_key: bytes) -> RawHeaders:
    """Return the headers to send to `engine` for `request_headers`, without Content-Length."""
    headers = []
    for name, value in request_headers:
        if name in _DROPPED_REQUEST_HEADERS:
            continue
        if name == b"authorization" and engine.is_local and _matches_api_key(value, api_key):
            value = NODE_CREDENTIALS
        elif name in (b"accept", b"content-type") and b"vnd." in value:
            value = _translate_media_type(value, engine)
        elif name == b"cookie":
            value = b";".join(cookie for cookie in value.split(b";") if not cookie.strip().startswith(b"scenefind"))
        headers.append((name, value))
    return headers


def has_api_key(headers: RawHeaders, api_key: bytes) -> bool:
    """Return whether `headers` carry `api_key` as a Bearer token, an ApiKey token or a Basic password."""
    return any(name == b"authorization" and _matches_api_key(value, api_key) for name, value in headers)


def filter_response_headers(headers: RawHeaders) -> RawHeaders:
    """Return the cluster's response `headers` without the hop-by-hop and CORS headers."""
    return [
        (name, value)
        for name, value in headers
        if name not in _HOP_BY_HOP_HEADERS and not name.startswith(b"access-control-")
    ]


def remove_headers(headers: RawHeaders, *name_prefixes: bytes) -> RawHeaders:
    """Return `headers` without those whose name starts with one of `name_prefixes`."""
    return [(name, value) for name, value in headers if not name.startswith(name_prefixes)]


def build_warning_header(text: str) -> tuple[bytes, bytes]:
    """Return a Warning header in the format of the engines' warnings, which their clients display."""
    return b"warning", b'299 scenefind "%s"' % re.sub(r'[^ -~]|["\\]', "'", text[:_MAX_WARNING_LENGTH]).encode()


def _matches_api_key(authorization: bytes, api_key: bytes) -> bool:
    scheme, _, token = authorization.partition(b" ")
    secrets = [token.strip()] if scheme.lower() in (b"bearer", b"apikey") else []
    if scheme.lower() in (b"basic", b"apikey"):
        with suppress(ValueError):
            secrets.append(b64decode(token).partition(b":")[2])
    return bool(api_key) and any(hmac.compare_digest(secret, api_key) for secret in secrets)


def _translate_media_type(value: bytes, engine: Engine) -> bytes:
    """Replace the vendor media types that `engine` rejects with generic types.

    OpenSearch rejects Elasticsearch's types, and Elasticsearch rejects those of a later major version.
    """

    def translate_match(match: re.Match[bytes]) -> bytes:
        subtype, major_version = match.groups()
        if engine.flavor == "elasticsearch" and major_version and engine.version >= (int(major_version[:4]),):
            return match[0]
        return b"application/" + subtype

    return _VENDOR_MEDIA_TYPE.sub(translate_match, value)
