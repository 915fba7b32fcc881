"""Detection of an external cluster's flavor, version and k-NN support.

No request requires a cluster privilege. Without one, only the version remains unknown.
"""

import re

from scenefind.engine import codec, knn
from scenefind.engine.knn import EngineFlavor
from scenefind.engine.node_connection import EngineResponse, NodeUnreachableError
from scenefind.engine.response_errors import build_engine_error
from scenefind.engine.transport import EngineTransport
from scenefind.errors import EngineError, EngineUnavailableError
from scenefind.schemas.json_types import Json

_REQUEST_TIMEOUT = 8
# OpenSearch 2.16 added `ef_search` to the `knn` query, and Elasticsearch 8.15 added `k`.
_MIN_VERSIONS = {"opensearch": (2, 16), "elasticsearch": (8, 15)}
_PRODUCT_NAMES = {"opensearch": "OpenSearch", "elasticsearch": "Elasticsearch"}


def parse_version(text: str) -> tuple[int, ...]:
    """Return the first three numbers in `text`.

    >>> parse_version("3.5.0-rc1"), parse_version("")
    ((3, 5, 0), ())
    """
    return tuple(map(int, re.findall(r"\d+", text)[:3]))


def detect_engine(transport: EngineTransport) -> tuple[EngineFlavor, tuple[int, ...]]:
    """Return the cluster's flavor and version; the version is empty if the cluster does not report it.

    Raise `EngineError` if the cluster is unreachable, serverless, too old, or has no k-NN support.
    """
    cluster_info = _send_request(transport, "GET", "/").json_object
    version_info = cluster_info.get("version")
    if isinstance(version_info, dict) and version_info:
        if version_info.get("build_flavor") == "serverless":
            raise _build_serverless_error(transport)
        flavor, version_text = _parse_cluster_info(cluster_info)
        is_identified = True
    else:
        version_text = _fetch_node_version(transport)
        flavor = "opensearch" if _send_knn_probe(transport, "elasticsearch").status == 400 else "elasticsearch"
        is_identified = bool(version_text)
    version = parse_version(version_text)
    if version and version < _MIN_VERSIONS[flavor]:
        min_version = ".".join(map(str, _MIN_VERSIONS[flavor]))
        raise EngineError(
            f"{transport.connection.url} is {_PRODUCT_NAMES[flavor]} {version_text}; "
            f"scenefind requires {min_version} or later."
        )
    _check_knn_support(transport, flavor, is_identified=is_identified)
    return flavor, version


def _parse_cluster_info(cluster_info: Json) -> tuple[EngineFlavor, str]:
    """Return the flavor and version string from the response to `GET /`."""
    version_info = cluster_info["version"]
    version_text = str(version_info.get("number", ""))
    if version_info.get("distribution") != "opensearch" and "OpenSearch" not in str(cluster_info.get("tagline")):
        return "elasticsearch", version_text
    # In compatibility mode, OpenSearch omits `distribution` and reports the version 7.10.2.
    return "opensearch", version_text if "distribution" in version_info else ""


def _fetch_node_version(transport: EngineTransport) -> str:
    """Return the version string from the nodes API, or an empty string if the request is denied."""
    response = _send_request(transport, "GET", "/_nodes/_local?filter_path=nodes.*.version")
    if response.status == 410 and "serverless" in str(response.body):  # The account cannot read `build_flavor`.
        raise _build_serverless_error(transport)
    nodes = response.json_object.get("nodes")
    if not isinstance(nodes, dict) or not nodes:
        return ""
    return next(iter(nodes.values())).get("version", "")


def _build_serverless_error(transport: EngineTransport) -> EngineError:
    return EngineError(
        f"{transport.connection.url} is Elastic Cloud Serverless, which is not supported: it has no index.gc_deletes "
        "setting, _source.excludes or _stats API. Use an Elastic Cloud Hosted deployment or a self-managed cluster.",
        error_type="serverless_unsupported",
    )


def _send_knn_probe(transport: EngineTransport, flavor: EngineFlavor) -> EngineResponse:
    """Send a k-NN query in the dialect of `flavor` to no index. The cluster parses it before it checks privileges."""
    body = codec.encode_json({"query": knn.build_knn_query(flavor, "vector", [1.0, 0.0], k=1)})
    return _send_request(transport, "POST", "/scenefind-.probe*/_search", body)


def _check_knn_support(transport: EngineTransport, flavor: EngineFlavor, *, is_identified: bool) -> None:
    """Raise `EngineError` if the k-NN plugin is missing, or if no response shows that the server is an engine."""
    response = _send_knn_probe(transport, flavor)
    body = response.json_object
    if response.status == 400 and "unknown query [knn]" in str(body):
        raise EngineError(
            f"The cluster at {transport.connection.url} lacks the k-NN plugin. Install opensearch-knn on every node, "
            "or unset SCENEFIND_URL to use the local node.",
            status=400,
            error_type="knn_plugin_missing",
        )
    if is_identified or "hits" in body or isinstance(body.get("error"), dict):
        return
    if response.status == 403:
        raise build_engine_error(403, body.get("error") or body.get("message") or body.get("Message"))
    raise EngineError(
        f"The response from {transport.connection.url} (HTTP {response.status}) is not from OpenSearch or "
        "Elasticsearch. Check the port and path in SCENEFIND_URL.",
        response.status,
    )


def _send_request(transport: EngineTransport, method: str, target: str, body: bytes | None = None) -> EngineResponse:
    """Send a request without retrying, so that a configuration error is reported immediately."""
    try:
        response = transport.send_request(method, target, body, _REQUEST_TIMEOUT)
    except NodeUnreachableError as error:
        hint = "Check that the cluster is running, and that SCENEFIND_URL has the correct scheme, host and port."
        raise EngineUnavailableError(f"{error} {hint}") from None
    if response.status in {401, 502, 503, 504}:
        raise build_engine_error(response.status, response.json_object.get("error"))
    return response
