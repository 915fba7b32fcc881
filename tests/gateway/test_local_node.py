"""The gateway in front of a local node that is idle, stopped or unresponsive."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import psutil
import pytest

from scenefind.engine.local.lifecycle import ensure_node, get_node_status, stop_node
from scenefind.engine.local.node_directory import NodeDirectory
from scenefind.engine.passive_access import connect_to_run
from scenefind.errors import EngineUnavailableError
from tests.gateway.gateway_helpers import GatewayClient, build_text_clause, run_gateway
from tests.services.server import wait_until

POLL_INTERVAL = 0.2
PROTECTED_PATHS = ("/_cat/indices", "/shop/_search?q=kitty", "/_scenefind/shop/x/file", "/v1/status")


@pytest.fixture
def local_settings(settings, shop_library):
    if settings.url:
        pytest.skip("requires the local node")
    return settings


@contextmanager
def suspend_node(settings):
    process = psutil.Process(get_node_status(settings).pid)
    process.suspend()
    try:
        yield
    finally:
        process.resume()


def get_statuses_without_key(url, *paths):
    with GatewayClient(url, "Bearer wrong") as client:
        return [client.get(path, timeout=5).status_code for path in paths]


def test_local_node_is_started_and_polled_only_after_requests_with_key(local_settings, monkeypatch):
    monkeypatch.setenv("SCENEFIND_GATEWAY_FOLLOW_SECONDS", str(POLL_INTERVAL))
    monkeypatch.setattr("scenefind.gateway.index_sync._LOCAL_POLLING_SECONDS", 2)
    last_use_file = NodeDirectory(local_settings.home).work_directory / "tmp/used"
    passive_engine = connect_to_run(local_settings, ensure_node(local_settings))
    with run_gateway(local_settings) as gateway:
        wait_until(lambda: gateway.get("/readyz").status_code == 200)
        assert gateway.get("/shop/_count").json()["count"] == 9

        def is_node_idle():
            assert get_statuses_without_key(gateway.url, "/healthz", *PROTECTED_PATHS) == [200, 401, 401, 401, 401]
            time.sleep(POLL_INTERVAL)
            return time.time() - last_use_file.stat().st_mtime > 3

        wait_until(is_node_idle, 60)
        assert get_statuses_without_key(gateway.url, "/readyz") == [200]

        assert gateway.get("/shop/_count").status_code == 200  # The synchronizer polls again after this request.
        stop_node(local_settings)
        statuses = get_statuses_without_key(gateway.url, "/healthz", "/readyz", *PROTECTED_PATHS)
        assert statuses == [200, 503, 401, 401, 401, 401]
        with pytest.raises(EngineUnavailableError):
            passive_engine.send_request("GET", "/", retry_timeout=0)
        time.sleep(5 * POLL_INTERVAL)
        assert not get_node_status(local_settings).is_running

        assert set(gateway.search_ids("shop", build_text_clause("kitty"))) == {"cat", "album"}
        assert gateway.get("/readyz").status_code == 200


def test_gateway_returns_504_while_node_is_unresponsive_and_recovers(local_settings, monkeypatch):
    monkeypatch.setenv("SCENEFIND_GATEWAY_FOLLOW_SECONDS", "0")
    monkeypatch.setenv("SCENEFIND_GATEWAY_TIMEOUT", "1")
    monkeypatch.setenv("SCENEFIND_GATEWAY_READ_TIMEOUT", "2")
    with run_gateway(local_settings) as gateway, ThreadPoolExecutor(1) as pool:
        wait_until(lambda: gateway.get("/readyz").status_code == 200)
        for pooled_path in ("/_cat/indices", "/shop/_search?q=kitty"):
            assert gateway.get("/shop/_count").status_code == 200
            with suspend_node(local_settings):
                # The first request uses the pooled connection, and the second has to open one.
                for path in (pooled_path, "/_cat/indices"):
                    response = gateway.get(path, timeout=15)
                    assert (response.status_code, response.json()["error"]["type"]) == (504, "timeout_exception")

        assert gateway.get("/shop/_count").json()["count"] == 9
        with suspend_node(local_settings), GatewayClient(gateway.url) as readiness_client:
            task = pool.submit(gateway.post, "/shop/_forcemerge", timeout=60)
            # This request takes longer than the read timeout.
            assert readiness_client.get("/readyz", timeout=10).status_code == 503
        assert task.result().status_code == 200


def test_gateway_adds_timeout_parameter_to_read_timeout(settings, monkeypatch):
    monkeypatch.setenv("SCENEFIND_GATEWAY_FOLLOW_SECONDS", "0")
    monkeypatch.setenv("SCENEFIND_GATEWAY_READ_TIMEOUT", "2")
    with run_gateway(settings) as gateway:
        assert gateway.get("/_cluster/health?wait_for_nodes=9", timeout=15).status_code == 504
        assert gateway.get("/_cluster/health?wait_for_nodes=9&timeout=3s", timeout=15).json()["timed_out"] is True
