"""Errors that `connect_engine` reports for unreachable and unsupported servers."""

import time

import pytest

from scenefind.engine.client import connect_engine
from scenefind.errors import EngineError, EngineUnavailableError
from tests.services.server import find_free_port


def test_connect_reports_unreachable_cluster_without_retrying(stub):
    settings = stub.build_settings(url=f"http://me:hunter2@127.0.0.1:{find_free_port()}", engine_patience=120)
    start_time = time.monotonic()
    with pytest.raises(EngineUnavailableError, match=r"No response from .*Connection refused") as exc_info:
        connect_engine(settings)
    assert time.monotonic() - start_time < 3
    assert "hunter2" not in str(exc_info.value)


def test_connect_reports_server_without_tls(stub):
    with pytest.raises(EngineError, match="does not accept TLS connections"):
        connect_engine(stub.build_settings(url=stub.url.replace("http", "https")))


def test_connect_rejects_unsupported_version(stub):
    stub.info_response = (200, {"version": {"number": "7.17.0"}})
    with pytest.raises(EngineError, match=r"Elasticsearch 7\.17\.0; scenefind requires 8\.15"):
        connect_engine(stub.build_settings())


def test_connect_rejects_server_that_is_not_an_engine(stub):
    stub.info_response = stub.knn_probe_response = (200, "<html>")
    with pytest.raises(EngineError, match="is not from OpenSearch or Elasticsearch"):
        connect_engine(stub.build_settings())


def test_connect_rejects_elastic_serverless(stub):
    stub.info_response = (200, {"version": {"number": "8.11.0", "build_flavor": "serverless"}})
    with pytest.raises(EngineError, match="Elastic Cloud Serverless, which is not supported"):
        connect_engine(stub.build_settings())


def test_connect_rejects_elastic_serverless_without_monitor_privilege(stub):
    error = {"type": "api_not_available_exception", "reason": "not available when running in serverless mode"}
    stub.info_response = lambda request: (410, {"error": error}) if "/_nodes/" in request.path else (403, {})
    with pytest.raises(EngineError, match="Elastic Cloud Serverless, which is not supported"):
        connect_engine(stub.build_settings())
