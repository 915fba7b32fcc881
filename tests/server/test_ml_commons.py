"""Tests the ML Commons connectors. The cluster is a stub, and the connectors' requests go to a real server."""

import json
import re

import pytest

from scenefind.errors import InputError, SetupError
from scenefind.server.ml_commons import install_connectors
from tests.sample_media import get_sample_name
from tests.server.api_client import ApiClient

TRUSTED_ENDPOINTS = "plugins.ml_commons.trusted_connector_endpoints_regex"


def call_connector(connector, **parameters):
    """Send the request of `connector` as ML Commons would, and return the response body."""
    values = connector["parameters"] | connector["credential"] | parameters
    action = connector["actions"][0]

    def substitute_values(text):
        return re.sub(r"\$\{\w+\.(\w+)\}", lambda match: values[match[1]], text)

    headers = {name: substitute_values(value) for name, value in action["headers"].items()}
    return ApiClient("").post(action["url"], data=substitute_values(action["request_body"]), headers=headers).json()


def test_install_connectors_creates_connectors_that_server_accepts(server, sample_directory):
    request_bodies = []

    def record_request(method, path, body):
        request_bodies.append(body)
        count = len(request_bodies)
        return {"defaults": {TRUSTED_ENDPOINTS: ["^existing$"]}, "connector_id": f"c{count}", "model_id": f"m{count}"}

    token = server.state.credentials.session_token
    resource_ids = install_connectors(
        record_request, server.url, token, "samples", 'the "image"', allow_private_address=False
    )
    _, cluster_settings, rerank_connector, rerank_model, embeddings_connector, _, pipeline = request_bodies
    assert resource_ids == {"rerank_model": "m4", "embeddings_model": "m6", "pipeline": "scenefind-samples"}
    assert list(cluster_settings["persistent"]) == [TRUSTED_ENDPOINTS]
    assert rerank_model["connector_id"] == "c3"
    existing_pattern, added_pattern = cluster_settings["persistent"][TRUSTED_ENDPOINTS]
    assert existing_pattern == "^existing$"
    assert re.fullmatch(added_pattern, rerank_connector["actions"][0]["url"])
    assert pipeline["response_processors"][0]["rerank"]["context"] == {"document_fields": ['the "image"']}

    paths = json.dumps([str(sample_directory / get_sample_name(name)) for name in ("rocket", "chelsea")])
    results = call_connector(rerank_connector, query="a cat", documents=paths)["results"]
    assert [result["index"] for result in results] == [1, 0]
    assert len(call_connector(embeddings_connector, input='["a cat"]')["data"][0]["embedding"]) == 768


@pytest.mark.parametrize(
    ("server_url", "expected_error", "expected_message"),
    [("http://find.test:9280", SetupError, "no ML Commons"), ("find.test", InputError, "not an address")],
)
def test_install_connectors_rejects_missing_plugin_and_invalid_url(
    engine, server_url, expected_error, expected_message
):
    with pytest.raises(expected_error, match=expected_message):
        install_connectors(engine.send_request, server_url, "token", "samples", "image", allow_private_address=False)
