"""The local node under a non-root user, and under root without the privilege to mount."""

import ctypes
import os
import shutil
import stat
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest

import scenefind
from scenefind.engine.local import account, distribution
from scenefind.engine.local.lifecycle import get_node_status, stop_node
from scenefind.plugin_config.settings import Settings
from tests.services.server import wait_until

pytestmark = [
    pytest.mark.integration,
    pytest.mark.skipif(sys.platform != "linux" or os.geteuid() != 0, reason="requires root on Linux"),
]
WRITE_DOCUMENT_SCRIPT = (
    "from scenefind import Settings; from scenefind.engine.client import connect_engine; "
    "connect_engine(Settings()).send_request('PUT', '/documents/_doc/1', {'a': 1})"
)
PR_CAPBSET_DROP = 24
CAP_SYS_ADMIN = 21


def copy_node_cache(parent_directory):
    """Link the node's programs into a new cache directory in `parent_directory`, and return that cache."""
    settings = Settings.load()
    cache = parent_directory / "cache"
    for directory in (distribution.ensure_java(settings), distribution.ensure_secured_opensearch(settings)):
        account.link_tree(directory, cache / directory.relative_to(settings.cache))
    return cache


def write_document_in_subprocess(settings, preexec_fn, **variables):
    variables |= {
        "SCENEFIND_HOME": str(settings.home),
        "SCENEFIND_CACHE": str(settings.cache),
        "PYTHONPATH": os.environ.get("PYTHONPATH", ""),
    }
    command = [sys.executable, "-c", WRITE_DOCUMENT_SCRIPT]
    subprocess.run(command, env=variables, cwd="/", preexec_fn=preexec_fn, check=True)


def expose_directories(directories):
    """Enter a mount namespace in which each untraversable parent, such as /root, contains only `directories`."""
    account._call_libc("unshare", account._CLONE_NEWNS)
    account._call_libc("mount", None, b"/", None, ctypes.c_ulong(account._MS_REC | account._MS_SLAVE), None)
    descriptors = {directory: os.open(directory, os.O_PATH) for directory in sorted(directories)}
    for directory, descriptor in descriptors.items():
        for parent in reversed(directory.parents):
            if parent.exists() and not parent.stat().st_mode & stat.S_IXOTH:
                account._call_libc("mount", b"tmpfs", bytes(parent), b"tmpfs", ctypes.c_ulong(0), b"mode=755")
        directory.mkdir(parents=True, exist_ok=True)
        source = f"/proc/self/fd/{descriptor}".encode()
        account._call_libc("mount", source, bytes(directory), None, ctypes.c_ulong(account._MS_BIND), None)


def test_node_runs_as_non_root_user_until_home_is_deleted():
    user_id = account.find_unused_id() + 1
    python_directories = {Path(sys.base_prefix), Path(sys.prefix), Path(scenefind.__file__).parent.parent}
    # A symlink and its target must both be reachable.
    python_directories |= {path.resolve() for path in python_directories}
    unreachable_directories = {
        path for path in python_directories if not all(parent.stat().st_mode & stat.S_IXOTH for parent in path.parents)
    }
    if unreachable_directories and subprocess.run(["unshare", "--mount", "true"], capture_output=True).returncode:
        pytest.skip("a non-root user cannot access this Python installation")

    def switch_user():
        if unreachable_directories:
            expose_directories(unreachable_directories)
        account._drop_privileges(user_id)

    with tempfile.TemporaryDirectory() as user_home:
        settings = Settings(home=Path(user_home) / "home", cache=copy_node_cache(Path(user_home)))
        for directory in (user_home, settings.cache):
            os.chown(directory, user_id, user_id)
        try:
            write_document_in_subprocess(settings, switch_user, HOME=user_home)
        except BaseException:
            stop_node(settings)
            raise
        node_process = psutil.Process(get_node_status(settings).pid)
        node_user_id = node_process.uids().real
        supervisor_process = node_process.parent()
        shutil.rmtree(settings.home, ignore_errors=True)
        node_process.wait(timeout=30)
        wait_until(
            lambda: not supervisor_process.is_running() or supervisor_process.status() == psutil.STATUS_ZOMBIE,
            timeout=30,
        )
    assert node_user_id == user_id


def test_node_without_mount_privilege_uses_staging_directory_until_idle(tmp_path):
    tmp_path.chmod(0o700)
    settings = Settings(home=tmp_path / "home", cache=copy_node_cache(tmp_path))
    work_directory = settings.home / "node/work"

    def drop_mount_capability():
        account._call_libc("prctl", PR_CAPBSET_DROP, *map(ctypes.c_ulong, (CAP_SYS_ADMIN, 0, 0, 0)))

    try:
        write_document_in_subprocess(settings, drop_mount_capability, SCENEFIND_NODE_IDLE_MINUTES="0.04")
        staging_directory = work_directory.readlink().parent
        assert psutil.Process(get_node_status(settings).pid).uids().real == account.find_unused_id()
        wait_until(lambda: not get_node_status(settings).is_running, timeout=60)
    finally:
        stop_node(settings)
    assert "without a request" in get_node_status(settings).log_file.read_text()
    assert not work_directory.is_symlink() and not staging_directory.exists()
    assert list(work_directory.glob("data/nodes/0/indices/*"))
    assert tmp_path.stat().st_mode & 0o777 == 0o700
