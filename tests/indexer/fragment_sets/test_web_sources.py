"""Fragment sets from web image searches, against a local mock of the APIs."""

import time

import pytest
from PIL import Image

from scenefind.indexer.fragment_sets.scheduler import create_set_builder
from tests.indexer.fragment_sets.set_helpers import reopen_library, wait_for_set
from tests.sample_media import create_crops, load_sample_photo
from tests.services.server import wait_until

WEB_SOURCES = ["openverse", "commons", "searxng"]


@pytest.fixture
def rate_limit_store(captioned_library):
    state_store = captioned_library.store.open_state_store("pace")
    yield state_store
    state_store.delete_documents(WEB_SOURCES)


@pytest.fixture
def open_library(captioned_library, search_server, rate_limit_store, monkeypatch):
    """Return a function that opens `captioned_library` with one set source. Web sources use `search_server`."""

    def open_library_with_source(source):
        monkeypatch.setenv("SCENEFIND_SET_SOURCES", source)
        return reopen_library(captioned_library)

    monkeypatch.setenv("SCENEFIND_CONTACT", "ops@example.org")
    for source in WEB_SOURCES:
        monkeypatch.setenv(f"SCENEFIND_{source.upper()}_URL", search_server.url)
    return open_library_with_source


def report_fragment(library, phrase):
    return library.fragments(phrase)["fragments"][0]


def use_disallowed_image_host(search_server):
    search_server.image_base_url = search_server.url.replace("127.0.0.1", "localhost")


def test_library_source_sends_no_web_request(open_library, search_server):
    assert report_fragment(open_library("library"), "a lynx")["set"] is None
    assert search_server.received_searches == []


@pytest.mark.parametrize(
    ("source", "phrase", "expected_parameters"),
    [
        ("openverse", "a tabby", {"q": "a tabby", "page_size": "20"}),
        ("commons", "a moggy", {"gsrsearch": "filetype:bitmap a moggy", "iiurlwidth": "330"}),
        ("searxng", "a kitty", {"q": "a kitty", "format": "json", "categories": "images"}),
    ],
)
def test_web_source_builds_set_with_one_search(open_library, search_server, source, phrase, expected_parameters):
    library = open_library(source)
    for _ in range(2):
        summary = report_fragment(library, phrase)["set"]
        assert (summary["source"], summary["used"], len(summary["pictures"])) == (source, True, 5)
    (search,) = search_server.received_searches
    assert expected_parameters.items() <= search.items()
    assert search["user_agent"].startswith("scenefind/")
    assert "ops@example.org" in search["user_agent"]


@pytest.mark.parametrize("source", WEB_SOURCES)
def test_web_source_caches_empty_response(open_library, search_server, source):
    search_server.result_count = 0
    library = open_library(source)
    for _ in range(2):
        assert report_fragment(library, f"{source} nothing")["set"]["used"] is False
    assert len(search_server.received_searches) == 1


def test_retry_after_applies_to_other_library_instances(open_library, search_server):
    search_server.search_status = 429
    search_server.search_headers = {"Retry-After": "600"}
    assert "600 seconds" in report_fragment(open_library("openverse"), "a puma")["problem"]
    search_server.search_status = 200
    search_server.search_headers = {}
    assert "suspended for another" in report_fragment(open_library("openverse"), "a cougar")["problem"]
    assert len(search_server.received_searches) == 1


def test_openverse_search_is_skipped_at_daily_search_limit(open_library, search_server, rate_limit_store):
    rate_limit_store.put_documents({"openverse": {"next": 0, "since": time.time(), "count": 200}})
    assert "daily limit of 200 searches" in report_fragment(open_library("openverse"), "a bobcat")["problem"]
    assert search_server.received_searches == []


def test_openverse_search_is_skipped_if_thumbnails_would_exceed_daily_limit(
    open_library, search_server, rate_limit_store
):
    state = {"next": 0, "since": time.time(), "count": 49, "thumbnail_count": 978}
    rate_limit_store.put_documents({"openverse": state})
    library = open_library("openverse")
    assert report_fragment(library, "a manx")["set"]["used"]
    assert rate_limit_store.get_document("openverse")["thumbnail_count"] == 983
    assert "1,000 thumbnail requests" in report_fragment(library, "a caracal")["problem"]
    assert len(search_server.received_searches) == 1


def test_openverse_thumbnails_delay_next_search(open_library, search_server, rate_limit_store):
    search_server.result_count = 20
    use_disallowed_image_host(search_server)  # No image is embedded, so the test is fast.
    start_time = time.time()
    open_library("openverse").fragments("a serval")
    next_search_time = rate_limit_store.get_document("openverse")["next"]
    assert next_search_time - start_time > 20 * 60 / 150


def test_searxng_429_error_names_pass_ip(open_library, search_server):
    search_server.search_status = 429
    library = open_library("searxng")
    for _ in range(2):
        assert "pass_ip in its limiter.toml" in report_fragment(library, "a margay")["problem"]


def test_searxng_403_error_names_search_formats(open_library, search_server):
    search_server.search_status = 403
    assert "add json to search.formats" in report_fragment(open_library("searxng"), "an oncilla")["problem"]


def test_build_set_releases_thumbnails_of_replaced_or_deleted_set(
    open_library, search_server, captioned_library, rate_limit_store
):
    def build_thumbnail_keys(source):
        rate_limit_store.delete_documents([source])
        library = open_library(source)
        fragment_set = create_set_builder(library.store, library.searcher).build_set("a jaguarundi")
        return {metadata["thumbnail"] for metadata in fragment_set.member_metadata} if fragment_set else set()

    search_server.images = create_crops("rocket")
    first_keys = build_thumbnail_keys("searxng")
    search_server.images[:4] = create_crops("coffee")[:4]
    second_keys = build_thumbnail_keys("searxng")
    assert len(first_keys & second_keys) == 1
    assert captioned_library.store.blobs.find_existing_keys(first_keys | second_keys) == second_keys
    assert build_thumbnail_keys("library") == set()
    assert captioned_library.store.blobs.find_existing_keys(second_keys) == set()


def test_reference_images_are_not_decoded_in_calling_process(open_library, tmp_path, monkeypatch):
    load_sample_photo("coins").save(tmp_path / "a.jpg")
    library = open_library("searxng")
    monkeypatch.setattr(Image, "open", lambda *arguments, **options: pytest.fail("decoded in the calling process"))
    library.teach("zorblat", tmp_path)
    fragments = library.fragments("zorblat and a tomcat", tmp_path / "sheet.png")["fragments"]
    library.unteach("zorblat")
    assert [len(fragment["set"]["pictures"]) for fragment in fragments] == [1, 5]


def test_web_source_rejects_images_from_disallowed_host(open_library, search_server):
    use_disallowed_image_host(search_server)
    assert "not among the hosts" in report_fragment(open_library("searxng"), "an ocelot")["problem"]


def test_search_does_not_wait_for_blocked_web_source(open_library, search_server):
    search_server.search_unblocked.clear()
    library = open_library("searxng")
    first_result = library.search("a kitten", all=True)
    assert first_result.hits
    wait_until(lambda: search_server.received_searches, timeout=60)
    assert library.search("a kitten", all=True) == first_result
    search_server.search_unblocked.set()
    wait_for_set(library, "kitten")
