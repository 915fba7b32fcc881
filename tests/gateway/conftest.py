"""Fixtures for the gateway's tests: sample media, an attached index and a running gateway."""

import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from scenefind import Library
from scenefind.indexer.sources.attached_index import list_attached_index
from tests.gateway.gateway_helpers import build_product, create_index, run_gateway
from tests.sample_media import load_sample_photo, write_video

PRODUCTS = {
    "cat": build_product("1.jpg", title="Item one", sku="AB-100", category="pets", price=30),
    "rocket": build_product("2.jpg", title="Poster with a frame", sku="AB-200", category="posters", price=20),
    "coffee": build_product("3.jpg", title="Breakfast set", sku="AB-300", category="kitchen", price=10),
    "bike": build_product("4.jpg", title="Motorcycle helmet sticker", sku="AB-400", category="posters", price=40),
    "album": build_product("5.jpg", "6.jpg", "1.jpg", title="Album", sku="AB-500", category="posters", price=50),
    "film": build_product("7.mp4", title="Reel", sku="AB-600", category="films", price=60),
    "novel": build_product("3.jpg", title="Motorcycle", sku="AB-700", category="books", price=5),
    "cat-food": build_product(title="Cat food for a week", sku="AB-800", category="pets", price=70),
    "song": build_product(title="No rocket today", sku="AB-900", category="music", price=80),
}


class MediaRequestHandler(SimpleHTTPRequestHandler):
    """Serves each file at `/NAME` and at `/get?key=NAME`."""

    def translate_path(self, path):
        return super().translate_path(path.replace("/get?key=", "/"))


@pytest.fixture(scope="session")
def media_directory(tmp_path_factory):
    """Files with uninformative names: 1 and 6 a cat, 2 a rocket, 3 coffee, 4 a motorcycle, 5 an astronaut, 7 bricks."""
    directory = tmp_path_factory.mktemp("media")
    for number, name in enumerate(("chelsea", "rocket", "coffee", "motorcycle_left", "astronaut"), 1):
        load_sample_photo(name).save(directory / f"{number}.jpg")
    shutil.copy(directory / "1.jpg", directory / "6.jpg")
    write_video(directory / "7.mp4", [(load_sample_photo("brick"), 2)])
    return directory


@pytest.fixture
def media_url(media_directory):
    """The base URL of an HTTP server for `media_directory`."""
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(MediaRequestHandler, directory=media_directory)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture(scope="session")
def shop_library(settings, engine, media_directory):
    """The library of the index `shop`, which has two shards and the alias `storefront`. Do not modify either."""
    create_index(engine, "shop", PRODUCTS, settings={"number_of_shards": 2}, aliases={"storefront": {}})
    library = Library("shop", settings, engine)
    listing = list_attached_index(library.store, "shop", "images.url", allow_folders=[str(media_directory)])
    report = library.sync_listing(listing)
    assert (report.added, report.skipped, report.failed) == (9, 2, [])
    yield library
    library.delete()
    engine.send_request("DELETE", "/shop")


@pytest.fixture(scope="module")
def gateway(settings, shop_library):
    """A client of a gateway that does not poll, and that detects a new attachment immediately."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SCENEFIND_GATEWAY_FOLLOW_SECONDS", "0")
        patch.setenv("SCENEFIND_GATEWAY_TIMEOUT", "600")
        patch.setattr("scenefind.gateway.catalog._MAX_AGE_SECONDS", 0)
        with run_gateway(settings) as client:
            client.get("/_cluster/health")
            yield client


@pytest.fixture
def attach_index(engine, shop_library, create_library, media_directory):
    """A factory for an index and its library of the same name, preloaded with the features of `shop_library`."""
    index_names = []

    def create_attached_library(documents, url_prefix=None, **index_body):
        library = create_library()
        index_names.append(library.name)
        create_index(engine, library.name, documents, **index_body)
        listing = list_attached_index(
            library.store, library.name, "images.url", url_prefix=url_prefix, allow_folders=[str(media_directory)]
        )
        library.store.ensure_generation(shop_library.store.get_generation())
        shop_blobs = shop_library.store.blobs
        engine.send_request("POST", f"/{shop_blobs.index}/_refresh")
        blob_keys = [hit["_id"] for hit in engine.scan_hits(shop_blobs.index, {"_source": False}, "id")]
        library.store.blobs.put_blobs(shop_blobs.get_blobs(blob_keys))
        library.sync_listing(listing)
        return library

    yield create_attached_library
    for index_name in index_names:
        engine.send_request("DELETE", f"/{index_name}", params={"ignore_unavailable": True})
