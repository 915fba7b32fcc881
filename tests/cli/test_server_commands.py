"""Tests `up`, `serve` and `key`, and how `search` discovers a running server."""

import json
import os
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from scenefind import Library
from scenefind.plugin_config.server_settings import ServerSettings
from scenefind.server.credentials import Credentials, load_api_key
from scenefind.server.discovery import LocalServerClient, announce_server
from tests.sample_media import get_sample_name
from tests.server.api_client import ApiClient, get_file_names
from tests.server.file_host import serve_directory
from tests.services.server import wait_until

SCENEFIND_COMMAND = [sys.executable, "-m", "scenefind"]


def run_cli(*arguments, python_flags=(), **options):
    command = [sys.executable, *python_flags, "-m", "scenefind", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL, timeout=300, **options)


@contextmanager
def start_server_command(*arguments, **options):
    """Yield the process and its first line of JSON output. It must exit with 0 on SIGTERM."""
    command = [*SCENEFIND_COMMAND, *map(str, arguments), "--port", "0", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stdin=subprocess.DEVNULL, **options) as process:
        try:
            yield process, json.loads(process.stdout.readline())
            process.send_signal(signal.SIGTERM)
            assert process.wait(60) == 0
        finally:
            process.kill()


def parse_link_token(link):
    return link.strip().partition("#key=")[2]


def test_search_uses_running_server_without_heavy_imports(settings, samples, sample_directory):
    with start_server_command("serve") as (process, output):
        anonymous_client = ApiClient(output["url"])
        wait_until(lambda: anonymous_client.get("/readyz").status_code == 200, 120)
        assert anonymous_client.get("/readyz").json() == {"ready": True, "models": "ready", "engine": "ready"}

        arguments = ("search", "-l", "samples", "--json", "--all", "-k", 3)
        search = run_cli(*arguments, "a cat", "--folder", ".", python_flags=("-X", "importtime"), cwd=sample_directory)
        imported_modules = {line.rpartition("|")[2].strip() for line in search.stderr.splitlines()}
        assert "typer" in imported_modules
        assert not imported_modules & {"opensearchpy", "numpy", "spacy", "openvino", "fastapi"}
        api = ApiClient(output["url"], json.loads(run_cli("key", "--json").stdout)["key"])
        result = json.loads(search.stdout)
        assert result == api.search(q="a cat", library="samples", all="true", k=3)
        assert get_file_names(result) == get_file_names(samples.search("a cat", 3, all=True).to_json())

        image_path = sample_directory / get_sample_name("rocket")
        result = json.loads(run_cli(*arguments, "--image", image_path).stdout)
        assert result["query"] == result["hits"][0]["path"] == str(image_path)
        failed_search = run_cli("search", "a cat", "-l", "nowhere")
        assert failed_search.returncode == 2
        assert "no library named 'nowhere'" in failed_search.stderr

        assert LocalServerClient.find_server(settings.model_copy(update={"url": "http://another.test"})) is None
        if sys.platform == "linux":
            assert "libtorch" not in Path(f"/proc/{process.pid}/maps").read_text()
    assert LocalServerClient.find_server(settings) is None


def test_serve_exits_without_errors_or_threads_on_sigterm_during_warm_up(settings, samples):
    program = """
import atexit, threading
from scenefind.cli import main
try:
    main()
finally:
    atexit.register(lambda: print([thread.name for thread in threading.enumerate()]))  # The first hook to run.
"""
    command = [sys.executable, "-c", program, "serve", "-l", "samples", "--port", "0", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        assert ApiClient(json.loads(process.stdout.readline())["url"]).get("/healthz").status_code == 200
        process.send_signal(signal.SIGTERM)
        stdout, stderr = process.communicate(timeout=300)
    assert (stdout, stderr, process.returncode) == ("['MainThread']\n", "", 0)


def test_find_server_sends_no_token_to_unverified_listener(settings, tmp_path):
    with serve_directory(tmp_path) as host, announce_server(settings, "127.0.0.1", host.server_port, "token"):
        assert (settings.home / "servers" / f"{host.server_port}.json").stat().st_mode & 0o077 == 0
        assert LocalServerClient.find_server(settings) is None
    assert host.requested_paths == ["/"]


def test_up_indexes_samples_and_opens_browser_with_one_time_token(settings, engine, tmp_path):
    browser_script = tmp_path / "browser"
    browser_script.write_text(f'#!/bin/sh\necho "$1" > {tmp_path}/link\n')
    browser_script.chmod(0o755)
    environment = os.environ | {"BROWSER": str(browser_script)}
    try:
        with start_server_command("up", "-l", "first-try", env=environment) as (_, output):
            assert (output["added"], output["failed"], output["library"]) == (11, [], "first-try")
            browser = ApiClient(output["url"], parse_link_token((tmp_path / "link").read_text()))
            assert [browser.post("/v1/session").status_code for _ in range(2)] == [200, 401]
            temporary_token = parse_link_token(output["link"])
            assert get_file_names(ApiClient(output["url"], temporary_token).search(q="a cat"))[0] == "chelsea.png"
        restarted_credentials = Credentials(load_api_key(settings, ServerSettings.load()))
        assert not restarted_credentials.accepts_authorization(f"Bearer {temporary_token}".encode())
        assert json.loads(run_cli("up", "-l", "first-try", "--no-serve", "--json").stdout)["unchanged"] == 11
    finally:
        Library("first-try", settings, engine).delete()


def test_up_writes_no_token_to_redirected_output(samples, sample_directory, tmp_path):
    command = [*SCENEFIND_COMMAND, "up", sample_directory, "-l", "samples", "--no-browser", "--port", "0"]
    log_path = tmp_path / "log"
    with log_path.open("w") as file, subprocess.Popen(command, stdout=file, stderr=file) as process:
        try:
            wait_until(lambda: "Ctrl-C" in log_path.read_text() or process.poll() is not None)
        finally:
            process.terminate()
    assert "Search at http://" in log_path.read_text()
    assert "key=" not in log_path.read_text()


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [((), "contains files other than the sample photos"), (("no-such-directory",), "does not exist")],
)
def test_up_rejects_missing_path_and_library_with_user_files(samples, arguments, expected_message):
    process = run_cli("up", "--no-serve", *arguments)
    assert process.returncode == 2
    assert expected_message in process.stderr
