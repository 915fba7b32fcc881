"""Tests the limits on request bodies and on queued jobs."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

from hypothesis import given
from hypothesis import strategies as st

from scenefind.plugin_config.server_settings import ServerSettings
from scenefind.server.middleware import MAX_NESTING, find_json_limit_violation
from scenefind.server.runner import run_server
from tests.server.api_client import create_api_client

JSON_HEADERS = {"content-type": "application/json"}


def test_server_rejects_oversized_bodies_and_excess_requests(settings, samples):
    server_settings = ServerSettings.load(port=0, max_body_mb=1, max_requests=1)
    with run_server(settings, server_settings) as server, create_api_client(server) as api:
        assert api.post("/v1/rerank", data=b" " * (2**20 + 1), headers=JSON_HEADERS).status_code == 413
        assert api.post("/v1/rerank", data=iter([b" " * 2**19] * 3), headers=JSON_HEADERS).status_code == 413
        for body, expected_message in ((b"[" * 5000, "nested"), (b"[" + b"0," * 200_000, "values"), (b"{", "JSON")):
            assert expected_message in api.post("/v1/rerank", data=body, headers=JSON_HEADERS).json()["message"]
        assert "Content-Type" in api.post("/v1/rerank", data={"query": "a"}).json()["message"]

        # One blocked search fills the queue.
        blocked_event = threading.Event()
        resume_event = threading.Event()
        get_library = server.state.libraries.get_library

        def get_library_after_resume(name=None):
            if name:
                blocked_event.set()
                resume_event.wait(60)
            return get_library(name)

        server.state.libraries.get_library = get_library_after_resume
        with ThreadPoolExecutor() as pool:
            blocked_search = pool.submit(create_api_client(server).search, q="a cat", library="samples")
            blocked_event.wait(60)
            response = api.get("/v1/search?q=a+cat")
            resume_event.set()
        assert (response.status_code, response.headers["retry-after"]) == (429, "1")
        assert blocked_search.result()["hits"]
        assert api.search(q="a cat", library="samples")["hits"]


@given(st.text(alphabet='[]{}"\\,a'), st.integers(MAX_NESTING - 2, MAX_NESTING + 2))
def test_json_nesting_limit_ignores_brackets_in_strings(text, depth):
    value = text
    for level in range(depth):
        value = [text, value] if level % 2 else {text: value}
    assert (find_json_limit_violation(json.dumps(value).encode()) is None) == (depth <= MAX_NESTING)
