"""Process management for the test servers that run on Java, and helpers for all test servers."""

import json
import os
import socket
import ssl
import tempfile
import time
import urllib.request
from base64 import b64encode
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

from scenefind.engine.local import account, distribution, launch
from scenefind.engine.local.node_directory import NodeDirectory
from scenefind.plugin_config.settings import Settings

# Using only the C1 compiler halves the CPU time of startup. These servers are not suitable for benchmarks.
FAST_STARTUP_JVM_OPTIONS = ("-Xms512m", "-Xmx512m", "-XX:TieredStopAtLevel=1")
_ORPHAN_TIMEOUT = 4 * 3600
"""Seconds after which the supervisor stops a server that a killed test run did not stop."""


def find_free_port() -> int:
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def wait_until(condition: Callable[[], Any], timeout: float = 180) -> None:
    """Poll `condition` until it returns a true value. Raise `TimeoutError` after `timeout` seconds."""
    deadline = time.monotonic() + timeout
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"The condition {condition} was not met within {timeout} seconds.")
        time.sleep(0.05)


class EngineServer:
    """An OpenSearch or Elasticsearch node. Its data and ports are preserved across `stop` and `start`."""

    def __init__(self, home: Path, engine_directory: Path, command: list[str], java_version: int) -> None:
        self.port = find_free_port()
        self.transport_port = find_free_port()
        self.username: str | None = None
        self.password: str | None = None
        self.ca_file: Path | None = None
        self.directory = NodeDirectory(home)
        self.config_directory = self.directory.work_directory / "config"
        self._program_directories = {
            "java": distribution.ensure_java(Settings.load(), java_version),
            "engine": engine_directory,
        }
        self._command = command
        for name in ("config", "tmp", "logs"):
            (self.directory.work_directory / name).mkdir(parents=True)
        (self.config_directory / "log4j2.properties").write_text(launch.CONSOLE_LOG_CONFIG)

    @property
    def url(self) -> str:
        return f"{'https' if self.ca_file else 'http'}://127.0.0.1:{self.port}"

    def build_settings(self, **overrides: Any) -> Settings:
        """Return settings for this server's superuser. They override the connection settings in the environment."""
        values = {
            "url": self.url,
            "ca_file": self.ca_file,
            "home": self.directory.path,
            "username": self.username,
            "password": self.password,
            "engine_api_key": None,
            "aws_region": None,
        }
        return Settings(**values | overrides)

    def write_config(self, file_name: str, values: dict[str, Any]) -> None:
        """Write the node's configuration file, with `values` added to its ports and paths."""
        default_values = {
            "network.host": "127.0.0.1",
            "http.port": self.port,
            "transport.port": self.transport_port,
            "path.data": "${SCENEFIND_WORK}/data",
            "path.logs": "${SCENEFIND_WORK}/logs",
            "cluster.routing.allocation.disk.threshold_enabled": False,
        }
        (self.config_directory / file_name).write_text(json.dumps(default_values | values, indent=2))

    def start(self, *, wait: bool = True) -> None:
        if os.geteuid() == 0:
            account.transfer_ownership(self.directory.work_directory)
        launch.spawn_supervisor(self.directory, self._program_directories, self._command, _ORPHAN_TIMEOUT)
        if wait:
            self.wait_until_ready()

    def wait_until_ready(self, node_count: int = 1) -> None:
        """Wait until the cluster has at least `node_count` nodes, and every primary shard has started."""
        ssl_context = ssl.create_default_context(cafile=self.ca_file) if self.ca_file else None
        opener = urllib.request.build_opener(
            urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=ssl_context)
        )
        if self.username:
            credentials = b64encode(f"{self.username}:{self.password}".encode()).decode()
            opener.addheaders = [("Authorization", f"Basic {credentials}")]
        url = f"{self.url}/_cluster/health?wait_for_status=yellow&wait_for_nodes=ge({node_count})&timeout=1s"

        def is_ready() -> bool:
            if not self.directory.is_running():
                raise RuntimeError(f"The server exited:\n{self.directory.log_file.read_text()[-3000:]}")
            with suppress(OSError), opener.open(url, timeout=10):
                return True
            return False

        wait_until(is_ready)

    def stop(self) -> None:
        """Kill the node with SIGKILL, which simulates a crash."""

        def kill_and_check_exit() -> bool:
            # Repeated, because the supervisor may not have written the pid file yet.
            self._kill_process_tree()
            return not self.directory.is_running()

        wait_until(kill_and_check_exit)

    def _kill_process_tree(self) -> None:
        if self.directory.is_running():
            with suppress(psutil.Error, OSError, ValueError):
                root_process = psutil.Process(int(self.directory.pid_file.read_text()))
                for process in [*root_process.children(recursive=True), root_process]:
                    with suppress(psutil.NoSuchProcess):
                        process.kill()


@contextmanager
def create_temporary_server(
    engine_directory: Path, command: list[str], java_version: int = distribution.JAVA_VERSION
) -> Iterator[EngineServer]:
    """Yield a server for the caller to configure and start. It is stopped and deleted on exit."""
    with tempfile.TemporaryDirectory(prefix="scenefind-test-") as home:
        server = EngineServer(Path(home), engine_directory, command, java_version)
        try:
            yield server
        finally:
            server.stop()
