"""Tests authentication, the Host and Origin checks, and the routing between the API and the gateway."""

import stat
import time
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import quote

import pytest

from scenefind.errors import InputError
from scenefind.plugin_config.server_settings import ServerSettings
from scenefind.server import credentials
from scenefind.server.dispatcher import is_api_request
from scenefind.server.origins import find_origin_error
from scenefind.server.runner import bind_socket
from tests.server.api_client import ORIGIN, ApiClient


def test_every_route_except_health_checks_requires_key(server):
    paths = ApiClient(server.url).get("/openapi.json").json()["paths"]
    assert {"/v1/search", "/v1/rerank", "/v2/rerank", "/v1/embeddings", "/metrics"} <= set(paths)
    for token in (None, "wrong", "caf\xe9", server.state.credentials.media_token):
        for path in set(paths) - {"/healthz", "/readyz"}:
            for method in paths[path]:
                assert ApiClient(server.url, token).request(method, path).status_code == 401, path
    assert ApiClient(server.url).get("/healthz").json() == {"status": "ok"}


def test_load_api_key_generates_private_file_once(settings, tmp_path, monkeypatch):
    isolated_settings = settings.model_copy(update={"home": tmp_path / "home"})
    monkeypatch.delenv("SCENEFIND_API_KEY", raising=False)
    api_key = credentials.load_api_key(isolated_settings, ServerSettings.load())
    assert len(api_key) >= 40
    assert credentials.load_api_key(isolated_settings, ServerSettings.load()) == api_key
    assert stat.S_IMODE((tmp_path / "home/api-key").stat().st_mode) == 0o600
    monkeypatch.setenv("SCENEFIND_API_KEY", "configured")
    assert credentials.load_api_key(isolated_settings, ServerSettings.load()) == "configured"


def test_session_consumes_one_time_token_and_sets_media_only_cookie(server, asset_ids):
    browser = ApiClient(server.url, server.state.credentials.create_one_time_token())
    response = browser.post("/v1/session")
    assert server.state.credentials.api_key not in response.text + response.headers["set-cookie"]
    assert browser.post("/v1/session").status_code == 401
    thumbnail = browser.get(f"/v1/media/{asset_ids['film.mp4']}/thumbnail", headers={"authorization": None})
    assert (thumbnail.status_code, thumbnail.headers["cross-origin-resource-policy"]) == (200, "same-origin")
    cookie_header = {"cookie": response.headers["set-cookie"].partition(";")[0]}
    assert browser.get("/v1/search?q=a+cat", headers=cookie_header).status_code == 401
    assert ApiClient(server.url, response.json()["token"]).search(q="a cat")["hits"]


def test_temporary_token_expires_with_its_browser_credentials(server, asset_ids, monkeypatch):
    token = server.state.credentials.create_temporary_token()
    browser = ApiClient(server.url, token)
    assert browser.post("/v1/session").json() == {"token": token}

    def get_statuses():
        thumbnail = browser.get(f"/v1/media/{asset_ids['film.mp4']}/thumbnail", headers={"authorization": None})
        return browser.get("/v1/status").status_code, thumbnail.status_code

    assert get_statuses() == (200, 200)
    monkeypatch.setattr(credentials, "time", SimpleNamespace(time=lambda: time.time() + 3601))
    assert get_statuses() == (401, 401)


def test_bind_socket_uses_loopback_and_skips_busy_port():
    with bind_socket(ServerSettings.load()) as first_socket, bind_socket(ServerSettings.load()) as second_socket:
        host, port = first_socket.getsockname()
        assert host == "127.0.0.1"
        assert second_socket.getsockname() != (host, port)
        with pytest.raises(InputError, match="is in use"):
            bind_socket(ServerSettings.load(port=port))


@pytest.mark.parametrize("path", ["/healthz", "/v1/status", "/products/_search"])
def test_server_rejects_unknown_host_header(api, path):
    for host in ("other.test", "localhost.other.test:80", "192.0.2.1"):
        assert "Host header" in api.get(path, headers={"host": host}).json()["message"]
    for host in ("localhost:1", "[::1]:9280", "Find.test"):
        assert "Host header" not in api.get(path, headers={"host": host}).text


@pytest.mark.parametrize("path", ["/v1/status", "/products/_search"])
def test_cors_allows_only_configured_origins(api, path):
    preflight_headers = {
        "access-control-request-method": "POST",
        "access-control-request-headers": "x-elastic-client-meta",
    }
    for origin, expected_header in ((ORIGIN, ORIGIN), ("https://other.test", None)):
        for response in (
            api.options(path, headers=preflight_headers | {"origin": origin}),
            api.get(path, headers={"origin": origin}),
        ):
            assert response.headers.get("access-control-allow-origin") == expected_header


def test_cors_origins_setting_is_empty_by_default_and_rejects_wildcards():
    assert ServerSettings.load().cors_origins == []
    for origin in ("*", "null", "https://*.test"):
        with pytest.raises(InputError, match="not an origin"):
            ServerSettings.load(cors_origins=origin)


@pytest.mark.parametrize(
    ("headers", "is_allowed"),
    [
        ({"origin": "https://other.test"}, False),
        ({"origin": "null"}, False),
        ({"origin": "null", "sec-fetch-site": "same-origin"}, False),
        ({"origin": ""}, False),
        ({"origin": "http://localhost:3000", "host": "localhost:9280"}, False),
        ({"origin": "http://find.test", "host": "find.test", "sec-fetch-site": "cross-site"}, False),
        ({"sec-fetch-site": "cross-site"}, False),
        ({"sec-fetch-site": "same-site"}, False),
        ({"sec-fetch-site": "none"}, True),
        ({"origin": ORIGIN, "sec-fetch-site": "cross-site"}, True),
        ({"origin": "http://localhost:9280", "host": "localhost:9280"}, True),
        ({"origin": "https://find.test", "host": "find.test"}, True),
        ({"origin": "https://find.test", "host": "find.test:443"}, True),
        ({"origin": "https://proxy.test", "x-forwarded-host": "proxy.test"}, True),
        ({"origin": "https://proxy.test", "sec-fetch-site": "same-origin"}, True),
    ],
)
def test_server_rejects_foreign_origin_on_every_route(api, headers, is_allowed):
    for method, path in (("GET", "/healthz"), ("GET", "/v1/status"), ("POST", "/v1/session"), ("POST", "/x/_count")):
        assert (api.request(method, path, headers=headers).status_code != 403) == is_allowed, path


def test_request_without_origin_is_rejected_only_with_foreign_fetch_site():
    assert "Sec-Fetch-Site" in find_origin_error("GET", b"/_flush", {b"sec-fetch-site": b"cross-site"}, [])
    assert find_origin_error("GET", b"/_flush", {}, []) is None


def test_page_opens_from_cross_site_link(api):
    headers = {"accept": "text/html", "sec-fetch-site": "cross-site"}
    assert api.get("/?library=samples", headers=headers).status_code == 200


def test_routes_do_not_read_path_from_request(api, sample_directory, monkeypatch):
    video_path = sample_directory / "film.mp4"
    page_directory = Path(credentials.__file__).with_name("page")
    monkeypatch.chdir(sample_directory)
    # Each name must be an existing file, or a route that does read it would also return 404.
    for template, base_directory, name in (
        ("/v1/media/{}/file", sample_directory, str(video_path)),
        ("/v1/media/{}/file", sample_directory, video_path.name),
        ("/_scenefind/page/{}", page_directory, "../credentials.py"),
        ("/_scenefind/page/{}", page_directory, str(video_path)),
        ("/_scenefind/page/{}", sample_directory, video_path.name),
    ):
        assert (base_directory / name).is_file()
        assert api.get(template.format(quote(name, safe=""))).status_code == 404, name
    assert api.get("/_scenefind/page/index.html").content == (page_directory / "index.html").read_bytes()


def test_api_routes_do_not_shadow_index_names():
    json_headers = {b"content-type": b"application/json"}
    for method, path in [("GET", "/"), ("GET", "/metrics"), ("PUT", "/metrics"), ("POST", "/metrics/_search")]:
        assert not is_api_request(method, path, json_headers)
    for path in ("/v2", "/v1/_search", "/docs", "/health", "/static/_doc/1", "/assets/_search"):
        assert not is_api_request("GET", path, {})
    assert is_api_request("GET", "/", {b"accept": b"text/html,*/*"})
    assert is_api_request("GET", "/metrics", {b"accept": b"*/*"})
