"""Attaching an index, and synchronizing its library with an indexing run."""

import pytest

from scenefind.errors import EngineError, InputError, NotFoundError
from scenefind.indexer.sources.attached_index import list_attached_index
from scenefind.storage.attachments import Attachment, list_attachments
from tests.gateway.gateway_helpers import build_product, create_index, index_documents
from tests.indexer.invalid_sources import INVALID_SOURCES


def sync_library(library):
    """Return the numbers of added, updated, removed and unchanged assets."""
    report = library.sync_listing(list_attached_index(library.store, library.name, None))
    return report.added, report.updated, report.removed, report.unchanged


def test_sync_applies_additions_changes_and_deletions_without_writing_to_index(engine, attach_index):
    library = attach_index({"a": build_product("1.jpg"), "b": build_product("2.jpg"), "c": build_product("3.jpg")})
    index_documents(engine, library.name, {"a": build_product("1.jpg", price=2)})
    assert sync_library(library) == (0, 0, 0, 3)
    index_documents(engine, library.name, {"b": build_product("4.jpg", "5.jpg"), "d": build_product("1.jpg")})
    engine.send_request("DELETE", f"/{library.name}/_doc/c?refresh=true")

    def get_index_state():
        documents = engine.send_request("GET", f"/{library.name}/_search?seq_no_primary_term=true")["hits"]
        return documents, engine.send_request("GET", f"/{library.name}")

    initial_state = get_index_state()
    assert sync_library(library) == (3, 0, 2, 1)
    assert get_index_state() == initial_state
    assert {hit.owner for hit in library.search("a cat").hits} == {"a", "d"}


def test_sync_keeps_assets_of_missing_or_empty_index_and_follows_alias(engine, attach_index):
    library = attach_index({"a": build_product("1.jpg")})
    engine.send_request("DELETE", f"/{library.name}")
    with pytest.raises(NotFoundError, match="no index or alias"):
        sync_library(library)
    create_index(engine, f"{library.name}-v2", {}, aliases={library.name: {}})
    assert sync_library(library) == (0, 0, 0, 0)
    assert library.status()["indexed"] == 1
    index_documents(engine, library.name, {"a": build_product("1.jpg")})
    assert sync_library(library) == (0, 0, 0, 1)
    engine.send_request("DELETE", f"/{library.name}-v2")


def test_restore_attaches_under_new_name_and_forget_detaches(engine, attach_index, create_library, tmp_path):
    library = attach_index({"a": build_product("1.jpg")})
    restored_library = create_library()

    def list_attached_libraries():
        return [attachment.library for attachment in list_attachments(engine) if attachment.index == library.name]

    library.backup(tmp_path / "backup.gz")
    library.delete()
    restored_library.restore(tmp_path / "backup.gz")
    assert list_attached_libraries() == [restored_library.name]
    assert restored_library.forget(f"index:{library.name}") == 1
    assert list_attached_libraries() == []


def test_sync_reads_only_allowed_hosts_and_directories(attach_index, media_url, sample_directory):
    outside_path = next(sample_directory.glob("*.png"))
    library = attach_index(
        {
            "a": build_product(str(outside_path)),
            "b": build_product(f"../{sample_directory.name}/{outside_path.name}"),
            "c": build_product(f"{media_url}/2.jpg"),
            "d": build_product("1.jpg"),
        }
    )
    reason_endings = sorted(failure["reason"].split()[-1] for failure in library.status()["failed"])
    assert reason_endings == ["(--allow-folder)", "(--allow-folder)", "(--allow-host)"]
    library.sync_listing(list_attached_index(library.store, library.name, None, url_prefix=media_url))
    assert [hit.path for hit in library.search("a cat", 1).hits] == [f"{media_url}/1.jpg"]
    assert [hit.owner for hit in library.search("a rocket", 1).hits] == ["c"]


def test_list_attached_index_reads_all_pages(shop_library, monkeypatch):
    monkeypatch.setattr("scenefind.indexer.sources.attached_index._PAGE_SIZE", 2)
    assert len(list_attached_index(shop_library.store, "shop", None).entries) == 9


def test_list_attached_index_names_cause_of_invalid_arguments(shop_library, create_library):
    store = create_library().store
    for arguments, expected_message in (
        ((store, "shop", None), "--field"),
        ((store, "shop", "image"), "has a path or URL in 'image'"),
        ((store, "shop", "images.url"), "--url-prefix"),
        ((shop_library.store, "other", "url"), "attached to 'shop'"),
    ):
        with pytest.raises(InputError, match=expected_message):
            list_attached_index(*arguments)


@pytest.mark.parametrize(
    ("url_prefix", "value", "expected_source"),
    [
        ("https://cdn.example/img", "/a.jpg", "https://cdn.example/img/a.jpg"),
        ("https://cdn.example/get?id=", 17, "https://cdn.example/get?id=17"),
        ("https://cdn.example/", "//other.example/a.jpg", "https://other.example/a.jpg"),
        ("/srv/photos", "/2024/a.jpg", "/srv/photos/2024/a.jpg"),
        ("", "file:///srv/a%20b.jpg", "/srv/a b.jpg"),
    ],
)
def test_extract_sources_applies_url_prefix(url_prefix, value, expected_source):
    attachment = Attachment(library="library", index="index", field="a.b", url_prefix=url_prefix)
    assert list(attachment.extract_sources({"a": [{"b": value}, {"b": None}, {"b": ""}]})) == [expected_source]


def test_sync_fails_only_invalid_values(engine, attach_index):
    library = attach_index({"a": build_product("1.jpg"), "b": build_product("2.jpg")})
    documents = {f"invalid-{number}": build_product(value) for number, value in enumerate(INVALID_SOURCES)}
    index_documents(engine, library.name, documents | {"x" * 512: build_product("3.jpg")})
    engine.send_request("DELETE", f"/{library.name}/_doc/b?refresh=true")
    report = library.sync_listing(list_attached_index(library.store, library.name, None))
    assert (report.added, report.removed, len(report.failed)) == (1, 1, len(INVALID_SOURCES))
    assert all(len(failure.path + failure.reason) < 250 for failure in report.failed)
    assert sync_library(library) == (0, 0, 0, 2)


def test_sync_keeps_assets_of_partly_rebuilt_index(engine, attach_index):
    library = attach_index({str(number): build_product("1.jpg") for number in range(8)})
    query = {"query": {"ids": {"values": list("1234567")}}}
    engine.send_request("POST", f"/{library.name}/_delete_by_query?refresh=true", query)
    listing = list_attached_index(library.store, library.name, None)
    assert "--allow-mass-removal" in library.sync_listing(listing).warnings[0]
    assert library.status()["indexed"] == 8
    assert library.sync_listing(listing, allow_mass_removal=True).removed == 7


def test_list_attached_index_logs_denied_scroll_clear(engine, shop_library, monkeypatch, caplog):
    send_request = engine.send_request

    def deny_scroll_clear(method, path, *arguments, **options):
        if (method, path) == ("DELETE", "/_search/scroll"):
            raise EngineError("no permissions", 403)
        return send_request(method, path, *arguments, **options)

    monkeypatch.setattr(engine, "send_request", deny_scroll_clear)
    assert len(list_attached_index(shop_library.store, "shop", None).entries) == 9
    assert "indices:data/read/scroll/clear" in caplog.text
