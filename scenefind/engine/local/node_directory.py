"""The state files of the local node in `SCENEFIND_HOME/node`.

A node outlives an upgrade of scenefind. The file names, the keys of `run.json` and `PROCESS_MARKER_PREFIX` must
therefore not change, or a node that an earlier release started can no longer be found and stopped.
"""

import fcntl
import json
import os
import re
from dataclasses import dataclass, field
from pathlib import Path

PROCESS_MARKER_PREFIX = "-Dscenefind.run="
"""Followed by `NodeRun.name`, this argument identifies the node's process."""


@dataclass(frozen=True)
class NodeRun:
    """One run of the node. Each run has a new password, so one that leaks after the run has ended is useless."""

    name: str
    version: str
    password: str = field(repr=False)
    port: int | None = None
    """None until the node is ready."""

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"


class NodeDirectory:
    """The paths of the node's files under `home`, with methods that read and write its state."""

    def __init__(self, home: Path) -> None:
        self.path = home / "node"
        self.work_directory = self.path / "work"
        self.log_file = self.path / "node.log"
        self.previous_log_file = self.path / "previous.log"
        self.pid_file = self.path / "node.pid"
        self.version_file = self.path / "version"
        self.run_file = self.path / "run.json"
        self.ports_file = self.work_directory / "logs/http.ports"
        self.change_lock_file = self.path / "change.lock"
        """Locked by the process that starts or stops the node."""
        self.liveness_lock_file = self.path / "alive.lock"
        """Locked by the node and its supervisor. The kernel releases the lock on any exit, so it is never stale."""

    def is_running(self) -> bool:
        """Return whether the node or its supervisor holds the liveness lock."""
        try:
            with self.liveness_lock_file.open("rb") as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        except FileNotFoundError:
            pass
        return False

    def read_run(self) -> NodeRun | None:
        """Return the most recent run, which may have ended, or None if `run_file` is missing or invalid."""
        try:
            document = json.loads(self.run_file.read_bytes())
            return NodeRun(document["name"], document["version"], document["password"], document["port"])
        except FileNotFoundError, ValueError, TypeError, KeyError:
            return None

    def write_run(self, run: NodeRun) -> None:
        document = {"name": run.name, "version": run.version, "password": run.password, "port": run.port}
        write_private_file(self.run_file, json.dumps(document))

    def read_bound_port(self) -> int | None:
        """Return the HTTP port that the kernel assigned to the node, or None if the node is not listening yet."""
        try:
            first_address = self.ports_file.read_text().split()[0]
            return int(first_address.rpartition(":")[2])
        except OSError, ValueError, IndexError:
            return None

    def read_failure_cause(self) -> str:
        """Return the last root cause in the log; otherwise its last error; otherwise its last three lines."""
        lines = [line.strip() for line in self.log_file.read_text(errors="replace").splitlines() if line.strip()]
        cause_lines = [line for line in lines if line.startswith(("Caused by:", "Likely root cause:"))]
        error_lines = [line for line in lines if re.match(r"ERROR|[\w.]+(Exception|Error)[:\[]", line)]
        selected_lines = cause_lines[-1:] or error_lines[-1:] or lines[-3:]
        return " ".join(selected_lines)[:600] or "its log is empty"


def open_private_file(path: Path) -> int:
    """Create `path` with mode 0600 or truncate it, without following a symlink, and return its file descriptor."""
    return os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NOFOLLOW, 0o600)


def write_private_file(path: Path, text: str) -> None:
    """Atomically replace `path` with a file of mode 0600 that contains `text`."""
    temporary_path = path.with_name(f"{path.name}.new")
    with os.fdopen(open_private_file(temporary_path), "w") as file:
        file.write(text)
    temporary_path.replace(path)
