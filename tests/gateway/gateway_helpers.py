"""Helpers that create a shop's product index, run a gateway in front of it, and search it with clients."""

import json
import shutil
import subprocess
from contextlib import contextmanager
from hashlib import sha256
from pathlib import Path

import requests

from scenefind.artifacts.artifact_cache import ensure_cached_directory
from scenefind.plugin_config.server_settings import ServerSettings
from scenefind.plugin_config.settings import Settings
from scenefind.server.runner import run_server

API_KEY = "gateway-test-key"
CLIENTS_DIRECTORY = Path(__file__).parent / "clients"
MAPPING = {"category": {"type": "keyword"}, "sku": {"type": "keyword"}, "price": {"type": "integer"}}


class GatewayClient(requests.Session):
    """A session whose request URLs are relative to the gateway's `url`."""

    def __init__(self, url, authorization=None):
        super().__init__()
        self.url = url
        self.trust_env = False
        self.headers["authorization"] = authorization

    def request(self, method, url, **options):
        return super().request(method, self.url + url, **options)

    def search_index(self, index, query, **body):
        """Return the response body. Assert that the search succeeded without falling back to keywords."""
        response = self.post(f"/{index}/_search", json={"query": query, **body})
        assert response.status_code == 200, response.text
        assert "scenefind" not in response.headers.get("warning", "")
        return response.json()

    def search_hits(self, index, query, **body):
        return self.search_index(index, query, **body)["hits"]["hits"]

    def search_ids(self, index, query, **body):
        return [hit["_id"] for hit in self.search_hits(index, query, **body)]


@contextmanager
def run_gateway(settings):
    """Run a server, and yield a client with full privileges."""
    with run_server(settings, ServerSettings(port=0, api_key=API_KEY)) as server:
        engine = server.state.libraries.get_engine()
        authorization = f"Bearer {API_KEY}" if engine.is_local else engine.get_auth_headers().get("authorization")
        with GatewayClient(server.url, authorization) as client:
            yield client


def build_text_clause(text, **options):
    return {"multi_match": {"query": text, "fields": ["title", "sku"], **options}}


def build_product(*image_urls, title="", sku="", category="pets", price=1):
    images = [{"url": url} for url in image_urls]
    return {"title": title, "sku": sku, "category": category, "price": price, "images": images}


def get_annotations(response):
    """Return the `_scenefind` value of each hit in `response`, by document id."""
    return {hit["_id"]: hit["_scenefind"] for hit in response["hits"]["hits"]}


def index_documents(engine, index, documents):
    actions = (({"index": {"_index": index, "_id": document_id}}, source) for document_id, source in documents.items())
    engine.write_bulk(actions, refresh=True)


def create_index(engine, index, documents, **body):
    engine.send_request("PUT", f"/{index}", {"mappings": {"properties": MAPPING}, **body})
    index_documents(engine, index, documents)


def run_javascript_client(client, kind, **options):
    """Search with the client library `kind`, "searchkit" or "searchUi". Return its ids, total and facet counts."""

    def install_packages(directory):
        shutil.copy(CLIENTS_DIRECTORY / "package.json", directory)
        command = ["npm", "install", "--ignore-scripts", "--no-audit", "--no-fund", "--no-package-lock"]
        subprocess.run(command, cwd=directory, check=True, capture_output=True)

    version = sha256((CLIENTS_DIRECTORY / "package.json").read_bytes()).hexdigest()[:8]
    install_directory = ensure_cached_directory(
        Settings.load().cache / "tests" / f"clients-{version}", "the JavaScript clients", install_packages
    )
    options |= {"client": kind, "host": client.url, "authorization": client.headers["authorization"]}
    command = [shutil.which("node"), CLIENTS_DIRECTORY / "run_search.cjs", json.dumps(options)]
    environment = {"NODE_PATH": str(install_directory / "node_modules")}
    process = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    return json.loads(process.stdout)
