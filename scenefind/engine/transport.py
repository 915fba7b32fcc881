"""Node selection for each request: failover within an external cluster, and restart of the local node."""

import logging
import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Protocol, cast

import opensearchpy

from scenefind.engine.endpoints import create_signer, create_ssl_context, parse_urls
from scenefind.engine.local.lifecycle import ensure_node
from scenefind.engine.local.node_directory import NodeRun
from scenefind.engine.node_connection import EngineResponse, LocalNodeConnection, NodeConnection, NodeUnreachableError
from scenefind.plugin_config.settings import Settings

_FAILOVER_STATUSES = (502, 503, 504)


class EngineTransport(Protocol):
    """Sends each request to a node of the engine. Retries with backoff are the caller's responsibility."""

    is_local: bool
    connection: NodeConnection
    """The connection to the node that responded last."""

    def send_request(self, method: str, target: str, body: bytes | None, timeout: float) -> EngineResponse: ...

    def close(self) -> None: ...


class ClusterTransport:
    """Sends requests to one node of an external cluster until it fails, and then fails over without delay."""

    is_local = False

    def __init__(self, settings: Settings) -> None:
        endpoints, url_credentials = parse_urls(settings.url or "")
        hosts = [
            {"endpoint": endpoint, "ssl_context": create_ssl_context(settings) if endpoint.scheme == "https" else None}
            for endpoint in endpoints
        ]
        self._transport = opensearchpy.Transport(
            hosts,
            connection_class=_FailoverConnection,
            sign_request=create_signer(settings, url_credentials),
            selector_class=_StickySelector,
            randomize_hosts=False,
            # Each request tries every node once. `retry_with_backoff` adds the delays.
            dead_timeout=0,
            max_retries=len(endpoints) - 1,
            retry_on_status=_FAILOVER_STATUSES,
        )
        self._connections = cast(list[NodeConnection], self._transport.seed_connections)
        self.connection = self._connections[0]

    def send_request(self, method: str, target: str, body: bytes | None, timeout: float) -> EngineResponse:
        """Return the last response of any node. If none responds, raise `NodeUnreachableError` with all errors."""
        outcomes: list[tuple[NodeConnection, EngineResponse | NodeUnreachableError]] = []
        with suppress(opensearchpy.TransportError):
            self._transport.perform_request(method, target, {"outcomes": outcomes}, body, timeout)
        for connection, outcome in reversed(outcomes):
            if isinstance(outcome, EngineResponse):
                if outcome.status not in _FAILOVER_STATUSES:
                    self.connection = connection
                return outcome
        raise NodeUnreachableError(" ".join(str(error) for _, error in outcomes))

    def close(self) -> None:
        # `Transport.close` skips the nodes that are marked dead.
        for connection in self._connections:
            connection.close()


class SingleRunTransport:
    """Sends requests to one run of the local node. They fail after that run has ended."""

    is_local = True

    def __init__(self, node_run: NodeRun) -> None:
        self.node_run = node_run
        self.connection: NodeConnection = LocalNodeConnection(node_run)

    def send_request(self, method: str, target: str, body: bytes | None, timeout: float) -> EngineResponse:
        return self.connection.send_request(method, target, body, timeout)

    def close(self) -> None:
        self.connection.close()


class LocalTransport(SingleRunTransport):
    """Sends requests to the local node, and starts the node whenever it is not running.

    opensearch-py's `Transport` is not used: it cannot restart a node, or switch to the new run's port and password.
    """

    def __init__(self, settings: Settings) -> None:
        super().__init__(ensure_node(settings))
        self._settings = settings
        self._restart_lock = threading.Lock()

    def send_request(self, method: str, target: str, body: bytes | None, timeout: float) -> EngineResponse:
        initial_connection = self.connection
        try:
            return initial_connection.send_request(method, target, body, timeout)
        except NodeUnreachableError:
            self._connect_to_current_run()
            if self.connection is initial_connection:
                raise
        return self.connection.send_request(method, target, body, timeout)

    def _connect_to_current_run(self) -> None:
        with self._restart_lock:
            current_run = ensure_node(self._settings)
            if current_run != self.node_run:
                self.connection = LocalNodeConnection(current_run)
                self.node_run = current_run


class _FailoverConnection(NodeConnection):
    def perform_request(
        self, method: str, url: str, params: Any = None, body: Any = None, *_: Any, **options: Any
    ) -> Any:
        """Make one attempt for `Transport`, and append its outcome to `params["outcomes"]`.

        `Transport` cannot return the outcomes itself: it drops the status of a response and the errors of all nodes
        but the last, and raises on a body that is not JSON.
        """
        try:
            response = self.send_request(method, url, body, options["timeout"])
        except NodeUnreachableError as error:
            params["outcomes"].append((self, error))
            raise opensearchpy.ConnectionError("N/A", str(error), error) from None
        params["outcomes"].append((self, response))
        if response.status in _FAILOVER_STATUSES:
            raise opensearchpy.TransportError(response.status)
        return response.status, {}, None


class _StickySelector(opensearchpy.ConnectionSelector):
    """Selects the first node. The pool moves a failed node to the end, so requests stay on one node until it fails."""

    def select(self, connections: Sequence[opensearchpy.Connection]) -> Any:
        return connections[0]


def _filter_failover_record(record: logging.LogRecord) -> bool:
    """Drop the pool's warning about each failed attempt on a `NodeConnection`: the caller reports failures."""
    return not any(isinstance(argument, NodeConnection) for argument in record.args or ())


logging.getLogger("opensearch").addFilter(_filter_failover_record)
