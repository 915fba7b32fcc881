"""Rejects cross-origin requests. Browsers add cached credentials to them, and CORS only hides the response."""

from collections.abc import Collection

_FOREIGN_SITES = (b"cross-site", b"same-site")
# Other sites may link to or embed the search page, its static files and the gateway's media.
_PUBLIC_PREFIX = b"/_scenefind/"


def find_origin_error(
    method: str, raw_path: bytes, headers: dict[bytes, bytes], allowed_origins: Collection[str]
) -> str | None:
    """Return the reason for a 403, or None if the request is same-origin, allowed, or not from a browser."""
    fetch_site = headers.get(b"sec-fetch-site")
    if b"origin" in headers:
        origin = headers[b"origin"].decode("latin-1").lower()
        if origin in allowed_origins or _is_same_origin(origin, fetch_site, headers):
            return None
        return f"Origin {origin!r} is not allowed. Add it with --cors-origin or SCENEFIND_CORS_ORIGINS."
    # Links, `<img>` and `<script>` send no Origin, and some of the cluster's GET endpoints have side effects.
    # Browsers send Sec-Fetch-Site only to HTTPS and localhost URLs.
    is_public = method in ("GET", "HEAD") and (raw_path == b"/" or raw_path.startswith(_PUBLIC_PREFIX))
    if fetch_site in _FOREIGN_SITES and not is_public:
        return f"A request with Sec-Fetch-Site: {fetch_site.decode()} must have an allowed Origin header."
    return None


def _is_same_origin(origin: str, fetch_site: bytes | None, headers: dict[bytes, bytes]) -> bool:
    """Return whether `origin` is this server, as addressed directly or through a proxy.

    A page cannot set Sec-Fetch-Site, nor X-Forwarded-Host without a preflight request, which is rejected.
    """
    scheme, _, authority = origin.partition("://")
    if scheme not in ("http", "https") or fetch_site in _FOREIGN_SITES:
        return False
    if fetch_site == b"same-origin":
        return True
    # The scheme is not compared, because a proxy may have terminated TLS.
    default_port = ":443" if scheme == "https" else ":80"
    hosts = (headers.get(b"host", b""), headers.get(b"x-forwarded-host", b"").partition(b",")[0])
    return any(
        host.decode("latin-1").strip().lower().removesuffix(default_port) == authority.removesuffix(default_port)
        for host in hosts
        if host
    )
