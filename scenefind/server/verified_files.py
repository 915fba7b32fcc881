"""Opens a local file only if it still has the indexed content. Callers read the descriptor, never the path."""

import hashlib
import os
import stat
import threading
from contextlib import ExitStack
from typing import Any, BinaryIO

from cachetools import LRUCache, cached
from starlette.responses import FileResponse
from starlette.types import Receive, Scope, Send

from scenefind.errors import NotFoundError
from scenefind.schemas.assets import MAX_ALWAYS_HASHED_BYTES, Asset


def open_indexed_file(asset: Asset) -> BinaryIO:
    """Open `asset.source`. Raise `NotFoundError` if it, or a directory above it, now resolves to other content."""
    with ExitStack() as stack:
        try:
            # O_NONBLOCK: opening a FIFO would otherwise wait for a writer.
            descriptor = os.open(asset.source, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
            stack.callback(os.close, descriptor)
            if _has_indexed_content(asset, descriptor):
                os.lseek(descriptor, 0, os.SEEK_SET)
                stack.pop_all()
                return os.fdopen(descriptor, "rb")
        except FileNotFoundError, NotADirectoryError:
            pass
        except OSError as error:
            raise NotFoundError(f"{asset.source} cannot be read: {error.strerror}.") from None
    raise NotFoundError(f"{asset.source} was moved or changed after it was indexed. Run `scenefind index` again.")


def get_descriptor_path(file: BinaryIO) -> str:
    """Return a path that opens the same file, in this process and in a child that inherits the descriptor."""
    return f"/dev/fd/{file.fileno()}"


class OpenFileResponse(FileResponse):
    """Serves an open file, with range requests, and closes it."""

    def __init__(self, file: BinaryIO, **options: Any) -> None:
        super().__init__(get_descriptor_path(file), stat_result=os.fstat(file.fileno()), **options)
        self._file = file

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with self._file:
            await super().__call__(scope, receive, send)


def _has_indexed_content(asset: Asset, descriptor: int) -> bool:
    file_stat = os.fstat(descriptor)
    indexed_size, _, indexed_mtime = asset.version.partition("|")[0].partition(":")
    if not stat.S_ISREG(file_stat.st_mode) or (indexed_size.isdecimal() and int(indexed_size) != file_stat.st_size):
        return False
    is_same_file = (asset.inode, indexed_mtime) == (file_stat.st_ino, str(file_stat.st_mtime_ns))
    # Hashing a large file would delay playback, so its indexed inode, size and mtime are accepted instead.
    if is_same_file and file_stat.st_size > MAX_ALWAYS_HASHED_BYTES:
        return True
    fingerprint = file_stat.st_dev, file_stat.st_ino, file_stat.st_size, file_stat.st_mtime_ns, file_stat.st_ctime_ns
    return _compute_content_hash(fingerprint, descriptor) == asset.content_hash


@cached(LRUCache(10_000), key=lambda fingerprint, descriptor: fingerprint, condition=threading.Condition())
def _compute_content_hash(fingerprint: tuple[int, ...], descriptor: int) -> str:
    """Return the SHA-256, cached by `fingerprint`. That includes the ctime, which no user can set after a write."""
    with os.fdopen(descriptor, "rb", closefd=False) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
