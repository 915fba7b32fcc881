"""An HTTP server with scripted responses, for failures that a real engine cannot produce on demand."""

import json
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from scenefind.plugin_config.settings import Settings

type StubResponse = tuple[int, Any]
"""A status and a body. A body that is not a string is sent as JSON."""
type StubResponder = StubResponse | Callable[[RecordedRequest], StubResponse]

DISCONNECT: StubResponse = (0, None)
"""Closes the connection without a response."""
REJECTED_EXECUTION_ERROR = {"type": "rejected_execution_exception", "reason": "the queue is full"}


@dataclass
class RecordedRequest:
    """A request that the stub server received. Header names are lowercase."""

    method: str
    path: str
    headers: dict[str, str]
    body: bytes

    @property
    def json_lines(self) -> list[Any]:
        return [json.loads(line) for line in self.body.splitlines()]


@dataclass
class StubServer:
    """The scripted responses of a stub server, and the requests that it received."""

    url: str = ""
    info_response: StubResponder = (200, {"version": {"distribution": "opensearch", "number": "3.5.0"}})
    """The response to `GET /` and to the nodes API."""
    knn_probe_response: StubResponder = (200, {"hits": {"hits": []}})
    responses: list[StubResponder] = field(default_factory=list)
    """The responses to all other requests, in order. The last one is repeated."""
    requests: list[RecordedRequest] = field(default_factory=list)

    def build_settings(self, **overrides: Any) -> Settings:
        values = {"url": self.url, "engine_patience": 5, "username": None, "password": None, "engine_api_key": None}
        return Settings(**values | overrides)

    def handle_request(self, request: RecordedRequest) -> StubResponse:
        self.requests.append(request)
        if request.path.endswith("/") or "/_nodes/" in request.path:
            responder = self.info_response
        elif ".probe" in request.path:
            responder = self.knn_probe_response
        else:
            responder = self.responses.pop(0) if len(self.responses) > 1 else self.responses[0]
        return responder(request) if callable(responder) else responder


@contextmanager
def run_stub_server(port: int = 0) -> Iterator[StubServer]:
    """Run a stub server on the loopback `port`, or on a free port if it is 0."""
    stub = StubServer()

    class StubRequestHandler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            headers = {name.lower(): value for name, value in self.headers.items()}
            request_body = self.rfile.read(int(headers.get("content-length", 0)))
            response = stub.handle_request(RecordedRequest(self.command, self.path, headers, request_body))
            if response != DISCONNECT:
                status, body = response
                self.send_response(status)
                self.end_headers()
                self.wfile.write((body if isinstance(body, str) else json.dumps(body)).encode())

        do_POST = do_PUT = do_GET

        def log_message(self, *arguments: Any) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", port), StubRequestHandler) as server:
        stub.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()
        try:
            yield stub
        finally:
            server.shutdown()
