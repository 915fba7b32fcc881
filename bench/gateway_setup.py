"""An HTTP client and an attached index for the gateway benchmarks."""

import http.client
import json
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import batched
from pathlib import Path
from urllib.parse import urlsplit

from bench.common import read_json_lines
from scenefind import Library
from scenefind.indexer.sources.attached_index import list_attached_index
from scenefind.schemas.json_types import Json

API_KEY = "bench-key-of-some-length"


class BenchmarkClient:
    """A client with one persistent connection and minimal overhead."""

    def __init__(self, url: str, headers: dict[str, str] | None = None) -> None:
        self.headers = {"authorization": f"Bearer {API_KEY}"} if headers is None else headers
        self._connection = http.client.HTTPConnection(urlsplit(url).netloc, timeout=600)

    def post_body(self, path: str, body: bytes) -> bytes:
        self._connection.request("POST", path, body, {"content-type": "application/json", **self.headers})
        response = self._connection.getresponse()
        content = response.read()
        assert response.status == 200, content[:500]
        assert "scenefind" not in response.getheader("warning", ""), response.headers
        return content

    def search_ids(self, index: str, query: Json, size: int) -> list[str]:
        body = json.dumps({"query": query, "size": size}).encode()
        return [hit["_id"] for hit in json.loads(self.post_body(f"/{index}/_search", body))["hits"]["hits"]]


@contextmanager
def create_attached_library(source_name: str, directory: Path, documents: dict[str, Json]) -> Iterator[Library]:
    """Index and attach `documents`, whose `file` field names photos in `directory`.

    The features are copied from the library `source_name`, so nothing is embedded.
    """
    source = Library(source_name).store
    engine = source.engine
    name = f"gateway-{source_name}"
    library = Library(name, engine=engine)
    engine.send_request("PUT", f"/{name}", {"mappings": {"properties": {"category": {"type": "keyword"}}}})
    try:
        actions = (({"index": {"_index": name, "_id": key}}, document) for key, document in documents.items())
        engine.write_bulk(actions, refresh=True)
        library.store.ensure_generation(source.get_generation())
        blob_keys = (hit["_id"] for hit in engine.scan_hits(source.blobs.index, {"_source": False}, "id"))
        for batch in batched(blob_keys, 200):
            library.store.blobs.put_blobs(source.blobs.get_blobs(batch))
        library.sync_listing(list_attached_index(library.store, name, "file", allow_folders=[str(directory)]))
        yield library
    finally:
        library.delete()
        engine.send_request("DELETE", f"/{name}")


def build_coco_documents(data_directory: Path) -> dict[str, Json]:
    """Return one document for each photo, with its file name and the category of its first labeled object."""
    return {
        Path(row["file"]).name: {
            "file": Path(row["file"]).name,
            "category": next((label["name"] for label in row["objects"]), "other"),
        }
        for row in read_json_lines(data_directory / "coco.jsonl")
    }
