"""One client for OpenSearch and Elasticsearch, for both an external cluster and the local node."""

import re
import ssl
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any
from urllib.parse import quote, urlencode

from numpy.typing import ArrayLike

from scenefind.engine import bulk, codec, endpoints, knn
from scenefind.engine.response_errors import build_engine_error, check_response_complete
from scenefind.engine.retry import retry_with_backoff
from scenefind.engine.transport import ClusterTransport, EngineTransport, LocalTransport
from scenefind.engine.version_detection import detect_engine, parse_version
from scenefind.errors import EngineError
from scenefind.plugin_config.settings import Settings
from scenefind.schemas.json_types import Json

_RESPONSE_TIMEOUT = 120
_SCAN_PAGE_SIZE = 1000
_SEARCH_PATH_PATTERN = re.compile(r"/?[^/?]+/_(search|count)")


def connect_engine(settings: Settings) -> Engine:
    """Connect to the cluster at `settings.url`, or else to the local node, which is installed and started on demand."""
    if settings.url:
        cluster_transport = ClusterTransport(settings)
        flavor, version = detect_engine(cluster_transport)
        return Engine(settings, cluster_transport, flavor, version)
    local_transport = LocalTransport(settings)
    return Engine(settings, local_transport, "opensearch", parse_version(local_transport.node_run.version))


class Engine:
    """A client of one cluster. It is thread-safe, but must not be used across a fork."""

    def __init__(
        self, settings: Settings, transport: EngineTransport, flavor: knn.EngineFlavor, version: tuple[int, ...]
    ) -> None:
        self.flavor = flavor
        self.version = version
        """Empty if the account lacks the privilege to read the version."""
        self.is_local = transport.is_local
        self.settings = settings
        # With segment replication, a refresh updates only the primaries. Elasticsearch rejects this preference.
        self._primary_routing = {"preference": "_primary"} if flavor == "opensearch" else {}
        self._replication_types: dict[str, str | None] = {}
        self._transport = transport
        self._bulk_writer = bulk.BulkWriter()

    @property
    def url(self) -> str:
        """The URL of the node that responded last, without credentials. A failover or a local restart changes it."""
        return self._transport.connection.url

    def create_ssl_context(self) -> ssl.SSLContext:
        """Return a new context with the same trusted certificates as this client."""
        return endpoints.create_ssl_context(self.settings)

    def get_auth_headers(self, method: str = "GET", path: str = "/", body: bytes | None = None) -> dict[str, str]:
        """Return the headers that authenticate scenefind's account at `url`.

        Only SigV4 uses the arguments. `path` includes the query string.
        """
        connection = self._transport.connection
        return dict(connection.sign_request(method, connection.url + path, body))

    def send_request(
        self,
        method: str,
        path: str,
        body: Json | bytes | None = None,
        params: Mapping[str, Any] | None = None,
        *,
        retry_timeout: float | None = None,
        timeout: float = _RESPONSE_TIMEOUT,
    ) -> Json:
        """Send a request to the percent-encoded `path`, and return the response body or raise `EngineError`.

        Transient failures are retried for `retry_timeout` seconds (default: `settings.engine_patience`), so a write
        whose response was lost can be applied twice. `timeout` is the limit in seconds for each attempt.
        A search or count includes every write that preceded the last refresh.
        """
        if _SEARCH_PATH_PATTERN.fullmatch(path):
            params = {**self._primary_routing, **(params or {})}
        target = _build_request_target(path, params)
        payload = body if body is None or isinstance(body, bytes) else codec.encode_json(body)

        def fetch_complete_response() -> Json:
            response = self._send_attempt(method, target, payload, timeout)
            check_response_complete(response)
            return response

        return retry_with_backoff(fetch_complete_response, self._resolve_retry_timeout(retry_timeout))

    def write_bulk(self, actions: Iterable[tuple[Json, Json | None]], refresh: bool = False) -> list[Json]:
        """Send (action line, source) pairs, and return their results in the order of `actions`.

        A conflict (409) or a missing document (404) is a result; any other failed item raises `EngineError`. A retried
        item is applied after the items that follow it, so `actions` must not contain the same document twice.
        """
        target = "/_bulk?refresh=true" if refresh else "/_bulk"
        send_ndjson = partial(self._send_attempt, "POST", target)
        return self._bulk_writer.write_actions(send_ndjson, actions, self.settings.engine_patience)

    def execute_msearch(
        self, searches: Sequence[tuple[str, Json]], *, retry_timeout: float | None = None, balance_load: bool = False
    ) -> list[Json]:
        """Return the complete responses to (index, body) pairs, in order. Raise `EngineError` if any search fails.

        Each search includes every write that preceded the last refresh. With `balance_load`, replicas also serve it if
        they give that guarantee; this requires concrete index names, and the privilege to read their settings.
        """
        routing = self._primary_routing
        if routing and balance_load and not self.is_local:
            indices = {index for index, _ in searches}
            if all(self._get_replication_type(index, retry_timeout) == "DOCUMENT" for index in indices):
                routing = {}
        send_ndjson = partial(self._send_attempt, "POST", "/_msearch")
        return bulk.execute_msearch(send_ndjson, searches, routing, self._resolve_retry_timeout(retry_timeout))

    def scan_hits(self, index: str, body: Json, sort_field: str) -> Iterator[Json]:
        """Yield every hit in the order of `sort_field`, a unique keyword field. `body["size"]` is the page size."""
        # opensearch-py's `helpers.scan` needs a scroll context, which expires and is lost with its node. `search_after`
        # is stateless, so each page can be retried.
        request = {"size": _SCAN_PAGE_SIZE, **body, "sort": [{sort_field: "asc"}], "track_total_hits": False}
        while hits := self.send_request("POST", f"/{index}/_search", request)["hits"]["hits"]:
            request["search_after"] = hits[-1]["sort"]
            yield from hits
            if len(hits) < request["size"]:
                return

    def build_vector_mapping(self, dimension: int) -> Json:
        """Return the mapping of a vector field in this engine's dialect."""
        return knn.build_vector_mapping(self.flavor, dimension)

    def build_vector_settings(self) -> Json:
        """Return the index settings that vector fields require on this engine."""
        return knn.build_vector_settings(self.flavor, self.version)

    def build_knn_query(self, field: str, vector: ArrayLike, k: int, filter_clause: Json | None = None) -> Json:
        """Return a k-NN query clause in this engine's dialect; see `knn.build_knn_query`."""
        return knn.build_knn_query(self.flavor, field, vector, k, filter_clause)

    def close(self) -> None:
        """Close the connections. The local node keeps running."""
        self._transport.close()

    def _get_replication_type(self, index: str, retry_timeout: float | None) -> str | None:
        """Return `index.replication.type`, which is fixed at index creation, or None if it is not reported."""
        if index not in self._replication_types:
            setting_name = "index.replication.type"
            path = f"/{index}/_settings/{setting_name}"
            response = self.send_request("GET", path, params={"flat_settings": True}, retry_timeout=retry_timeout)
            self._replication_types[index] = response.get(index, {}).get("settings", {}).get(setting_name)
        return self._replication_types[index]

    def _resolve_retry_timeout(self, retry_timeout: float | None) -> float:
        return self.settings.engine_patience if retry_timeout is None else retry_timeout

    def _send_attempt(self, method: str, target: str, body: bytes | None, timeout: float = _RESPONSE_TIMEOUT) -> Json:
        response = self._transport.send_request(method, target, body, timeout)
        if response.status >= 300:
            raise build_engine_error(response.status, _extract_error(response.json_object))
        if response.body is None:
            raise EngineError(f"The response from {self.url} to {method} {target} is not JSON.", response.status)
        return response.body


def _extract_error(response_body: Json) -> Any:
    # A delete or update by query lists its errors under `failures`; Amazon's proxy sends a `message`.
    first_failure: Json = next(iter(response_body.get("failures") or []), {})
    return response_body.get("error") or first_failure.get("cause") or response_body.get("message")


def _build_request_target(path: str, params: Mapping[str, Any] | None) -> str:
    """Return `path` with a leading slash, and with the `params` that are not None in its query string."""
    path = path if path.startswith("/") else f"/{path}"
    if not params:
        return path
    query = {name: _format_parameter(value) for name, value in params.items() if value is not None}
    separator = "&" if "?" in path else "?"
    return path + separator + urlencode(query, quote_via=quote)


def _format_parameter(value: Any) -> str:
    if isinstance(value, list | tuple):
        return ",".join(map(_format_parameter, value))
    return str(value).lower() if isinstance(value, bool) else str(value)
