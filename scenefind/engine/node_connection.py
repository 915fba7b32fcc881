"""Pooled HTTP connections to a single node."""

import ssl
from typing import Any, NamedTuple

import opensearchpy
import urllib3
from urllib3.connection import HTTPConnection

from scenefind.engine import codec
from scenefind.engine.endpoints import Endpoint, RequestSigner
from scenefind.engine.local import handshake
from scenefind.engine.local.node_directory import NodeRun
from scenefind.errors import EngineError, EngineUnavailableError
from scenefind.schemas.json_types import Json

_POOL_SIZE = 32
_CONNECT_TIMEOUT = 4
_LARGE_BODY_BYTES = 1 << 16
_ALL_STATUSES = range(600)


class EngineResponse(NamedTuple):
    """An HTTP response of any status."""

    status: int
    body: Any
    """The parsed JSON, or None if the body is not JSON."""

    @property
    def json_object(self) -> Json:
        """`body` if it is a JSON object, otherwise an empty dictionary."""
        return self.body if isinstance(self.body, dict) else {}


class NodeUnreachableError(EngineUnavailableError):
    """The connection to a node could not be established, or was lost."""


class NodeConnection(opensearchpy.Urllib3HttpConnection):
    """A thread-safe pool of HTTP connections to one node. Proxy environment variables do not apply."""

    def __init__(
        self,
        endpoint: Endpoint,
        sign_request: RequestSigner,
        ssl_context: ssl.SSLContext | None = None,
        **unused_transport_options: Any,
    ) -> None:
        super().__init__(
            host=endpoint.host,
            port=endpoint.port,
            use_ssl=endpoint.scheme == "https",
            ssl_context=ssl_context,
            url_prefix=endpoint.path_prefix,
            pool_maxsize=_POOL_SIZE,
            headers={"accept": "application/json"},
        )
        self.url = endpoint.url
        self.sign_request = sign_request

    def send_request(self, method: str, target: str, body: bytes | None, timeout: float) -> EngineResponse:
        """Send a request to `target`, a path with its query string, without retrying.

        Raise `NodeUnreachableError` on a connection failure, and `EngineError` on a TLS configuration error.
        """
        headers = self.sign_request(method, self.url + target, body)
        if body and target.partition("?")[0].endswith(("/_bulk", "/_msearch")):
            headers = headers | {"content-type": "application/x-ndjson"}
        # urllib3 also applies the connect timeout to sending the body.
        connect_timeout = timeout if body and len(body) > _LARGE_BODY_BYTES else min(timeout, _CONNECT_TIMEOUT)
        timeouts: Any = urllib3.Timeout(connect=connect_timeout, read=timeout)
        try:
            status, _, text = super().perform_request(
                method, target, body=body, timeout=timeouts, ignore=_ALL_STATUSES, headers=headers
            )
        except opensearchpy.ConnectionError as error:
            raise self._convert_connection_error(error.info) from None
        try:
            return EngineResponse(status, codec.decode_json(text) if text else {})
        except ValueError:
            return EngineResponse(status, None)

    def log_request_fail(self, *args: Any, **kwargs: Any) -> None:
        """Log nothing: a failure is retried or raised."""

    def _raise_warnings(self, warning_headers: Any) -> None:
        """Ignore deprecation headers, on which scenefind's user cannot act."""

    def _convert_connection_error(self, error: Any) -> EngineError:
        cause = _find_root_cause(error)
        if isinstance(cause, ssl.SSLCertVerificationError):
            return EngineError(
                f"The certificate of {self.url} is not trusted: {cause.verify_message}. Set SCENEFIND_CA_FILE to the "
                "cluster's CA certificate, and use a host name that the cluster's certificate lists.",
                error_type="certificate",
            )
        if isinstance(cause, ssl.SSLError) and cause.reason in {"WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE"}:
            message = f"{self.url} does not accept TLS connections. Check whether SCENEFIND_URL should use http://."
            return EngineError(message, error_type="tls")
        return NodeUnreachableError(f"No response from {self.url}: {getattr(cause, 'strerror', None) or cause}.")


class LocalNodeConnection(NodeConnection):
    """Connections to one run of the local node. Each new socket completes the handshake before any request is sent."""

    def __init__(self, run: NodeRun) -> None:
        assert run.port is not None
        self._password = run.password
        auth_headers = handshake.build_auth_headers(run.password)
        super().__init__(Endpoint("http", "127.0.0.1", run.port), lambda method, url, body: auth_headers)

    def _create_urllib3_pool(self) -> None:
        """Create the pool. The base class calls this in `__init__`, and again for the first request after `close`."""
        password = self._password

        class HandshakeConnection(HTTPConnection):
            def connect(self) -> None:
                super().connect()
                handshake.verify_server_identity(self.sock, password)

        # Assign `self.pool` last, so that no other thread can open an unverified connection.
        pool = self._urllib3_pool_factory()
        pool.ConnectionCls = HandshakeConnection
        self.pool = pool


def _find_root_cause(error: BaseException) -> BaseException:
    """Return the innermost exception. urllib3 wraps exceptions both as `__cause__` and as arguments."""
    cause = error.__cause__ or next((argument for argument in error.args if isinstance(argument, Exception)), None)
    return _find_root_cause(cause) if cause else error
