"""A static HTTP server on loopback."""

import functools
import http.server
import threading
from contextlib import contextmanager


@contextmanager
def serve_directory(directory):
    """Yield a server with the attributes `authority` and `requested_paths`. `/to/HOST/PATH` redirects."""

    class FileHandler(http.server.SimpleHTTPRequestHandler):
        def do_GET(self):
            host.requested_paths.append(self.path)
            if self.path.startswith("/to/"):
                self.send_response(302)
                self.send_header("location", f"http://{self.path.removeprefix('/to/')}")
                self.end_headers()
            else:
                super().do_GET()

        def log_message(self, *arguments):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(FileHandler, directory=directory)) as host:
        host.requested_paths = []
        host.authority = f"127.0.0.1:{host.server_port}"
        threading.Thread(target=host.serve_forever, daemon=True).start()
        try:
            yield host
        finally:
            host.shutdown()
