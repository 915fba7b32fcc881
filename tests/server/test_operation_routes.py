"""Tests readiness, the model warm-up and the metrics."""

import time
from threading import Event

import pytest

from scenefind.engine.local.node_directory import NodeDirectory
from scenefind.plugin_config.server_settings import ServerSettings
from scenefind.server.state import ServerState
from tests.services.server import wait_until


def test_readyz_resets_idle_timer_of_running_local_node(api, settings):
    if settings.url:
        pytest.skip("requires the local node")
    last_use_file = NodeDirectory(settings.home).work_directory / "tmp/used"
    wait_until(lambda: api.get("/readyz").status_code == 200)
    for _ in range(3):  # A periodic background request can explain one update, but not three.
        previous_mtime = last_use_file.stat().st_mtime_ns
        time.sleep(1.1)  # The node updates the file at most once a second.
        assert api.get("/readyz").status_code == 200
        assert last_use_file.stat().st_mtime_ns > previous_mtime


def test_warm_up_loads_text_model(settings, samples):
    state = ServerState(settings.model_copy(update={"threads": 5}), ServerSettings.load(port=0))
    state.warm_up_models(Event())
    state.close()
    assert state.model_status == "ready"
    assert "text" in state.space.encoder._models


def test_metrics_count_requests_by_route_and_omit_queries(api):
    api.search(q="a secret cat")
    text = api.get("/metrics").text
    assert 'scenefind_requests_total{route="/v1/search",status="200"}' in text
    assert all(f'scenefind_jobs{{lane="{label}"}} 0.0' in text for label in ("quick", "slow", "reading"))
    assert "secret" not in text
