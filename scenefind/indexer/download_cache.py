"""Local copies of remote media. A long video is cached across its segment jobs, so each worker downloads it once."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cachetools import LRUCache

from scenefind.errors import SourceError
from scenefind.indexer.moves import compute_content_hash
from scenefind.media.remote import (
    AccessPolicy,
    LockedTemporaryFile,
    delete_abandoned_downloads,
    is_url,
    open_local_copy,
)

_MAX_CACHED_VIDEOS = 4
_IDLE_TIMEOUT_SECONDS = 300


class _SharedDownload(LockedTemporaryFile):
    """A temporary file that the first of several threads downloads."""

    def __init__(self) -> None:
        super().__init__()
        self._download_lock = threading.Lock()
        self._is_downloaded = False

    def ensure_downloaded(self, url: str, policy: AccessPolicy | None, expected_hash: str | None) -> None:
        with self._download_lock:
            if self._is_downloaded:
                return
            self.download_url(url, policy)
            if expected_hash and compute_content_hash(self.path) != expected_hash:
                raise SourceError("the content of the URL changed while it was read")
            self._is_downloaded = True


class DownloadCache:
    """A thread-safe LRU cache of downloads by content hash."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._open_downloads: dict[Path, _SharedDownload] = {}
        self._cache: LRUCache[str, _SharedDownload] = LRUCache(_MAX_CACHED_VIDEOS)
        self._idle_timer: threading.Timer | None = None
        delete_abandoned_downloads()

    @contextmanager
    def open_local_copy(
        self, source: str, policy: AccessPolicy | None, content_hash: str | None = None
    ) -> Iterator[Path]:
        """Yield a local path for `source`. With `content_hash`, a download is verified against it and cached."""
        if not is_url(source):
            with open_local_copy(source, policy) as path:
                yield path
            return
        with self._lock:
            download = self._cache.get(content_hash or "") or _SharedDownload()
            self._open_downloads[download.path] = download
            if content_hash:
                self._cache_download(download, content_hash)
        try:
            download.ensure_downloaded(source, policy, content_hash)
            yield download.path
        finally:
            with self._lock:
                self._open_downloads.pop(download.path, None)
                if not content_hash and download not in self._cache.values():
                    download.delete()

    def retain_file(self, path: Path, content_hash: str) -> None:
        """Cache the open download at `path` for the segment jobs that follow. A local file is ignored."""
        with self._lock:
            if download := self._open_downloads.get(path):
                self._cache_download(download, content_hash)

    def evict_file(self, content_hash: str | None) -> None:
        with self._lock:
            self._cache.pop(content_hash or "", None)

    def close(self) -> None:
        """Evict all downloads. The cache remains usable."""
        with self._lock:
            self._cache.clear()
            if self._idle_timer:
                self._idle_timer.cancel()

    def _cache_download(self, download: _SharedDownload, content_hash: str) -> None:
        self._cache[content_hash] = download
        # Another worker may run the last job of the video, in which case `evict_file` is never called here.
        if self._idle_timer:
            self._idle_timer.cancel()
        self._idle_timer = threading.Timer(_IDLE_TIMEOUT_SECONDS, self.close)
        self._idle_timer.daemon = True
        self._idle_timer.start()
