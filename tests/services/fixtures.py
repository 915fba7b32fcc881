"""Session fixtures. `SCENEFIND_TEST_ENGINE` selects the engine: `local` (default), `opensearch2` or `elasticsearch`."""

import os
from collections.abc import Iterator
from contextlib import ExitStack

import pytest

from scenefind.engine.client import Engine, connect_engine
from scenefind.plugin_config.settings import Settings
from scenefind.system.background import stop_background_threads
from tests.services.elasticsearch import run_elasticsearch
from tests.services.opensearch import run_local_node, run_opensearch
from tests.services.valkey import run_valkey

_EXTERNAL_ENGINE_RUNNERS = {"opensearch2": run_opensearch, "elasticsearch": run_elasticsearch}
_CONNECTION_VARIABLES = (
    "URL",
    "USERNAME",
    "PASSWORD",
    "ENGINE_API_KEY",
    "CA_FILE",
    "AWS_REGION",
    "BROKER",
    "BROKER_CA_FILE",
)


@pytest.fixture(scope="session")
def settings(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Settings]:
    """The settings of a running engine. They are also exported to `os.environ`, for subprocesses."""
    engine_name = os.environ.get("SCENEFIND_TEST_ENGINE") or "local"
    with pytest.MonkeyPatch.context() as monkeypatch, ExitStack() as stack:
        # The developer's variables and configuration file must not direct the tests to a production cluster.
        config_path = tmp_path_factory.mktemp("config") / "config.toml"
        config_path.touch()
        monkeypatch.setenv("SCENEFIND_CACHE", str(Settings.load().cache))
        monkeypatch.setenv("SCENEFIND_CONFIG", str(config_path))
        for name in _CONNECTION_VARIABLES:
            monkeypatch.delenv(f"SCENEFIND_{name}", raising=False)
        if engine_name == "local":
            variables = {"HOME": stack.enter_context(run_local_node()).home}
        elif engine_name in _EXTERNAL_ENGINE_RUNNERS:
            server = stack.enter_context(_EXTERNAL_ENGINE_RUNNERS[engine_name]())
            variables = {"HOME": tmp_path_factory.mktemp("home"), "URL": server.url}
            if server.username:
                variables |= {"USERNAME": server.username, "PASSWORD": server.password}
        else:
            message = f"SCENEFIND_TEST_ENGINE must be local, opensearch2 or elasticsearch, not {engine_name}."
            pytest.exit(message, pytest.ExitCode.USAGE_ERROR)
        for name, value in variables.items():
            monkeypatch.setenv(f"SCENEFIND_{name}", str(value))
        yield Settings.load()
        stop_background_threads()  # A thread that is still building fragment sets would restart the node.


@pytest.fixture(scope="session")
def engine(settings: Settings) -> Iterator[Engine]:
    client = connect_engine(settings)
    yield client
    client.close()


@pytest.fixture(scope="session")
def valkey() -> Iterator[str]:
    """The URL of a running Valkey server."""
    with run_valkey() as server:
        yield server.url
