"""Indexing manifests of URLs, from a local HTTP server and a local S3 server."""

import os
import tempfile
from collections import Counter
from functools import partial
from http.server import SimpleHTTPRequestHandler

import boto3
import pytest
from moto.server import ThreadedMotoServer

from scenefind.indexer import worker
from scenefind.indexer.download_cache import DownloadCache
from scenefind.media.remote import LockedTemporaryFile
from tests.indexer.helpers import get_assets_by_name, get_nonzero_counts, get_top_file_name, list_indexed_names
from tests.indexer.proxy import run_http_server
from tests.sample_media import load_sample_photo, write_video
from tests.services.server import find_free_port


@pytest.fixture
def download_directory(tmp_path, monkeypatch):
    (tmp_path / "downloads").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "downloads"))
    return tmp_path / "downloads"


@pytest.fixture
def media_server(directory):
    """The URL that serves `directory`, and the number of requests for each path."""
    request_counts = Counter()

    class Handler(SimpleHTTPRequestHandler):
        def do_GET(self):
            request_counts[self.path] += 1
            if self.path == "/redirect.jpg":
                self.send_response(302)
                self.send_header("Location", f"http://localhost:{self.server.server_port}/a.jpg?redirected")
                self.end_headers()
            elif self.path.endswith("?busy") and request_counts[self.path] == 1:
                self.send_error(503)
            else:
                super().do_GET()

        def log_message(self, *arguments):
            pass

    with run_http_server(partial(Handler, directory=directory)) as url:
        yield url, request_counts


def write_manifest(directory, *urls):
    (directory / "urls.csv").write_text("\n".join(["url", *urls]))
    return directory / "urls.csv"


def test_index_downloads_urls_once_and_redacts_failures(
    create_preloaded_library, directory, media_server, download_directory
):
    library = create_preloaded_library()
    url, request_counts = media_server
    refused_url = f"http://user:hunter2@127.0.0.1:{find_free_port()}/x.jpg?sig=hunter2"
    paths = ("a.jpg", "trip/b.jpg?busy", "missing.jpg?id=7&X-Amz-Signature=hunter2", "redirect.jpg")
    manifest = write_manifest(directory, *(f"{url}/{path}" for path in paths), refused_url)
    report = library.index_manifest(manifest)
    assert (get_nonzero_counts(report), get_top_file_name(library, "a cat")) == ({"added": 2, "failed": 3}, "a.jpg")
    reasons = {failure.path.rpartition("/")[2]: failure.reason for failure in report.failed}
    assert reasons["missing.jpg?id=7&X-Amz-Signature=***"].startswith(
        "it cannot be downloaded: the server answered 404"
    )
    assert reasons["x.jpg?sig=***"] == "it cannot be downloaded: Connection refused"
    assert "--allow-host" in reasons["redirect.jpg"]
    assert "hunter2" not in f"{report}{library.status()}"

    (directory / "missing.jpg").write_bytes((directory / "a.jpg").read_bytes())
    assert get_nonzero_counts(library.index_manifest(manifest)) == {"added": 1, "unchanged": 2, "failed": 2}
    assert (request_counts["/a.jpg"], request_counts["/a.jpg?redirected"], list(download_directory.iterdir())) == (
        1,
        0,
        [],
    )


def test_index_requests_only_allowed_hosts(create_preloaded_library, directory, media_server):
    url, request_counts = media_server
    report = create_preloaded_library().index_manifest(
        write_manifest(directory, f"{url}/a.jpg"), allow_hosts=["photos.example"]
    )
    assert (get_nonzero_counts(report), request_counts) == ({"failed": 1}, {})
    report = create_preloaded_library().index_manifest(
        write_manifest(directory, f"{url}/a.jpg"), allow_hosts=[f"{url}/"]
    )
    assert get_nonzero_counts(report) == {"added": 1}


def test_index_downloads_split_video_once(library, directory, media_server, download_directory, monkeypatch):
    monkeypatch.setattr(worker, "SEGMENTS_PER_JOB", 1)
    write_video(
        directory / "film.mp4",
        [(load_sample_photo("brick"), 30), (load_sample_photo("coffee"), 6)],
        rate=1,
        size=(96, 64),
    )
    url, request_counts = media_server
    assert get_nonzero_counts(library.index_manifest(write_manifest(directory, f"{url}/film.mp4"))) == {"added": 1}
    assert (request_counts, list(download_directory.iterdir())) == ({"/film.mp4": 1}, [])
    assert library.search("a cup of coffee", 1).hits[0].start == pytest.approx(30, abs=1)


def test_download_cache_deletes_abandoned_downloads(download_directory):
    active_download = LockedTemporaryFile()
    abandoned_path = download_directory / "scenefind-download-abandoned"
    abandoned_path.touch()
    for path in (active_download.path, abandoned_path):
        os.utime(path, (1, 1))
    DownloadCache()
    assert list(download_directory.iterdir()) == [active_download.path]


def test_index_downloads_s3_objects(create_preloaded_library, directory, monkeypatch):
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    try:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            monkeypatch.delenv(name)
        variables = {"ENDPOINT_URL": f"http://127.0.0.1:{server.get_host_and_port()[1]}", "DEFAULT_REGION": "us-east-1"}
        variables |= {"ACCESS_KEY_ID": "fake", "SECRET_ACCESS_KEY": "fake", "EC2_METADATA_DISABLED": "true"}
        for name, value in (variables | {"CONFIG_FILE": os.devnull, "SHARED_CREDENTIALS_FILE": os.devnull}).items():
            monkeypatch.setenv(f"AWS_{name}", value)
        client = boto3.Session().client("s3")
        library = create_preloaded_library()
        client.create_bucket(Bucket="photos")
        client.upload_file(str(directory / "a.jpg"), "photos", "my pets/a.jpg")
        urls = ("s3://photos/my pets/a.jpg", "s3://photos/missing.jpg", "s3://key:secret@photos/credentials.jpg")
        assert get_nonzero_counts(library.index_manifest(write_manifest(directory, *urls))) == {"added": 1, "failed": 2}
    finally:
        server.stop()
    assert list_indexed_names(library) == ["a.jpg"]
    assert "NoSuchKey" in get_assets_by_name(library)["missing.jpg"].reason
    assert "only a bucket and a key" in get_assets_by_name(library)["credentials.jpg"].reason
