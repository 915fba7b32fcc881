"""Running the node under an unprivileged account when scenefind runs as root.

OpenSearch refuses to run as root, and Java resolves every path from `/`, so an untraversable parent such as /root makes
the node fail. The permissions of the user's directories are never changed. Instead, the node's directories are exposed
at other paths, by bind mounts or in a staging directory.
"""

import ctypes
import grp
import os
import pwd
import shutil
import stat
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from scenefind.errors import SetupError

type NodePaths = dict[str, Path]
"""The node's directories by name: "java", "engine" and "work". The node writes only to "work"."""

_MOUNT_POINT = Path("/run/scenefind")
_STAGING_PREFIX = "scenefind-node-"
_CANDIDATE_IDS = range(60917, 61184)
"""A range of user ids that neither systemd nor the distributions allocate."""

# From the Linux headers sys/mount.h and sys/prctl.h.
_CLONE_NEWNS = 0x20000
_MS_BIND = 0x1000
_MS_REC = 0x4000
_MS_SLAVE = 0x80000
_PR_SET_NO_NEW_PRIVS = 38


def find_unused_id() -> int:
    """Return the user and group id for the node: the first candidate that no user or group has."""
    used_ids = {user.pw_uid for user in pwd.getpwall()} | {group.gr_gid for group in grp.getgrall()}
    return next(account_id for account_id in _CANDIDATE_IDS if account_id not in used_ids)


def transfer_ownership(directory: Path) -> None:
    """Make the node's account the owner of `directory` and its contents, without following symlinks."""
    account_id = find_unused_id()
    for _, directory_names, file_names, parent_fd in os.fwalk(directory):
        for name in (*directory_names, *file_names):
            os.chown(name, account_id, account_id, dir_fd=parent_fd, follow_symlinks=False)
    os.chown(directory, account_id, account_id)


def is_world_reachable(path: Path) -> bool:
    """Return whether every account can traverse all parents of `path`."""
    return all(parent.stat().st_mode & stat.S_IXOTH for parent in path.resolve().parents)


@contextmanager
def prepare_unprivileged_account(directories: NodePaths) -> Iterator[tuple[NodePaths, Callable[[], None]]]:
    """Yield the paths at which the node can access `directories`, and a function to call between fork and exec.

    The calling process must be single-threaded. Unless it runs as root, the paths and the account stay the same.
    """
    if os.geteuid() != 0:
        yield directories, lambda: None
        return
    account_id = find_unused_id()
    directories = {name: path.resolve() for name, path in directories.items()}
    unreachable_directories = {name: path for name, path in directories.items() if not is_world_reachable(path)}

    def switch_account() -> None:
        _drop_privileges(account_id)

    def mount_and_switch_account() -> None:
        _mount_directories(unreachable_directories)
        _drop_privileges(account_id)

    if not unreachable_directories:
        yield directories, switch_account
    elif _can_mount_directories(unreachable_directories):
        yield directories | {name: _MOUNT_POINT / name for name in unreachable_directories}, mount_and_switch_account
    else:
        with _stage_directories(unreachable_directories) as staging_directory:
            yield directories | {name: staging_directory / name for name in unreachable_directories}, switch_account


def restore_work_directory(work_directory: Path) -> None:
    """If `work_directory` is a symlink into a staging directory, move its data back and delete that directory."""
    if not work_directory.is_symlink():
        return
    staged_path = work_directory.readlink()
    if staged_path.parent.name.startswith(_STAGING_PREFIX):
        work_directory.unlink()
        if staged_path.exists():
            staged_path.rename(work_directory)
        shutil.rmtree(staged_path.parent, ignore_errors=True)


def link_tree(source: Path, target: Path) -> None:
    """Copy the directory `source` to `target`, with hard links where the file system allows them."""

    def link_or_copy_file(source_file: str, target_file: str) -> None:
        try:
            os.link(source_file, target_file)
        except OSError:
            shutil.copy2(source_file, target_file)

    shutil.copytree(source, target, symlinks=True, copy_function=link_or_copy_file, dirs_exist_ok=True)


def _drop_privileges(account_id: int) -> None:
    os.setgroups([])
    os.setgid(account_id)
    os.setuid(account_id)
    if sys.platform == "linux":
        _call_libc("prctl", _PR_SET_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0)))


def _mount_directories(directories: NodePaths) -> None:
    """Bind-mount `directories` under `_MOUNT_POINT`, in a new mount namespace of the calling process."""
    _MOUNT_POINT.mkdir(exist_ok=True)
    _call_libc("unshare", _CLONE_NEWNS)
    _call_libc("mount", None, b"/", None, ctypes.c_ulong(_MS_REC | _MS_SLAVE), None)
    _call_libc("mount", b"tmpfs", bytes(_MOUNT_POINT), b"tmpfs", ctypes.c_ulong(0), b"mode=755,size=64k")
    for name, directory in directories.items():
        target = _MOUNT_POINT / name
        target.mkdir()
        _call_libc("mount", bytes(directory), bytes(target), None, ctypes.c_ulong(_MS_BIND | _MS_REC), None)


def _can_mount_directories(directories: NodePaths) -> bool:
    """Return whether `_mount_directories` succeeds in a child process."""
    if sys.platform != "linux":
        return False
    child_pid = os.fork()
    if child_pid == 0:
        try:
            _mount_directories(directories)
            os._exit(0)
        finally:
            os._exit(1)
    _, wait_status = os.waitpid(child_pid, 0)
    return wait_status == 0


@contextmanager
def _stage_directories(directories: NodePaths) -> Iterator[Path]:
    """Yield a reachable directory with hard links to the programs, into which the work directory is temporarily moved.

    This is the fallback where mounting is not permitted, as in most containers.
    """
    work_directory = directories.get("work")
    staging_directory = Path(tempfile.mkdtemp(prefix=_STAGING_PREFIX, dir=_select_staging_parent(directories)))
    staging_directory.chmod(0o711)
    for name in directories.keys() - {"work"}:
        link_tree(directories[name], staging_directory / name)
    staged_work_directory = staging_directory / "work"
    if work_directory:
        work_directory.rename(staged_work_directory)
        work_directory.symlink_to(staged_work_directory)
    try:
        yield staging_directory
    finally:
        if work_directory and work_directory.resolve() == staged_work_directory.resolve():
            restore_work_directory(work_directory)
        shutil.rmtree(staging_directory, ignore_errors=True)


def _select_staging_parent(directories: NodePaths) -> Path:
    """Return a writable, world-reachable directory on the file system of the work directory, or raise `SetupError`."""
    work_directory = directories.get("work")
    candidates = [Path("/var/lib"), Path("/var/tmp")]
    # The system can empty the temporary directory, so it is a candidate only for data that is already inside it.
    if work_directory and (temporary_directory := Path(tempfile.gettempdir()).resolve()) in work_directory.parents:
        candidates.append(temporary_directory)
    for candidate in candidates:
        if not (os.access(candidate, os.W_OK) and is_world_reachable(candidate / _STAGING_PREFIX)):
            continue
        if not work_directory or candidate.stat().st_dev == work_directory.stat().st_dev:
            return candidate
    unreachable_directory = work_directory or next(iter(directories.values()))
    raise SetupError(
        f"OpenSearch cannot run as root, and no other account can access {unreachable_directory}. Run scenefind as a "
        "non-root user, or set SCENEFIND_HOME and SCENEFIND_CACHE to paths under a directory such as /var/lib."
    )


def _call_libc(function_name: str, *arguments: object) -> None:
    if getattr(ctypes.CDLL(None, use_errno=True), function_name)(*arguments) != 0:
        raise OSError(ctypes.get_errno(), f"{function_name} failed")
