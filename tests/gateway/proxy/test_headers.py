"""Filtering and translation of proxied headers."""

from types import SimpleNamespace

from scenefind.gateway.proxy.headers import build_upstream_headers, filter_response_headers


def test_build_upstream_headers_drops_private_headers_and_translates_media_type():
    engine = SimpleNamespace(is_local=False, flavor="elasticsearch", version=(8, 19))
    vendor_type = b"application/vnd.elasticsearch+json; compatible-with="
    request_headers = [
        (b"cookie", b"a=1; scenefind-12=k"),
        (b"origin", b"x"),
        (b"accept", vendor_type + b"9"),
        (b"accept", vendor_type + b"8"),
    ]
    assert build_upstream_headers(request_headers, engine, b"key") == [
        (b"cookie", b"a=1"),
        (b"accept", b"application/json"),
        (b"accept", vendor_type + b"8"),
    ]


def test_filter_response_headers_drops_cors_and_hop_by_hop_headers():
    product_header = b"x-elastic-product", b"Elasticsearch"
    headers = [(b"access-control-allow-origin", b"*"), product_header, (b"connection", b"close")]
    assert filter_response_headers(headers) == [product_header]
