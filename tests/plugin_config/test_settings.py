"""Precedence and validation of settings."""

import os
import subprocess
import sys

import pytest

from scenefind import Settings
from scenefind.errors import InputError
from scenefind.plugin_config.server_settings import ServerSettings


@pytest.fixture
def config_path(tmp_path, monkeypatch):
    monkeypatch.setenv("SCENEFIND_CONFIG", str(tmp_path / "config.toml"))
    return tmp_path / "config.toml"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_load_prefers_keywords_to_variables_to_file(config_path, monkeypatch, encoding):
    config_path.write_text('library = "a"\nthreads = 1\ndecode_timeout = 1\nserver_names = ["b"]\n', encoding)
    monkeypatch.setenv("SCENEFIND_THREADS", "2")
    monkeypatch.setenv("SCENEFIND_DECODE_TIMEOUT", "2")
    settings = Settings.load(decode_timeout=3)
    assert (settings.library, settings.threads, settings.decode_timeout) == ("a", 2, 3)
    assert ServerSettings.load().server_names == ["b"]


@pytest.mark.parametrize(
    ("data", "expected_message"),
    [("threads = 1".encode("utf-16"), "not UTF-8"), (b"url = host", "not valid TOML"), (b"threads = 0", "threads")],
)
def test_load_reports_invalid_config_file(config_path, data, expected_message):
    config_path.write_bytes(data)
    with pytest.raises(InputError, match=expected_message):
        Settings.load()


@pytest.mark.parametrize(
    ("name", "suggestion"),
    [
        ("SCENEFIND_LIBARY", "SCENEFIND_LIBRARY"),
        ("scenefind_libary", "SCENEFIND_LIBRARY"),
        ("SCENEFIND_NODE_HEAP", "SCENEFIND_NODE_HEAP_MB"),
        ("SCENEFIND_CONFIG_FILE", "SCENEFIND_CONFIG"),
        ("SCENEFIND_SERVER_PORT", r"SCENEFIND_\w+"),
    ],
)
def test_load_rejects_unknown_variable(monkeypatch, name, suggestion):
    monkeypatch.setenv(name, "secret-value")
    with pytest.raises(InputError, match=rf"variable {name}\. Did you mean {suggestion}\?") as exc_info:
        Settings.load()
    assert "secret-value" not in str(exc_info.value)


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ('libary = "x"', r"key libary in .*config.toml\. Did you mean library\?"),
        ('LIBRARY = "x"', r"key LIBRARY in .* Did you mean library\?"),
        ('SCENEFIND_URL = "x"', r"key SCENEFIND_URL in .* Did you mean url\?"),
        ('scenefind_url = "x"', r"key scenefind_url in .* Did you mean url\?"),
        ("[server]\nport = 1", r"table \[server] in .* top-level keys\. Did you mean port\?"),
        ("[gateway]\ntimeout = 1", r"table \[gateway] in .* Did you mean gateway_timeout\?"),
        ("thread = 1\nzzzz = 1", r"key thread in .* Did you mean threads\? Unknown key zzzz in .* valid names"),
    ],
)
def test_load_rejects_unknown_toml_key(config_path, text, expected_message):
    config_path.write_text(text)
    with pytest.raises(InputError, match=expected_message):
        Settings.load()


@pytest.mark.parametrize(
    ("keywords", "expected_message"),
    [
        ({"libary": "x"}, r"keyword libary for Settings\. Did you mean library\?"),
        ({"libary": None}, r"keyword libary for Settings\. Did you mean library\?"),
        ({"node_heap_mb": 1}, r"keyword node_heap_mb for Settings\. Set SCENEFIND_NODE_HEAP_MB"),
    ],
)
def test_load_rejects_unknown_keyword(keywords, expected_message):
    with pytest.raises(InputError, match=expected_message):
        Settings.load(**keywords)


def test_constructor_rejects_unknown_keyword():
    with pytest.raises(ValueError, match="libary"):
        Settings(libary="x")


def test_load_ignores_kubernetes_service_links(config_path, monkeypatch):
    config_path.write_text("port = 9300")
    for prefix, port in (("SCENEFIND", 9280), ("SCENEFIND_VALKEY", 6379)):
        variables = {
            "SERVICE_HOST": "127.0.0.1",
            "SERVICE_PORT": port,
            "SERVICE_PORT_HTTP": port,
            "PORT": f"tcp://127.0.0.1:{port}",
            f"PORT_{port}_TCP": f"tcp://127.0.0.1:{port}",
            f"PORT_{port}_TCP_PROTO": "tcp",
            f"PORT_{port}_TCP_PORT": port,
            f"PORT_{port}_TCP_ADDR": "127.0.0.1",
        }
        for suffix, value in variables.items():
            monkeypatch.setenv(f"{prefix}_{suffix}", str(value))
    assert ServerSettings.load().port == 9300
    monkeypatch.setenv("SCENEFIND_PORT", "9400")
    assert ServerSettings.load().port == 9400


@pytest.mark.integration
@pytest.mark.parametrize(("name", "expected_status"), [("SCENEFIND_GATEWAY_TIMEOUT", 0), ("SCENEFIND_LIBARY", 2)])
def test_command_checks_names_against_sections_it_does_not_import(config_path, tmp_path, name, expected_status):
    config_path.write_text('set_pooling = "max"')
    variables = {"SCENEFIND_HOME": str(tmp_path), "SCENEFIND_TEST_ENGINE": "local", "SCENEFIND_BIN": "x", name: "5"}
    command = [sys.executable, "-m", "scenefind", "down"]
    result = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, check=False)
    assert result.returncode == expected_status, result.stderr
    assert (name in result.stderr) == bool(expected_status)
