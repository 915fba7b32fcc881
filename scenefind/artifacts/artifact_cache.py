"""Cache directories that are populated once, under a file lock, and downloads from Maven Central."""

import hashlib
import shutil
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from scenefind.errors import ScenefindError, SetupError
from scenefind.system.console import announce_step, console

_COMPLETION_MARKER = ".finished"
_MAVEN_CENTRAL_URL = "https://repo1.maven.org/maven2"
_DOWNLOAD_TIMEOUT = 60
_CHUNK_BYTES = 1 << 18


def ensure_cached_directory(directory: Path, description: str, populate: Callable[[Path], None]) -> Path:
    """Return `directory`, after calling `populate` on it unless an earlier call has completed.

    The directory is populated at its final path, because conda packages record their prefix. A marker file is written
    last, and a directory without it is deleted first. `description` names the contents in progress and error messages.
    An exception that is not a `ScenefindError` is raised as `SetupError`.
    """
    marker_file = directory / _COMPLETION_MARKER
    try:
        if marker_file.exists():
            return directory
        directory.parent.mkdir(parents=True, exist_ok=True)
        with _lock_directory(directory, description):
            if not marker_file.exists():
                shutil.rmtree(directory, ignore_errors=True)
                directory.mkdir()
                console.print(f"Preparing {description} (once)")
                populate(directory)
                _grant_read_access(directory)
                marker_file.touch()
    except ScenefindError:
        raise
    except Exception as error:  # rattler's exceptions have no common base class.
        raise SetupError(
            f"Could not fetch {description} into {directory}: {error}. "
            "Check the network connection, and that SCENEFIND_CACHE is a writable directory with free space."
        ) from error
    return directory


def download_maven_zip(group: str, artifact: str, version: str, output_path: Path, expected_sha256: str) -> Path:
    """Download a zip file from Maven Central, and return `output_path`. Raise `SetupError` on a digest mismatch."""
    import requests
    from rich.progress import BarColumn, DownloadColumn, Progress, TransferSpeedColumn

    url = f"{_MAVEN_CENTRAL_URL}/{group.replace('.', '/')}/{artifact}/{version}/{artifact}-{version}.zip"
    digest = hashlib.sha256()
    columns = (artifact, BarColumn(), DownloadColumn(), TransferSpeedColumn())
    progress = Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal, redirect_stdout=False
    )
    with (
        requests.get(url, stream=True, timeout=_DOWNLOAD_TIMEOUT) as response,
        output_path.open("wb") as file,
        progress,
    ):
        response.raise_for_status()
        task_id = progress.add_task(artifact, total=int(response.headers.get("content-length", 0)) or None)
        for chunk in response.iter_content(_CHUNK_BYTES):
            file.write(chunk)
            digest.update(chunk)
            progress.advance(task_id, len(chunk))
    if digest.hexdigest() != expected_sha256:
        raise SetupError(f"{url} has the SHA-256 digest {digest.hexdigest()}, not the expected {expected_sha256}.")
    return output_path


@contextmanager
def _lock_directory(directory: Path, description: str) -> Iterator[None]:
    lock = FileLock(directory.with_name(f"{directory.name}.lock"))
    try:
        lock.acquire(timeout=0)
    except Timeout:
        with announce_step(f"Waiting for another process that is preparing {description}"):
            lock.acquire()
    try:
        yield
    finally:
        lock.release()


def _grant_read_access(directory: Path) -> None:
    """Override a restrictive umask: the files are public, and under root another account runs the programs."""
    for path in (directory, *directory.rglob("*")):
        if not path.is_symlink():
            mode = path.stat().st_mode
            target_mode = mode | (0o055 if mode & stat.S_IXUSR else 0o044)
            if target_mode != mode:
                path.chmod(target_mode)
