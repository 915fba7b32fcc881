"""Authentication and lifecycle of the local node."""

import fcntl
import os
import socket
import struct
import subprocess
import sys
import time
from pathlib import Path
from signal import SIGTERM

import psutil
import pytest
import urllib3

from scenefind.engine.client import connect_engine
from scenefind.engine.local.lifecycle import get_node_status, stop_node
from scenefind.engine.local.node_directory import NodeDirectory, NodeRun
from scenefind.engine.node_connection import LocalNodeConnection, NodeUnreachableError
from scenefind.errors import SetupError
from scenefind.plugin_config.settings import Settings
from tests.engine.contract import DOCUMENT_COUNT, EngineContract, create_vector_index
from tests.engine.stub_server import run_stub_server
from tests.services.server import find_free_port, wait_until

PRINT_NODE_URL_SCRIPT = (
    "import sys; from scenefind import Settings; from scenefind.engine.client import connect_engine; "
    "print(connect_engine(Settings(home=sys.argv[1], url=None)).url)"
)


def get_node_info(client, metrics):
    response = client.send_request("GET", f"/_nodes/_local/{metrics}", params={"flat_settings": True})
    (node_info,) = response["nodes"].values()
    return node_info


@pytest.mark.integration
class TestLocalNode(EngineContract):
    @pytest.fixture(scope="class")
    @staticmethod
    def local_settings(tmp_path_factory):
        """The settings of a node that two processes started concurrently. Both processes have exited."""
        settings = Settings(home=tmp_path_factory.mktemp("node") / "my {home}, é", url=None)
        command = [sys.executable, "-c", PRINT_NODE_URL_SCRIPT, str(settings.home)]
        try:
            processes = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True, umask=0o077) for _ in range(2)]
            urls = [process.communicate()[0] for process in processes]
            assert urls == [f"{get_node_status(settings).url}\n"] * 2
            yield settings
        finally:
            stop_node(settings)

    @pytest.fixture
    def client(self, local_settings):
        return connect_engine(local_settings)

    def test_connect_reuses_running_node_and_ignores_proxy_variables(self, local_settings, monkeypatch):
        for name in ("HTTP_PROXY", "http_proxy", "ALL_PROXY"):
            monkeypatch.setenv(name, f"http://127.0.0.1:{find_free_port()}")
        durations = []
        for _ in range(5):
            start_time = time.perf_counter()
            client = connect_engine(local_settings)
            durations.append(time.perf_counter() - start_time)
        assert min(durations) < 0.05
        assert (client.is_local, client.version) == (True, (3, 5, 0))
        assert client.send_request("GET", "/")["cluster_name"] == "scenefind"

    def test_node_runs_on_java_25_with_compact_object_headers(self, client):
        node_info = get_node_info(client, "jvm,plugins")
        assert node_info["jvm"]["version"].split(".")[0] == "25"
        assert "-XX:+UseCompactObjectHeaders" in node_info["jvm"]["input_arguments"]
        java_versions = {plugin["name"]: plugin["java_version"] for plugin in node_info["plugins"]}
        assert java_versions["scenefind-authentication"] == "25"

    def test_node_applies_default_disk_watermark(self, client):
        node_settings = get_node_info(client, "settings")["settings"]
        assert node_settings["cluster.routing.allocation.disk.watermark.flood_stage"] == "500mb"

    def test_http_port_requires_password(self, client):
        def get_status(headers):
            return urllib3.request("GET", f"{client.url}/_search", headers=headers).status

        assert get_status({}) == 401
        assert get_status(urllib3.make_headers(basic_auth="scenefind:wrong")) == 401
        assert get_status(client.get_auth_headers()) == 200

    def test_transport_port_rejects_requests(self, client):
        host, port = get_node_info(client, "transport")["transport_address"].split(":")
        # The first request that another node sends: a header without fields or features, and no parent task.
        action = b"internal:transport/handshake"
        header = b"\0\0\0" + bytes([len(action)]) + action
        message = struct.pack(">qbii", 1, 0, 3_05_00_99 ^ 0x08000000, len(header)) + header + b"\0"
        with socket.create_connection((host, int(port)), timeout=10) as connection, connection.makefile("rb") as stream:
            connection.sendall(b"ES" + struct.pack(">i", len(message)) + message)
            _, response_length = struct.unpack(">2si", stream.read(6))
            assert b"requests from other nodes are rejected" in stream.read(response_length)
        assert host == "127.0.0.1"

    def test_node_has_private_files_and_no_privileges(self, local_settings, client):
        directory = NodeDirectory(local_settings.home)
        password_file = directory.work_directory / "config/password"
        for path in (
            directory.run_file,
            directory.log_file,
            directory.work_directory,
            password_file,
            local_settings.home,
        ):
            assert path.stat().st_mode & 0o077 == 0
        process = psutil.Process(get_node_status(local_settings).pid)
        assert 0 not in (*process.uids(), *process.gids())
        exposed_text = str([process.cmdline(), process.environ(), directory.log_file.read_text()])
        assert directory.read_run().password not in exposed_text
        if sys.platform == "linux":
            assert "CapPrm:\t0000000000000000" in Path(f"/proc/{process.pid}/status").read_text()

    def test_request_restarts_crashed_node_without_sending_password_to_reused_port(self, local_settings, client):
        index = create_vector_index(client)
        previous_url = client.url
        psutil.Process(get_node_status(local_settings).pid).kill()
        wait_until(lambda: not get_node_status(local_settings).is_running)
        with run_stub_server(port=int(previous_url.rpartition(":")[2])) as stub:
            stub.responses = [(200, {"count": 0})]
            assert client.send_request("GET", f"/{index}/_count", retry_timeout=0)["count"] == DOCUMENT_COUNT
        assert stub.requests and not any("authorization" in request.headers for request in stub.requests)
        assert client.url == get_node_status(local_settings).url != previous_url

    def test_stop_node_ends_process_and_is_idempotent(self, local_settings, client):
        pid = get_node_status(local_settings).pid
        assert stop_node(local_settings) and not psutil.pid_exists(pid)
        assert not stop_node(local_settings) and not get_node_status(local_settings).is_running


def test_local_connection_repeats_handshake_after_close(stub):
    connection = LocalNodeConnection(NodeRun("run", "3.5.0", "password", port=int(stub.url.rpartition(":")[2])))
    for _ in range(2):
        with pytest.raises(NodeUnreachableError, match="is not scenefind's node"):
            connection.send_request("GET", "/", None, timeout=5)
        connection.close()
    assert ["authorization" in request.headers for request in stub.requests] == [False, False]


def test_stop_node_terminates_process_with_state_files_of_version_0_2_0(tmp_path):
    node_path = tmp_path / "node"
    node_path.mkdir()
    command = [sys.executable, "-c", "import time; print(flush=True); time.sleep(60)", "-Dscenefind.run=scenefind-0a1b"]
    with (node_path / "alive.lock").open("w") as lock_file:
        fcntl.flock(lock_file, fcntl.LOCK_EX)
        process = subprocess.Popen(command, stdout=subprocess.PIPE, pass_fds=[lock_file.fileno()])
    with process:
        try:
            process.stdout.readline()
            (node_path / "node.pid").write_text(str(process.pid))
            (node_path / "run.json").write_text(
                '{"name": "scenefind-0a1b", "version": "3.5.0", "password": "password", "port": 40001}'
            )
            status = get_node_status(Settings(home=tmp_path))
            assert (status.is_running, status.pid, status.url) == (True, process.pid, "http://127.0.0.1:40001")
            assert stop_node(Settings(home=tmp_path))
            assert process.wait(timeout=5) == -SIGTERM
        finally:
            process.kill()
    assert NodeDirectory(tmp_path).change_lock_file == node_path / "change.lock"


def test_stop_node_ignores_stale_pid_file(tmp_path):
    directory = NodeDirectory(tmp_path)
    directory.path.mkdir()
    directory.liveness_lock_file.touch()
    directory.pid_file.write_text(str(os.getpid()))
    directory.write_run(NodeRun("previous", "3.5.0", "password", find_free_port()))
    assert not get_node_status(Settings(home=tmp_path)).is_running
    assert not stop_node(Settings(home=tmp_path))


def test_connect_rejects_data_of_newer_opensearch(tmp_path):
    (tmp_path / "node").mkdir()
    (tmp_path / "node/version").write_text("3.10.0")
    with pytest.raises(SetupError, match=r"written by OpenSearch 3\.10\.0"):
        connect_engine(Settings(home=tmp_path, url=None))


@pytest.mark.integration
def test_connect_reports_cause_of_failed_start(tmp_path, monkeypatch):
    monkeypatch.setenv("SCENEFIND_NODE_HEAP_MB", "1")
    with pytest.raises(SetupError, match=r"(?s)did not start: .*heap.*node\.log"):
        connect_engine(Settings(home=tmp_path, url=None))


def test_connect_rejects_home_that_is_not_a_directory(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(SetupError, match="SCENEFIND_HOME must be a directory"):
        connect_engine(Settings(home=tmp_path / "file", url=None))
