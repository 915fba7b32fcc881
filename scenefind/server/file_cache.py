"""An LRU cache of temporary files, for downloads and transcoded clips."""

import tempfile
import threading
from collections.abc import Callable
from hashlib import sha256
from pathlib import Path
from weakref import WeakValueDictionary

FILE_CACHE_BYTES = 2**30


class FileCache:
    """Stores files in a private directory, and evicts the least recently used ones above `max_bytes`."""

    def __init__(self, max_bytes: int = FILE_CACHE_BYTES) -> None:
        self._max_bytes = max_bytes
        self._directory: tempfile.TemporaryDirectory[str] | None = None
        self._file_sizes: dict[Path, int] = {}
        """In order of last use."""
        self._file_locks: WeakValueDictionary[Path, threading.Semaphore] = WeakValueDictionary()
        self._lock = threading.Lock()

    def get_file(self, key: str, write_file: Callable[[Path], None]) -> Path:
        """Return the file of `key`. On a miss, `write_file` creates it, once for all concurrent callers."""
        with self._lock:
            self._directory = self._directory or tempfile.TemporaryDirectory(prefix="scenefind-")
            path = Path(self._directory.name, sha256(key.encode()).hexdigest())
            file_lock = self._file_locks.setdefault(path, threading.Semaphore())
        with file_lock:
            if not path.exists():
                try:
                    write_file(path)
                except BaseException:
                    path.unlink(missing_ok=True)
                    raise
            with self._lock:
                self._file_sizes.pop(path, None)
                self._file_sizes[path] = path.stat().st_size
                self._evict_files()
        return path

    def close(self) -> None:
        if self._directory:
            self._directory.cleanup()

    def _evict_files(self) -> None:
        """Delete files until the rest fit. The most recently used file always remains."""
        while len(self._file_sizes) > 1 and sum(self._file_sizes.values()) > self._max_bytes:
            oldest_path = next(iter(self._file_sizes))
            oldest_path.unlink(missing_ok=True)
            del self._file_sizes[oldest_path]
