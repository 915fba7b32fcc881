"""Sends indexing jobs to Celery workers, and polls the engine until their assets are no longer pending."""

import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager

from celery import Celery
from kombu import Connection
from kombu.exceptions import OperationalError

from scenefind.errors import ServiceError
from scenefind.indexer.executors.tasks import QUEUE_NAME, TASK_NAME, WORKER_ERROR_KEY, create_celery_app
from scenefind.indexer.executors.threads import split_into_jobs
from scenefind.indexer.progress import ProgressReporter
from scenefind.plugin_config.settings import Settings
from scenefind.redaction import redact_text
from scenefind.schemas.json_types import Json
from scenefind.storage.store import Store
from scenefind.system.console import console

_MIN_POLL_SECONDS = 0.5
_MAX_POLL_SECONDS = 30
_EXPECTED_THREAD_COUNT = 8
_STALL_TIMEOUT_SECONDS = 3600


class _BrokerError(ServiceError):
    """The broker is unreachable or rejected an operation."""


def run_on_workers(
    settings: Settings, store: Store, scope: Json, frame_counts: dict[str, float], progress: ProgressReporter
) -> None:
    """Index the assets in `frame_counts` (estimated frame counts by asset id), all of which match the clause `scope`.

    Raises `ServiceError` if the broker is unavailable or the workers fail repeatedly.
    """
    total_frame_count = sum(frame_counts.values())
    # Each frame writes a thumbnail and each file its features, so blob writes measure progress within long videos.
    expected_write_count = total_frame_count + len(frame_counts)
    initial_write_count = store.blobs.count_writes()
    with closing(create_celery_app(settings)) as app:
        count_queued_tasks(app)  # Fail without retries if the broker is unreachable from the start.
        sweeper = _TaskSweeper(settings, app, store)
        sweeper.submit_assets(frame_counts)
        previous_counts = None
        while True:
            poll_start = time.monotonic()
            store.assets.refresh()
            pending_ids = store.assets.scan_pending_ids(scope)
            pending_frames = {asset_id: frame_counts[asset_id] for asset_id in pending_ids if asset_id in frame_counts}
            if not pending_frames:
                return
            write_count = store.blobs.count_writes() - initial_write_count
            committed_frame_count = total_frame_count - sum(pending_frames.values())
            progress.report_progress(max(committed_frame_count, total_frame_count * write_count / expected_write_count))
            counts = (len(pending_frames), write_count)
            if counts != previous_counts:
                previous_counts = counts
                sweeper.record_progress()
            sweeper.resubmit_if_stalled(pending_frames)
            # Scanning a large backlog is slow. Sleeping ten times as long keeps it a small share of the engine's load.
            poll_seconds = time.monotonic() - poll_start
            time.sleep(max(_MIN_POLL_SECONDS, min(10 * poll_seconds, _MAX_POLL_SECONDS)))


def count_queued_tasks(app: Celery) -> int:
    """Return the number of tasks that no worker has received. Raises `ServiceError` if the broker is unavailable."""
    with _connect_broker(app) as connection:
        return app.amqp.queues[QUEUE_NAME](connection.default_channel).queue_declare().message_count


class _TaskSweeper:
    """Submits tasks, and resubmits those that a killed worker or a restarted broker lost.

    The retries do not use tenacity, which blocks until one call succeeds. Here `run_on_workers` must keep polling
    between attempts, because workers can finish while the broker is down, and each attempt sends only the assets that
    are still pending.
    """

    def __init__(self, settings: Settings, app: Celery, store: Store) -> None:
        self._settings = settings
        self._app = app
        self._library = store.name
        self._worker_errors = store.open_state_store(WORKER_ERROR_KEY)
        self._outage_start: float | None = None
        self.record_progress()

    def record_progress(self) -> None:
        """Reset the stall timeout and the backoff."""
        self._last_progress_time = self._last_sweep_time = time.monotonic()
        self._resubmit_count = 0

    def submit_assets(self, frame_counts: dict[str, float]) -> None:
        self._call_broker(lambda: self._send_tasks(frame_counts))

    def resubmit_if_stalled(self, frame_counts: dict[str, float]) -> None:
        """Resubmit the assets after `sweep_seconds` without progress, if the queue is empty.

        The interval doubles with each resubmission, so that a slow job is not sent repeatedly.
        """
        if time.monotonic() - self._last_sweep_time > self._settings.sweep_seconds * 2**self._resubmit_count:
            self._call_broker(lambda: self._resubmit_assets(frame_counts))
            self._last_sweep_time = time.monotonic()

    def _call_broker(self, operation: Callable[[], None]) -> None:
        """Run `operation`, suppressing `_BrokerError` until the outage has lasted `engine_patience` seconds."""
        try:
            operation()
            self._outage_start = None
        except _BrokerError as error:
            if self._outage_start is None:
                self._outage_start = time.monotonic()
                console.print(f"{error} Retrying for up to {self._settings.engine_patience:g} seconds.")
            elif time.monotonic() - self._outage_start > self._settings.engine_patience:
                raise

    def _send_tasks(self, frame_counts: dict[str, float]) -> None:
        # Clear the previous error. On a full disk this write raises, which reports why the workers cannot write either.
        self._worker_errors.put_documents({WORKER_ERROR_KEY: {}})
        with _connect_broker(self._app) as connection:
            for job, _ in split_into_jobs(frame_counts, _EXPECTED_THREAD_COUNT):
                arguments = (self._library, job.to_message())
                self._app.send_task(TASK_NAME, arguments, connection=connection, ignore_result=True)

    def _resubmit_assets(self, frame_counts: dict[str, float]) -> None:
        if count_queued_tasks(self._app):
            console.print("Tasks are queued, but indexing makes no progress. Is `scenefind worker` running?")
            return
        if self._resubmit_count:
            self._report_stall(len(frame_counts))
        self._send_tasks(frame_counts)
        self._resubmit_count += 1

    def _report_stall(self, pending_count: int) -> None:
        """Print a warning, or raise `ServiceError` if a worker recorded an error or the stall timeout expired."""
        document = self._worker_errors.get_document(WORKER_ERROR_KEY) or {}
        if error := document.get("error"):
            raise ServiceError(f"The workers cannot finish {pending_count:,} files. {error}")
        message = (
            f"Workers received the tasks for {pending_count:,} files and completed none. "
            "Check that they have the same SCENEFIND_URL as this command, and enough memory."
        )
        if time.monotonic() - self._last_progress_time > _STALL_TIMEOUT_SECONDS:
            raise ServiceError(message)
        console.print(message)


@contextmanager
def _connect_broker(app: Celery) -> Iterator[Connection]:
    """Yield a broker connection. Transport errors are raised as `_BrokerError`, without the password."""
    with app.connection_for_write() as connection:
        try:
            yield connection.ensure_connection(max_retries=0)
        except (OperationalError, OSError, *connection.connection_errors, *connection.channel_errors) as error:
            cause = redact_text(str(error)).rstrip(".")
            raise _BrokerError(f"The broker at {redact_text(connection.as_uri())} cannot be used: {cause}.") from None
