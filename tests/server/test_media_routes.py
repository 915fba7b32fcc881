"""Tests the routes under `/v1/media`."""

import io
import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import av
import pytest
from PIL import Image

from scenefind.indexer.sources.attached_index import list_attached_index
from scenefind.server import verified_files
from scenefind.server.routes import media_routes
from tests.gateway.gateway_helpers import create_index
from tests.sample_media import get_sample_name, load_sample_photo, write_video
from tests.server.api_client import create_api_client
from tests.server.file_host import serve_directory
from tests.services.server import wait_until

ROUTES_BY_FILE = {"a.jpg": ("file", "preview"), "b.mp4": ("file", "clip")}


def write_altered_copy(source, target):
    """Write a decodable file with the size and mtime of `source`, and another last byte."""
    data = source.read_bytes()
    target.write_bytes(data[:-1] + bytes([data[-1] ^ 1]))
    shutil.copystat(source, target)


def compute_mean_color(image):
    return image.resize((1, 1), Image.Resampling.BOX).getpixel((0, 0))


def list_media_urls(library):
    return [
        f"/v1/media/{asset.id}/{route}?library={library.name}"
        for asset in library.store.assets.scan_assets()
        for route in ROUTES_BY_FILE[asset.source.rpartition("/")[2]]
    ]


@pytest.fixture
def directory(tmp_path):
    """`root/media` has the files of `ROUTES_BY_FILE`, and `root/private` has altered copies."""
    for name in ("media", "private"):
        (tmp_path / "root" / name).mkdir(parents=True)
    directory = tmp_path / "root/media"
    load_sample_photo("coffee").save(directory / "a.jpg")
    write_video(directory / "b.mp4", [(load_sample_photo("rocket"), 1)])
    for name in ROUTES_BY_FILE:
        write_altered_copy(directory / name, directory.with_name("private") / name)
    return directory


def test_media_routes_serve_thumbnail_preview_and_byte_range(api, asset_ids, sample_directory):
    photo_url, video_url = (f"/v1/media/{asset_ids[name]}" for name in (get_sample_name("chelsea"), "film.mp4"))
    assert Image.open(io.BytesIO(api.get(f"{photo_url}/thumbnail").content)).width == 384
    assert Image.open(io.BytesIO(api.get(f"{photo_url}/preview").content)).size == load_sample_photo("chelsea").size
    response = api.get(f"{video_url}/file", headers={"range": "bytes=10-19"})
    assert (response.status_code, response.content) == (206, (sample_directory / "film.mp4").read_bytes()[10:20])
    assert api.get(f"{photo_url}/clip").status_code == 400
    assert api.get(f"{video_url}/clip?start=99").status_code == 400


@pytest.mark.parametrize(("container_format", "expected_codec"), [("mp4", "h264"), ("webm", "vp8")])
def test_clip_begins_at_start_parameter(api, asset_ids, container_format, expected_codec):
    response = api.get(f"/v1/media/{asset_ids['film.mp4']}/clip?start=12.2&format={container_format}")
    with av.open(io.BytesIO(response.content)) as clip:
        assert clip.streams.video[0].codec_context.name == expected_codec
        frames = list(clip.decode(video=0))
    assert frames[-1].time == pytest.approx(15, abs=0.6)
    for frame, sample_name in ((frames[0], "rocket"), (frames[-1], "coffee")):
        expected_color = compute_mean_color(load_sample_photo(sample_name))
        assert compute_mean_color(frame.to_image()) == pytest.approx(expected_color, abs=10)


def test_file_route_serves_non_utf8_name_and_rejects_substituted_symlink(
    api, create_library, sample_directory, tmp_path
):
    path = tmp_path / os.fsdecode(b'caf\xe9 "\r\n<b>.png')
    shutil.copy(sample_directory / get_sample_name("coffee"), path)
    library = create_library()
    library.index(tmp_path)
    (hit,) = api.search(q="a cup of coffee", library=library.name, all="true")["hits"]
    url = f"/v1/media/{hit['id']}/file?library={library.name}"
    assert hit["path"] == str(path)
    assert api.get(url).content == path.read_bytes()
    response = api.post("/v1/rerank", json={"query": "a cup", "documents": [str(path)], "library": library.name})
    assert response.json()["results"][0]["kind"] == "photo"

    (tmp_path / "private.txt").write_text("private")
    path.unlink()
    path.symlink_to(tmp_path / "private.txt")
    assert api.get(url).status_code == 404


@pytest.mark.parametrize("origin", ["directory", "manifest", "index"])
def test_media_routes_reject_substituted_files_and_serve_restored_ones(api, engine, create_library, directory, origin):
    library = create_library()
    root = directory.parent
    if origin == "directory":
        library.index(directory)
    elif origin == "manifest":
        (root / "list.csv").write_text("path\nmedia/a.jpg\nmedia/b.mp4\n")
        library.index_manifest(root / "list.csv")
    else:
        create_index(engine, library.name, {name: {"image": f"media/{name}"} for name in ROUTES_BY_FILE})
        library.sync_listing(list_attached_index(library.store, library.name, "image", allow_folders=[str(root)]))
        engine.send_request("DELETE", f"/{library.name}")
    urls = list_media_urls(library)

    def get_statuses():
        return [api.get(url).status_code for url in urls]

    assert get_statuses() == [200] * 4
    original = directory.rename(root / "original")
    directory.symlink_to(root / "private")
    assert get_statuses() == [404] * 4

    directory.unlink()
    directory.mkdir()
    for name in ROUTES_BY_FILE:
        (directory / name).symlink_to(root / "private" / name)
    assert get_statuses() == [404] * 4

    for name in ROUTES_BY_FILE:
        (directory / name).unlink()
        os.mkfifo(directory / name)
    assert get_statuses() == [404] * 4

    for name in ROUTES_BY_FILE:
        (directory / name).unlink()
        shutil.copyfile(original / name, directory / name)
    assert get_statuses() == [200] * 4

    for name in ROUTES_BY_FILE:
        write_altered_copy(original / name, directory / name)
    assert get_statuses() == [404] * 4


@pytest.mark.parametrize("max_hashed_bytes", [0, 2**30])
def test_media_routes_read_verified_descriptor_of_indexed_symlink(
    api, create_library, directory, monkeypatch, max_hashed_bytes
):
    monkeypatch.setattr(verified_files, "MAX_ALWAYS_HASHED_BYTES", max_hashed_bytes)
    library = create_library()
    open_asset_file = media_routes.open_asset_file
    links = directory.with_name("links")
    links.mkdir()

    def set_link_targets(target):
        for name in ROUTES_BY_FILE:
            (links / name).unlink(missing_ok=True)
            (links / name).symlink_to(target / name)

    def open_file_then_change_links(*arguments):
        set_link_targets(directory)
        result = open_asset_file(*arguments)
        set_link_targets(directory.with_name("missing"))
        return result

    set_link_targets(directory)
    library.index(links)
    urls = list_media_urls(library)
    set_link_targets(directory.with_name("private"))
    assert [api.get(url).status_code for url in urls] == [404] * 4

    monkeypatch.setattr(media_routes, "open_asset_file", open_file_then_change_links)
    responses = [api.get(url) for url in urls]
    assert [response.status_code for response in responses] == [200] * 4
    assert {(directory / name).read_bytes() for name in ROUTES_BY_FILE} <= {response.content for response in responses}


def test_media_cache_does_not_share_changed_url_with_other_assets(api, create_library, tmp_path):
    library = create_library()
    for name in ("a.jpg", "b.jpg"):
        load_sample_photo("brick").resize((200, 100)).save(tmp_path / name)
    with serve_directory(tmp_path) as host:
        (tmp_path / "list.csv").write_text(
            f"url,id\nhttp://{host.authority}/a.jpg,a\nhttp://{host.authority}/b.jpg,b\n"
        )
        library.index_manifest(tmp_path / "list.csv", allow_hosts=[host.authority])
        load_sample_photo("rocket").resize((50, 50)).save(tmp_path / "a.jpg")
        contents = [api.get(f"/v1/media/{asset_id}/file?library={library.name}").content for asset_id in "ab"]
    assert Image.open(io.BytesIO(contents[1])).size == (200, 100)


def test_changed_url_is_served_and_embedded_again_by_next_run(api, create_library, tmp_path):
    library = create_library()
    image_path = tmp_path / "a.jpg"
    url = f"/v1/media/a/file?library={library.name}"
    for name, sample_name in (("a.jpg", "coffee"), ("b.jpg", "brick")):
        load_sample_photo(sample_name).save(tmp_path / name)
    with serve_directory(tmp_path) as host:
        manifest = tmp_path / "list.csv"
        manifest.write_text(f"url,id\nhttp://{host.authority}/a.jpg,a\nhttp://{host.authority}/b.jpg,b\n")
        library.index_manifest(manifest)
        load_sample_photo("chelsea").save(image_path)
        assert api.get(f"/v1/media/b/file?library={library.name}").status_code == 200
        assert api.get(url).content == image_path.read_bytes()
        assert [library.get_asset(asset_id).state for asset_id in "ab"] == ["pending", "done"]
        assert api.get(url).content == image_path.read_bytes()

        report = library.index_manifest(manifest)
        assert (report.updated, report.unchanged) == (1, 1)
        assert [hit.id for hit in library.search("a cat").hits] == ["a"]
        assert library.search("a cup of coffee").hits == []
        assert api.get(url).content == image_path.read_bytes()
        assert library.get_asset("a").state == "done"


def test_slow_file_hash_does_not_block_other_requests(api, server, asset_ids, sample_directory, monkeypatch):
    request_count = 12  # More than the threads of an executor.
    video_inode = (sample_directory / "film.mp4").stat().st_ino
    compute_content_hash = verified_files._compute_content_hash
    resume_event = threading.Event()

    def compute_hash_after_resume(fingerprint, descriptor):
        if os.fstat(descriptor).st_ino == video_inode:
            resume_event.wait(60)
        return compute_content_hash(fingerprint, descriptor)

    def request_video():
        with create_api_client(server) as client:
            return client.get(f"/v1/media/{asset_ids['film.mp4']}/file").status_code

    monkeypatch.setattr(verified_files, "_compute_content_hash", compute_hash_after_resume)
    photo_url = f"/v1/media/{asset_ids[get_sample_name('chelsea')]}"
    with ThreadPoolExecutor(request_count) as pool:
        video_requests = [pool.submit(request_video) for _ in range(request_count)]
        try:
            wait_until(lambda: f'lane="reading"}} {request_count}.0' in api.get("/metrics").text, 30)
            for path in ("/v1/status", "/v1/assets", f"{photo_url}/thumbnail", f"{photo_url}/file"):
                assert api.get(path).status_code == 200
            assert not any(request.done() for request in video_requests)
        finally:
            resume_event.set()
    assert [request.result() for request in video_requests] == [200] * request_count
