"""Discovery, startup and shutdown of the local node. Any number of processes can call these functions concurrently."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import psutil
from filelock import FileLock

from scenefind.engine.local import handshake
from scenefind.engine.local.node_directory import PROCESS_MARKER_PREFIX, NodeDirectory, NodeRun
from scenefind.errors import ServiceError
from scenefind.plugin_config.settings import Settings
from scenefind.system.console import announce_step

_STARTUP_TIMEOUT = 300
_SHARD_RECOVERY_TIMEOUT = 30
_SIGTERM_TIMEOUT = 30
_SIGKILL_TIMEOUT = 10


@dataclass(frozen=True)
class NodeStatus:
    """The state of the local node."""

    is_running: bool
    data_directory: Path
    log_file: Path
    url: str | None = None
    """None unless the node is running and ready."""
    pid: int | None = None
    version: str | None = None


def ensure_node(settings: Settings) -> NodeRun:
    """Return the ready run of the node in `settings.home`, after installing and starting the node if necessary."""
    directory = NodeDirectory(settings.home)
    with _convert_os_errors(directory):
        if run := read_responsive_run(directory):
            return run
        directory.path.mkdir(parents=True, exist_ok=True)
        directory.path.chmod(0o711 if os.geteuid() == 0 else 0o700)
        with FileLock(directory.change_lock_file, mode=0o600):
            # A running node that does not respond is shutting down, or was launched by an interrupted command.
            if run := read_responsive_run(directory) or _wait_until_ready(directory):
                return run
            from scenefind.engine.local.launch import launch_node

            launch_node(settings, directory)
            with announce_step("Starting the local OpenSearch node"):
                if run := _wait_until_ready(directory):
                    return run
        raise ServiceError(
            f"The local node did not start: {directory.read_failure_cause()}\nIts log is {directory.log_file}."
        )


def stop_node(settings: Settings) -> bool:
    """Stop the local node and wait until it has exited. Return False if it was not running."""
    directory = NodeDirectory(settings.home)
    with _convert_os_errors(directory):
        if not directory.is_running():
            return False
        with FileLock(directory.change_lock_file, mode=0o600):
            _terminate_node(directory)
    return True


def get_node_status(settings: Settings) -> NodeStatus:
    """Return the state of the local node, without starting it or resetting its idle timer."""
    directory = NodeDirectory(settings.home)
    status = NodeStatus(is_running=False, data_directory=directory.work_directory / "data", log_file=directory.log_file)
    with _convert_os_errors(directory):
        run = directory.read_run() if directory.is_running() else None
        if not run:
            return status
        process = _find_node_process(directory)
    url = run.url if run.port else None
    return replace(status, is_running=True, url=url, pid=process.pid if process else None, version=run.version)


def read_responsive_run(directory: NodeDirectory, timeout: float = handshake.RESPONSE_TIMEOUT) -> NodeRun | None:
    """Return the recorded run if it is ready and completes the handshake within `timeout` seconds."""
    run = directory.read_run()
    if run and run.port and directory.is_running() and handshake.is_node_responding(run.port, run.password, timeout):
        return run
    return None


def _wait_until_ready(directory: NodeDirectory) -> NodeRun | None:
    """Wait until the running node is ready, and record its port. Return None if it exits or is not running."""
    startup_deadline = time.monotonic() + _STARTUP_TIMEOUT
    recovery_deadline = None
    while directory.is_running():
        run = directory.read_run()
        if not run:
            raise ServiceError(
                f"The local node is running, but {directory.run_file} is missing or invalid. "
                "Run `scenefind down` and try again."
            )
        port = directory.read_bound_port()
        if port and handshake.is_node_responding(port, run.password):
            # The wait for shards is limited, so that one corrupt index does not block access to the others.
            if recovery_deadline is None:
                recovery_deadline = time.monotonic() + _SHARD_RECOVERY_TIMEOUT
            if handshake.are_shards_ready(port, run.password) or time.monotonic() > recovery_deadline:
                run = replace(run, port=port)
                directory.write_run(run)
                return run
        if time.monotonic() > startup_deadline:
            raise ServiceError(
                f"The local node has not responded for {_STARTUP_TIMEOUT} seconds. "
                f"Its log is {directory.log_file}; `scenefind down` stops it."
            )
        time.sleep(0.05)
    return None


def _terminate_node(directory: NodeDirectory) -> None:
    """Send SIGTERM, then SIGKILL after `_SIGTERM_TIMEOUT` seconds, and wait until the liveness lock is released."""
    kill_time = time.monotonic() + _SIGTERM_TIMEOUT
    has_sent_sigterm = False
    while directory.is_running():
        now = time.monotonic()
        if now > kill_time + _SIGKILL_TIMEOUT:
            raise ServiceError(
                f"The node of {directory.path} could not be stopped. Check whether it runs in another container."
            )
        is_signal_due = not has_sent_sigterm or now > kill_time
        if is_signal_due and (process := _find_node_process(directory)):
            with suppress(psutil.NoSuchProcess):
                if has_sent_sigterm:
                    process.kill()
                else:
                    process.terminate()
            has_sent_sigterm = True
        time.sleep(0.02)


def _find_node_process(directory: NodeDirectory) -> psutil.Process | None:
    """Return the node's process. The recorded pid can have been reused, so its command line must contain the marker."""
    run = directory.read_run()
    marker = PROCESS_MARKER_PREFIX + (run.name if run else "")
    with suppress(psutil.Error, OSError, ValueError):
        process = psutil.Process(int(directory.pid_file.read_text()))
        if any(argument.startswith(marker) for argument in process.cmdline()):
            return process
    return None


@contextmanager
def _convert_os_errors(directory: NodeDirectory) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ServiceError(
            f"Cannot use {directory.path} for the local node: {error}. "
            "SCENEFIND_HOME must be a directory that the current user owns, on a disk with free space."
        ) from error
