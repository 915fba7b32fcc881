"""A local mock of the Openverse, Wikimedia Commons and SearXNG APIs."""

import io
import json
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qsl, urlsplit

from tests.indexer.proxy import run_http_server
from tests.sample_media import create_crops


@dataclass
class ImageSearchServer:
    """The state of the mock. A test changes these fields to control the responses."""

    url: str = ""
    image_base_url: str | None = None
    """Replaces `url` in the image URLs of search results."""
    images: list = field(default_factory=lambda: create_crops("chelsea"))
    result_count: int = 5
    search_status: int = 200
    search_headers: dict = field(default_factory=dict)
    search_unblocked: threading.Event = field(default_factory=threading.Event)
    """Search responses are delayed while this is cleared."""
    received_searches: list = field(default_factory=list)
    """The query parameters of each search, and its `user_agent`."""

    def build_search_response(self, path):
        urls = [f"{self.image_base_url or self.url}/photo/{index}" for index in range(self.result_count)]
        if path == "/v1/images/":
            results = [{"thumbnail": url, "foreign_landing_url": url} for url in urls]
            return {"result_count": len(results), "results": results}
        if path == "/search":
            results = [{"url": url, "img_src": url, "thumbnail_src": ""} for url in urls]
            return {"results": results, "unresponsive_engines": []}
        if not urls:
            return {"batchcomplete": ""}
        # Page ids are not in result order, and one page has no `imageinfo`.
        pages = {
            str(90 - index): {"index": index, "imageinfo": [{"thumburl": url, "descriptionurl": url}]}
            for index, url in enumerate(urls)
        }
        return {"query": {"pages": pages | {"1": {"index": 99}}}}


@contextmanager
def run_image_search_server():
    """Yield an `ImageSearchServer` that listens on a loopback port."""
    server = ImageSearchServer()
    server.search_unblocked.set()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            url = urlsplit(self.path)
            if url.path.startswith("/photo/"):
                buffer = io.BytesIO()
                server.images[int(url.path.removeprefix("/photo/"))].save(buffer, "JPEG")
                self.write_response(200, {}, buffer.getvalue())
                return
            server.received_searches.append(dict(parse_qsl(url.query)) | {"user_agent": self.headers["User-Agent"]})
            server.search_unblocked.wait(60)
            body = json.dumps(server.build_search_response(url.path)).encode()
            self.write_response(server.search_status, server.search_headers, body)

        def write_response(self, status, headers, body):
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *arguments):
            pass

    with run_http_server(Handler) as url:
        server.url = url
        try:
            yield server
        finally:
            server.search_unblocked.set()
