"""A private URL is downloaded with its secrets, and shown and backed up without them."""

import gzip
import json
from base64 import b64encode
from functools import partial
from http.server import SimpleHTTPRequestHandler

import pytest

from scenefind import Filters
from scenefind.errors import InputError
from scenefind.indexer import backup_secrets, row_builder
from scenefind.indexer.sources.attached_index import list_attached_index
from scenefind.indexer.sources.manifest import list_manifest
from scenefind.plugin_config.server_settings import ServerSettings
from scenefind.redaction import redact_url
from scenefind.server.runner import run_server
from tests.indexer.helpers import get_assets_by_name, get_nonzero_counts
from tests.indexer.proxy import run_http_server
from tests.server.api_client import ApiClient

SECRET = "hunter2"


@pytest.fixture
def private_host(directory):
    """The `host:port` of a server for `directory` that requires the password."""

    class Handler(SimpleHTTPRequestHandler):
        def do_GET(self):
            if self.headers["authorization"] != "Basic " + b64encode(f"user:{SECRET}".encode()).decode():
                return self.send_error(401)
            super().do_GET()

        def log_message(self, *arguments):
            pass

    with run_http_server(partial(Handler, directory=directory)) as url:
        yield url.removeprefix("http://")


@pytest.fixture
def manifest(tmp_path, private_host):
    """A manifest of two private photos and a missing file."""
    urls = (f"http://user:{SECRET}@{private_host}/{name}?token={SECRET}" for name in ("a.jpg", "trip/b.jpg", "c.jpg"))
    zoom_url = f"https://zoom.test/x?sig={SECRET}"
    path = tmp_path / "private.csv"
    path.write_text("url,zoom,alt\n" + "".join(f"{url},{zoom_url},{zoom_url}\n" for url in urls))
    return path


@pytest.fixture
def api(settings):
    with (
        run_server(settings, ServerSettings.load(port=0)) as server,
        ApiClient(server.url, server.state.credentials.api_key) as client,
    ):
        yield client


def fetch_original(api, library, name):
    (asset,) = (asset for source, asset in get_assets_by_name(library).items() if source.startswith(name))
    return api.get(f"/v1/media/{asset.id}/file", params={"library": library.name})


@pytest.mark.parametrize("has_complete_urls_in_rows", [False, True])
def test_outputs_show_no_secret(
    create_preloaded_library, manifest, private_host, api, directory, monkeypatch, has_complete_urls_in_rows
):
    if has_complete_urls_in_rows:  # As version 0.2.0 wrote them.
        monkeypatch.setattr(row_builder, "encode_path", lambda source: source.replace("***@", f"user:{SECRET}@"))
    library = create_preloaded_library()
    report = library.index_manifest(manifest)
    assert get_nonzero_counts(report) == {"added": 2, "failed": 1}
    filters = Filters(folder=f"http://user:{SECRET}@{private_host}")
    (hit,) = library.search("a cat", 1, filters=filters).hits
    assert hit.path == f"http://***@{private_host}/a.jpg?token=***"
    outputs = [report, library.status(), library.classify(["a cat", "a rocket"]), library.illustrate("A cat sits.")]
    for path in ("assets", "status", *(f"assets/{asset.id}" for asset in get_assets_by_name(library).values())):
        outputs.append(api.get(f"/v1/{path}", params={"library": library.name}).json())
    outputs.append(fetch_original(api, library, "c.jpg").json())
    assert all(private_host in str(output) and SECRET not in str(output) for output in outputs)
    assert fetch_original(api, library, "a.jpg").content == (directory / "a.jpg").read_bytes()
    assert get_nonzero_counts(library.index_manifest(manifest)) == {"unchanged": 2, "failed": 1}


@pytest.mark.parametrize("is_manifest_available", [True, False])
def test_restore_recovers_secrets_from_manifest(
    create_preloaded_library, create_library, manifest, api, tmp_path, is_manifest_available
):
    original, restored = create_preloaded_library(), create_library()
    original.index_manifest(manifest)
    original.classify(["a cat", "a rocket"], store="subject")
    original.backup(backup_path := tmp_path / "backup.jsonl.gz")
    assert SECRET.encode() not in gzip.decompress(backup_path.read_bytes())

    if not is_manifest_available:
        manifest.rename(tmp_path / "offline")
    restored.restore(backup_path)
    assert restored.search("a cat").hits == original.search("a cat").hits != []
    if not is_manifest_available:
        assert "were not in the backup" in fetch_original(api, restored, "a.jpg").text
        (tmp_path / "offline").rename(manifest)
        assert get_nonzero_counts(restored.index_manifest(manifest)) == {"updated": 2, "failed": 1}
        assert get_assets_by_name(restored)["a.jpg?token=***"].fields["zoom"] == f"https://zoom.test/x?sig={SECRET}"
    assert fetch_original(api, restored, "a.jpg").status_code == 200
    assert get_assets_by_name(restored)["a.jpg?token=***"].labels == {"subject": "a cat"}


def test_restored_attachment_requires_private_url_prefix(
    create_preloaded_library, create_library, engine, private_host, tmp_path
):
    original, restored = create_preloaded_library(), create_library()
    prefix = f"http://user:{SECRET}@{private_host}/"
    index = original.name
    engine.send_request("PUT", f"/{index}/_doc/1", {"image": "a.jpg"}, {"refresh": True})
    try:
        assert original.sync_listing(list_attached_index(original.store, index, "image", url_prefix=prefix)).added == 1
        original.backup(backup_path := tmp_path / "backup.jsonl.gz")
        assert SECRET.encode() not in gzip.decompress(backup_path.read_bytes())
        restored.restore(backup_path)
        with pytest.raises(InputError, match="Pass --url-prefix again"):
            list_attached_index(restored.store, index, None)
        report = restored.sync_listing(list_attached_index(restored.store, index, None, url_prefix=prefix))
        assert get_nonzero_counts(report) == {"unchanged": 1}
        assert get_assets_by_name(restored)["a.jpg"].location == prefix + "a.jpg"
    finally:
        engine.send_request("DELETE", f"/{index}")


def test_forget_accepts_redacted_url(create_preloaded_library, manifest):
    library = create_preloaded_library()
    library.index_manifest(manifest)
    assert library.forget(library.search("a cat", 1).hits[0].path) == 1
    assert sorted(get_assets_by_name(library)) == ["b.jpg?token=***", "c.jpg?token=***"]


def test_forget_rejects_ambiguous_redacted_url(create_preloaded_library, private_host, tmp_path):
    library = create_preloaded_library()
    urls = [f"http://user:{SECRET}@{private_host}/a.jpg?token={token}" for token in "12"]
    (tmp_path / "urls.csv").write_text("\n".join(["url", *urls, ""]))
    library.index_manifest(tmp_path / "urls.csv")
    with pytest.raises(InputError, match="matches 2 different URLs"):
        library.forget(redact_url(urls[0]))
    assert (library.forget(urls[0]), library.status()["indexed"]) == (1, 1)


def test_forget_accepts_complete_url_of_placeholder(create_preloaded_library, create_library, manifest, tmp_path):
    original, restored = create_preloaded_library(), create_library()
    original.index_manifest(manifest)
    original.backup(tmp_path / "backup.jsonl.gz")
    manifest.unlink()
    restored.restore(tmp_path / "backup.jsonl.gz")
    assert restored.forget(get_assets_by_name(original)["a.jpg?token=***"].location) == 1


def test_list_manifest_redacts_url_without_scheme(tmp_path):
    (tmp_path / "urls.csv").write_text(f"url\n//user:{SECRET}@host/a.jpg?token={SECRET}\n")
    (entry,) = list_manifest(tmp_path / "urls.csv").entries
    assert "has no scheme" in entry.reason
    assert SECRET not in str(entry)


def test_backup_masks_only_credentials_in_captions_and_keywords(create_preloaded_library, create_library, directory):
    public_caption = "Really? See https://shop.test/p?id=1234567890123456789 or write to ann@shop.test"
    row = {
        "path": "a.jpg",
        "caption": [public_caption, f"From http://user:{SECRET}@host/x"],
        "tags": f"https://host/x?token={SECRET}",
    }
    (directory / "list.jsonl").write_text(json.dumps(row))
    original, restored = create_preloaded_library(), create_library()
    original.index_manifest(directory / "list.jsonl")
    original.backup(backup_path := directory / "backup.jsonl.gz")
    assert SECRET.encode() not in gzip.decompress(backup_path.read_bytes())
    restored.restore(backup_path)
    asset = get_assets_by_name(restored)["a.jpg"]
    assert (asset.captions, asset.keywords) == (
        [public_caption, "From http://***@host/x"],
        ["https://host/x?token=***"],
    )


def test_index_repairs_fields_that_backup_masked(create_preloaded_library, create_library, directory):
    page_url = "https://shop.test/p?id=1234567890123456789"
    manifest = directory / "list.csv"
    manifest.write_text(f"path,page\na.jpg,{page_url}\ntrip/b.jpg,none\n")
    original, restored = create_preloaded_library(), create_library()
    original.index_manifest(manifest)
    original.backup(directory / "backup.jsonl.gz")
    restored.restore(directory / "backup.jsonl.gz")
    assert get_nonzero_counts(restored.index_manifest(manifest)) == {"updated": 1, "unchanged": 1}
    (hit,) = restored.search("a cat", all=True, filters=Filters(metadata={"page": page_url})).hits
    assert hit.path == str(directory / "a.jpg")


def test_rescan_searches_for_placeholders_only_until_recovered(
    create_preloaded_library, create_library, manifest, tmp_path, monkeypatch
):
    original, restored = create_preloaded_library(), create_library()
    original.index_manifest(manifest)
    original.backup(tmp_path / "backup.jsonl.gz")
    restored.restore(tmp_path / "backup.jsonl.gz")
    hashed_urls = []
    monkeypatch.setattr(backup_secrets, "build_placeholder", hashed_urls.append)
    for library in (original, restored):
        assert library.index_manifest(manifest).removed == 0
    assert hashed_urls == []
