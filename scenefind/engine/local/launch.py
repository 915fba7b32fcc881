"""Configuration and launch of the node's process."""

import fcntl
import json
import os
import secrets
import shutil
import subprocess
import sys
from pathlib import Path

from scenefind.engine.local import account, distribution, supervisor
from scenefind.engine.local.node_directory import (
    PROCESS_MARKER_PREFIX,
    NodeDirectory,
    NodeRun,
    open_private_file,
    write_private_file,
)
from scenefind.errors import SetupError
from scenefind.plugin_config.node_settings import NodeSettings
from scenefind.plugin_config.settings import Settings

CONSOLE_LOG_CONFIG = """\
status = error
appender.console.type = Console
appender.console.name = console
appender.console.layout.type = PatternLayout
appender.console.layout.pattern = [%d{ISO8601}][%-5p][%c{1}] [%node_name] %m%n
rootLogger.level = info
rootLogger.appenderRef.console.ref = console
"""


def launch_node(settings: Settings, directory: NodeDirectory) -> None:
    """Start the node without waiting for it. The caller must hold the change lock, and no node may be running."""
    node_settings = NodeSettings.load()
    _check_data_version(directory)
    program_directories = {
        "java": distribution.ensure_java(settings),
        "engine": distribution.ensure_secured_opensearch(settings),
    }
    run = NodeRun(
        name=f"scenefind-{secrets.token_hex(8)}",
        version=distribution.OPENSEARCH_VERSION,
        password=secrets.token_urlsafe(32),
    )
    _prepare_work_directory(directory.work_directory, run, node_settings)
    write_private_file(directory.version_file, run.version)
    directory.write_run(run)
    command = _build_java_command(run, node_settings)
    spawn_supervisor(directory, program_directories, command, idle_timeout=node_settings.node_idle_minutes * 60)


def spawn_supervisor(
    directory: NodeDirectory, program_directories: account.NodePaths, command: list[str], idle_timeout: float
) -> None:
    """Run `command` under a detached supervisor process. `supervisor.SupervisorConfig` describes the arguments."""
    directory.pid_file.unlink(missing_ok=True)
    if directory.log_file.exists():
        directory.log_file.replace(directory.previous_log_file)

    with (
        os.fdopen(open_private_file(directory.liveness_lock_file), "w") as lock_file,
        os.fdopen(open_private_file(directory.log_file), "w") as log_file,
    ):
        fcntl.flock(lock_file, fcntl.LOCK_EX)
        config = supervisor.SupervisorConfig(
            directories={
                name: str(path) for name, path in (program_directories | {"work": directory.work_directory}).items()
            },
            command=command,
            lock_fd=lock_file.fileno(),
            pid_file=str(directory.pid_file),
            idle_timeout=idle_timeout,
        )
        import_paths = [str(Path(__file__).parents[3]), os.environ.get("PYTHONPATH")]
        subprocess.run(
            [sys.executable, "-P", "-m", supervisor.__name__],
            input=json.dumps(config).encode(),
            stdout=log_file,
            stderr=log_file,
            cwd="/",
            env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, import_paths))},
            pass_fds=[lock_file.fileno()],
            start_new_session=True,
        )


def _check_data_version(directory: NodeDirectory) -> None:
    """Raise `SetupError` if a newer OpenSearch has opened the data."""
    data_version = directory.version_file.read_text().strip() if directory.version_file.exists() else ""
    if _split_version(data_version) > _split_version(distribution.OPENSEARCH_VERSION):
        raise SetupError(
            f"The data in {directory.path} was written by OpenSearch {data_version}, but this scenefind runs the older "
            f"{distribution.OPENSEARCH_VERSION}. Upgrade scenefind, or set SCENEFIND_HOME to another directory."
        )


def _split_version(version: str) -> list[int]:
    return [int(component) for component in version.split(".") if component.isdigit()]


def _prepare_work_directory(work_directory: Path, run: NodeRun, node_settings: NodeSettings) -> None:
    """Recreate the node's `config`, `logs` and `tmp` directories. `data` is preserved."""
    is_root = os.geteuid() == 0
    account.restore_work_directory(work_directory)
    work_directory.mkdir(mode=0o700, exist_ok=True)
    if is_root:
        os.chown(work_directory, 0, 0)  # Prevents the node's account from inserting a symlink while root writes here.
    for name in ("config", "logs", "tmp"):
        shutil.rmtree(work_directory / name, ignore_errors=True)
        (work_directory / name).mkdir(mode=0o700)
    opensearch_config = json.dumps(_build_opensearch_config(node_settings.node_min_free_mb), indent=2)
    write_private_file(work_directory / "config/opensearch.yml", opensearch_config)
    write_private_file(work_directory / "config/log4j2.properties", CONSOLE_LOG_CONFIG)
    write_private_file(work_directory / "config/password", run.password)
    if is_root:
        account.transfer_ownership(work_directory)


def _build_opensearch_config(min_free_mb: int) -> dict[str, object]:
    return {
        "cluster.name": "scenefind",
        "node.name": "scenefind",
        "discovery.type": "single-node",
        "network.host": "127.0.0.1",
        # The kernel assigns the ports, so no other process can bind one between its selection and its use.
        "http.port": 0,
        "transport.port": 0,
        "node.portsfile": True,
        "path.data": ["${SCENEFIND_WORK}/data"],
        "path.logs": "${SCENEFIND_WORK}/logs",
        # The default watermarks are percentages, which block writes on a large disk that still has 50 GB free.
        "cluster.routing.allocation.disk.watermark.low": f"{min_free_mb + 200}mb",
        "cluster.routing.allocation.disk.watermark.high": f"{min_free_mb + 100}mb",
        "cluster.routing.allocation.disk.watermark.flood_stage": f"{min_free_mb}mb",
        "cluster.info.update.interval": "10s",
    }


def _build_java_command(run: NodeRun, node_settings: NodeSettings) -> list[str]:
    return [
        "{java}/lib/jvm/bin/java",
        PROCESS_MARKER_PREFIX + run.name,
        f"-Xms{min(node_settings.node_heap_mb, 512)}m",
        f"-Xmx{node_settings.node_heap_mb}m",
        *distribution.JVM_OPTIONS,
        *distribution.JAVA_25_OPTIONS,
        "-XX:ErrorFile={work}/logs/crash.log",
        "-Duser.home={work}/tmp",
        "-Djava.io.tmpdir={work}/tmp",
        "-Dopensearch.path.home={engine}",
        "-Dopensearch.path.conf={work}/config",
        "-cp",
        "{engine}/lib/*",
        "org.opensearch.bootstrap.OpenSearch",
    ]
