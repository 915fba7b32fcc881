"""A detached process that runs the node, and stops it after the idle timeout or when its directory is deleted.

It reads a `SupervisorConfig` as JSON from stdin. Its stdout and stderr are the node's log file.
"""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import TypedDict

from scenefind.engine.local.account import prepare_unprivileged_account
from scenefind.errors import SetupError

_SHUTDOWN_TIMEOUT = 60
_MIN_STARTUP_TIMEOUT = 600


class SupervisorConfig(TypedDict):
    """The input of the supervisor process."""

    directories: dict[str, str]
    """The paths of "java", "engine" and "work"."""
    command: list[str]
    """Runs in the "engine" directory. `{name}` in an argument is replaced with the path of that directory."""
    lock_fd: int
    """The inherited file descriptor of the liveness lock."""
    pid_file: str
    idle_timeout: float
    """Seconds without a request after which the node is stopped; 0 disables the timeout."""


def supervise_node(config: SupervisorConfig) -> None:
    """Run the node's process, and return when it has exited."""
    directories = {name: Path(path) for name, path in config["directories"].items()}
    with prepare_unprivileged_account(directories) as (node_paths, switch_account):

        def prepare_child_process() -> None:
            switch_account()
            os.chdir(node_paths["engine"])

        process = subprocess.Popen(
            [argument.format_map(node_paths) for argument in config["command"]],
            env={"LC_ALL": "C.UTF-8", "MALLOC_ARENA_MAX": "4", "SCENEFIND_WORK": str(node_paths["work"])},
            stdin=subprocess.DEVNULL,
            pass_fds=[config["lock_fd"]],
            preexec_fn=prepare_child_process,
            umask=0o077,
        )
        signal.signal(signal.SIGTERM, lambda *_: process.terminate())
        try:
            Path(config["pid_file"]).write_text(str(process.pid))
            _monitor_process(process, directories["work"] / "tmp/used", config["lock_fd"], config["idle_timeout"])
        finally:
            process.terminate()
            try:
                process.wait(_SHUTDOWN_TIMEOUT)
            except subprocess.TimeoutExpired:
                process.kill()
        if process.wait() == -signal.SIGKILL:
            print("ERROR The node was killed; the system may have run out of memory.", flush=True)


def _monitor_process(process: subprocess.Popen[bytes], last_use_file: Path, lock_fd: int, idle_timeout: float) -> None:
    """Return when `process` has exited or must be stopped.

    The authentication plugin updates `last_use_file` on requests. Only changes of its modification time count: the idle
    time is measured on the monotonic clock, so changes of the system time have no effect.
    """
    previous_mtime = None
    idle_start_time = time.monotonic()
    while os.fstat(lock_fd).st_nlink:
        with suppress(subprocess.TimeoutExpired):
            process.wait(1)
            return
        try:
            mtime = last_use_file.stat().st_mtime_ns
        except OSError:
            mtime = None
        # Until its first request the node is still starting, which can take longer than a short `idle_timeout`.
        effective_timeout = idle_timeout if mtime else max(idle_timeout, _MIN_STARTUP_TIMEOUT)
        if mtime != previous_mtime:
            previous_mtime = mtime
            idle_start_time = time.monotonic()
        elif idle_timeout and time.monotonic() - idle_start_time > effective_timeout:
            print(f"Stopping after {idle_timeout:g} seconds without a request.", flush=True)
            return
    process.kill()  # The node's directory was deleted, and a graceful shutdown could recreate it.


def main() -> None:
    config = json.load(sys.stdin)
    if os.fork():  # The parent exits, so that `spawn_supervisor` returns.
        return
    try:
        supervise_node(config)
    except (SetupError, OSError, subprocess.SubprocessError) as error:
        sys.exit(f"ERROR {error}")


if __name__ == "__main__":
    main()
