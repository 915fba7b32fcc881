"""An HTTP proxy to the real engine, with which tests reject bulk requests or kill their sender."""

import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import urllib3


@contextmanager
def run_http_server(handler_class):
    """Yield the URL of a server on a free loopback port."""
    with ThreadingHTTPServer(("127.0.0.1", 0), handler_class) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


class EngineProxy:
    """The handle of a running proxy. A test injects faults by replacing `on_write`."""

    url = ""

    @staticmethod
    def on_write(body, forward_request):
        """Return (status, JSON) for a bulk request, or None to close the connection without a response."""
        return forward_request(body)


@contextmanager
def run_engine_proxy(engine):
    """Yield an `EngineProxy` that forwards requests to `engine`, with its credentials."""
    proxy = EngineProxy()
    pool = urllib3.PoolManager(maxsize=16, ssl_context=engine.create_ssl_context())

    class ProxyHandler(BaseHTTPRequestHandler):
        def do_GET(self):
            content_length = int(self.headers.get("content-length", 0))
            body = self.rfile.read(content_length)
            if len(body) < content_length:
                return  # The sender was killed.
            is_write = "/_bulk" in self.path
            response = proxy.on_write(body, self.forward_request) if is_write else self.forward_request(body)
            if response:
                status, document = response
                with suppress(ConnectionError):
                    self.send_response(status)
                    self.end_headers()
                    self.wfile.write(json.dumps(document).encode())

        do_POST = do_PUT = do_DELETE = do_GET

        def forward_request(self, body):
            headers = engine.get_auth_headers() | {"content-type": self.headers["content-type"] or "application/json"}
            response = pool.request(self.command, engine.url + self.path, body=body or None, headers=headers)
            return response.status, response.json()

        def log_message(self, *arguments):
            pass

    with run_http_server(ProxyHandler) as url:
        proxy.url = url
        yield proxy


def parse_bulk_actions(body):
    """Yield (operation, NDJSON lines) for each action of a bulk `body`."""
    lines = iter(body.splitlines(keepends=True))
    for line in lines:
        operation = next(iter(json.loads(line)))
        yield operation, line + (b"" if operation == "delete" else next(lines))
