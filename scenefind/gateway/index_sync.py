"""Synchronizes attached libraries with their indices while the server runs."""

import logging
import math
import threading
import time

from cachetools import TTLCache

from scenefind.engine.local.node_directory import NodeRun
from scenefind.engine.passive_access import connect_to_run, find_responsive_run
from scenefind.indexer.sources.attached_index import list_attached_index
from scenefind.library import Library
from scenefind.library_registry import LibraryRegistry
from scenefind.storage.attachments import (
    CHANGE_FINGERPRINT_QUERY,
    Attachment,
    list_attachments,
    parse_change_fingerprint,
)
from scenefind.system.background import BackgroundThread

# The delay after a listing, relative to its duration: a busy index is listed for at most a tenth of the time.
_LISTING_DELAY_FACTOR = 9
# Files change, and unreachable URLs recover, without any write to the index.
_FINGERPRINT_TTL_SECONDS = 3600
# How long the local node is polled after the latest activity. A write becomes visible only at the index's next
# refresh, a background task keeps writing after its request has ended, and a failed poll must be retried.
_LOCAL_POLLING_SECONDS = 120
_HANDSHAKE_TIMEOUT = 5
_log = logging.getLogger(__name__)


class IndexSynchronizer:
    """Polls the attached indices every `poll_interval` seconds, or never if that is 0.

    The local node is polled only after recent activity, so that it can stop when idle, and is never started.
    """

    def __init__(self, libraries: LibraryRegistry, poll_interval: float) -> None:
        self._libraries = libraries
        self._poll_interval = poll_interval
        self._thread = BackgroundThread("index-sync", self._run_poll_loop)
        self._fingerprints: TTLCache[Attachment, tuple[int, str]] = TTLCache(1000, _FINGERPRINT_TTL_SECONDS)
        self._next_listing_times: dict[Attachment, float] = {}
        self._pending_counts: dict[Attachment, int] = {}
        self._residual_pending_counts: dict[Attachment, int] = {}
        """The number of assets that the last synchronization left pending, such as those of another source."""
        self._logged_errors: dict[str, str] = {}
        self._local_run: NodeRun | None = None
        self._last_activity_time = time.monotonic()
        self._last_complete_poll_time = -math.inf

    def record_activity(self) -> None:
        """Record that an attached index may have been written, which extends the polling of the local node."""
        self._last_activity_time = time.monotonic()

    def start(self) -> None:
        if self._poll_interval and not self._thread.ident:
            self._thread.start()

    def stop(self) -> None:
        """Stop polling. The next indexing run completes an interrupted one."""
        self._thread.stop()

    def _run_poll_loop(self, stopped: threading.Event) -> None:
        while not stopped.wait(self._poll_interval):
            start_time = time.monotonic()
            if (self._libraries.settings.url or self._prepare_local_poll()) and self._poll_attachments():
                self._last_complete_poll_time = start_time

    def _prepare_local_poll(self) -> bool:
        """Return whether a poll is due and the node is running. If so, connect to its current run."""
        settings = self._libraries.settings
        if self._last_complete_poll_time > self._last_activity_time + _LOCAL_POLLING_SECONDS:
            return False
        if not (run := find_responsive_run(settings, _HANDSHAKE_TIMEOUT)):
            return False
        if run != self._local_run:
            self._local_run = run
            self._libraries = LibraryRegistry(settings, connect_to_run(settings, run))
        return True

    def _poll_attachments(self) -> bool:
        """Synchronize each attached library. Return False if a synchronization was postponed.

        An error does not count as a postponement: a permanent error would keep the local node running.
        """
        try:
            attachments = list_attachments(self._libraries.get_engine(), retry_timeout=0)
        except Exception as error:
            self._log_error("Attached indices", error)
            return True
        is_complete = True
        for attachment in attachments:
            try:
                if attachment.follow and not self._poll_attachment(attachment):
                    is_complete = False
            except Exception as error:  # A failing index must not block the others or end the thread.
                self._log_error(attachment.index, error)
        return is_complete

    def _poll_attachment(self, attachment: Attachment) -> bool:
        """Synchronize the library if its index has changed or has new pending assets. Return False if postponed."""
        if time.monotonic() < self._next_listing_times.get(attachment, 0):
            return False
        response = self._libraries.get_engine().send_request(
            "POST", f"{attachment.request_path}/_search", CHANGE_FINGERPRINT_QUERY, retry_timeout=0
        )
        fingerprint = parse_change_fingerprint(response)
        if self._thread.stop_event.is_set():
            return True
        is_index_changed = self._fingerprints.get(attachment) != fingerprint
        library = self._libraries.get_library(attachment.library)
        # The media routes mark an asset as pending when the content of its URL has changed.
        pending_count = _count_pending_assets(library)
        residual_count = min(self._residual_pending_counts.get(attachment, 0), pending_count)
        self._residual_pending_counts[attachment] = residual_count
        if not is_index_changed and pending_count == residual_count:
            return True
        if pending_count and pending_count != self._pending_counts.get(attachment):
            self._pending_counts[attachment] = pending_count
            return False  # Another process may be indexing the library.
        self._sync_library(library, attachment)
        self._fingerprints[attachment] = fingerprint
        self._residual_pending_counts[attachment] = _count_pending_assets(library)
        if is_index_changed:
            self.record_activity()
        return True

    def _sync_library(self, library: Library, attachment: Attachment) -> None:
        start_time = time.monotonic()
        listing = list_attached_index(library.store, attachment.index, None)
        end_time = time.monotonic()
        self._next_listing_times[attachment] = end_time + _LISTING_DELAY_FACTOR * (end_time - start_time)
        report = library.sync_listing(listing)
        for warning in report.warnings:
            _log.warning("%s: %s", attachment.index, warning)
        self._logged_errors.pop(attachment.index, None)
        if report.added or report.updated or report.removed:
            _log.info(
                "%s: %d added, %d updated, %d removed", attachment.index, report.added, report.updated, report.removed
            )

    def _log_error(self, index_name: str, error: Exception) -> None:
        """Log `error` unless it repeats the previous error for `index_name`."""
        if self._logged_errors.get(index_name) != str(error) and not self._thread.stop_event.is_set():
            self._logged_errors[index_name] = str(error)
            _log.warning("%s cannot be synchronized: %s", index_name, error)


def _count_pending_assets(library: Library) -> int:
    return library.store.assets.count_by_field("state").get("pending", 0)
