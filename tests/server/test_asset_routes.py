"""Tests the routes that list libraries and assets."""

from urllib.parse import quote

import pytest

from tests.sample_media import get_sample_name


def test_asset_routes_list_libraries_status_and_assets(api, asset_ids):
    assert "samples" in api.get("/v1/libraries").json()["libraries"]
    assert api.get("/v1/status").json()["videos"] == 1
    assert {asset["id"] for asset in api.get("/v1/assets?k=100").json()["assets"]} == set(asset_ids.values())
    assert [asset["id"] for asset in api.get("/v1/assets?kind=video").json()["assets"]] == [asset_ids["film.mp4"]]
    assert api.get(f"/v1/assets/{asset_ids['film.mp4']}").json()["duration"] == pytest.approx(30, abs=0.6)


def test_routes_accept_asset_id_with_reserved_url_characters(api, create_library, sample_directory, tmp_path):
    path = sample_directory / get_sample_name("coffee")
    asset_id = "cups/file/50% #1?"
    (tmp_path / "list.csv").write_text(f"path,id\n{path},{asset_id}\n")
    library = create_library()
    library.index_manifest(tmp_path / "list.csv")
    assert api.get(f"/v1/assets/{quote(asset_id, safe='')}?library={library.name}").json()["id"] == asset_id
    assert api.get(f"/v1/media/{quote(asset_id, safe='')}/file?library={library.name}").content == path.read_bytes()
