"""Background synchronization of attached libraries."""

import json
import subprocess
import sys
import time
from dataclasses import replace

import pytest

from scenefind.errors import EngineError
from scenefind.gateway import index_sync
from scenefind.library_registry import LibraryRegistry
from tests.gateway.gateway_helpers import build_product, build_text_clause, create_index, index_documents, run_gateway
from tests.services.server import wait_until

POLL_INTERVAL = 0.2


@pytest.fixture
def synchronizer(settings, engine):
    """A synchronizer that is not started yet."""
    synchronizer = index_sync.IndexSynchronizer(LibraryRegistry(settings, engine), POLL_INTERVAL)
    yield synchronizer
    synchronizer.stop()
    synchronizer._thread.join()


def count_indexed_assets(library):
    return library.store.assets.count_by_field("state").get("done", 0)


def test_server_follows_index_attached_by_cli(settings, engine, media_directory, monkeypatch):
    create_index(engine, "followed", {"a": build_product("1.jpg")})
    command = [sys.executable, "-m", "scenefind", "index", "--from-index", "followed", "--field", "images.url"]
    command += ["--allow-folder", media_directory, "--json"]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    assert json.loads(process.stdout)["added"] == 1
    monkeypatch.setenv("SCENEFIND_GATEWAY_FOLLOW_SECONDS", "0.3")
    monkeypatch.setenv("SCENEFIND_GATEWAY_TIMEOUT", "600")
    with run_gateway(settings) as gateway:
        assert gateway.search_ids("followed", build_text_clause("kitty")) == ["a"]
        gateway.put("/followed/_doc/b?refresh=true", json=build_product("6.jpg"))
        wait_until(lambda: len(gateway.search_ids("followed", build_text_clause("kitty"))) == 2)
    engine.send_request("DELETE", "/followed,scenefind-followed-assets,scenefind-followed-features")
    engine.send_request("DELETE", "/scenefind-followed-vectors-1")


def test_synchronizer_detects_write_after_late_refresh(engine, attach_index, synchronizer):
    library = attach_index({"a": build_product("1.jpg")}, settings={"refresh_interval": -1})
    engine.send_request("PUT", f"/{library.name}/_doc/b", build_product("2.jpg"))
    synchronizer.record_activity()
    refresh_time = time.monotonic() + 3
    synchronizer.start()
    wait_until(lambda: synchronizer._last_complete_poll_time > refresh_time, 60)
    assert count_indexed_assets(library) == 1
    engine.send_request("POST", f"/{library.name}/_refresh")
    wait_until(lambda: count_indexed_assets(library) == 2, 60)


@pytest.mark.parametrize("function_name", ["list_attachments", "list_attached_index"])
def test_synchronizer_retries_after_error(engine, attach_index, synchronizer, monkeypatch, caplog, function_name):
    library = attach_index({"a": build_product("1.jpg")})
    index_documents(engine, library.name, {"b": build_product("2.jpg")})

    def reject_request(*_arguments, **_options):
        raise EngineError("too many requests", 429)

    with monkeypatch.context() as patch:
        patch.setattr(index_sync, function_name, reject_request)
        synchronizer.record_activity()
        recovery_time = time.monotonic() + 2.5
        synchronizer.start()
        wait_until(lambda: synchronizer._last_complete_poll_time > recovery_time, 60)
    assert "too many requests" in caplog.text
    wait_until(lambda: count_indexed_assets(library) == 2, 60)


def test_synchronizer_embeds_pending_asset_of_unchanged_index(attach_index, media_url, synchronizer):
    library = attach_index({"a": build_product("1.jpg")}, url_prefix=media_url)
    synchronizer.start()
    wait_until(lambda: any(attachment.library == library.name for attachment in list(synchronizer._fingerprints)), 60)
    (asset,) = library.store.assets.scan_assets()
    assert library.store.assets.save_assets([replace(asset, state="pending", has_stale_rows=True)]) == [True]
    wait_until(lambda: library.get_asset(asset.id).state == "done", 60)
    assert library.get_asset(asset.id).revision > asset.revision


def test_synchronizer_does_not_repeat_listing_for_pending_asset_of_other_source(
    attach_index, media_directory, synchronizer, monkeypatch
):
    library = attach_index({"a": build_product("1.jpg")})
    library.index(media_directory / "2.jpg")
    (asset,) = (asset for asset in library.store.assets.scan_assets() if not asset.owner)
    assert library.store.assets.save_assets([replace(asset, state="pending", has_stale_rows=True)]) == [True]
    library.store.assets.refresh()
    list_attached_index = index_sync.list_attached_index
    listed_indices = []

    def record_listing(store, index_name, field):
        listed_indices.append(index_name)
        return list_attached_index(store, index_name, field)

    monkeypatch.setattr(index_sync, "list_attached_index", record_listing)
    monkeypatch.setattr(index_sync, "_LISTING_DELAY_FACTOR", 0)
    synchronizer.start()
    wait_until(lambda: any(attachment.library == library.name for attachment in list(synchronizer._fingerprints)), 60)
    for _ in range(2):
        start_time = time.monotonic()
        wait_until(lambda start_time=start_time: synchronizer._last_complete_poll_time > start_time, 60)
    assert library.get_asset(asset.id).state == "pending"
    assert listed_indices.count(library.name) == 1
