"""The Celery app and its indexing task. A message contains only ids: all state is stored in the engine."""

import logging
import socket
import threading
import uuid
from contextlib import suppress
from functools import cache

from celery import Celery, Task
from threadpoolctl import threadpool_limits

from scenefind.encoders.siglip_encoder import get_default_encoder
from scenefind.engine.client import Engine, connect_engine
from scenefind.errors import EngineUnavailableError, InputError, NotFoundError, ScenefindError
from scenefind.indexer.download_cache import DownloadCache
from scenefind.indexer.executors.broker_tls import VerifiedAmqp
from scenefind.indexer.executors.threads import get_thread_count
from scenefind.indexer.worker import IndexJob, IndexWorker
from scenefind.media.decoder_pool import DecoderPool
from scenefind.plugin_config.settings import Settings
from scenefind.redaction import redact_text
from scenefind.schemas.json_types import Json
from scenefind.storage.store import Store
from scenefind.system.console import console

QUEUE_NAME = "scenefind"
TASK_NAME = "scenefind.index"
WORKER_ERROR_KEY = "trouble"
"""The family and key of the state document in which a worker reports a failed job to the `index` command."""
_BROKER_TIMEOUT_SECONDS = 20

logger = logging.getLogger(__name__)


def create_celery_app(settings: Settings) -> Celery:
    """Return an app for `settings.broker` with the indexing task. Raises `InputError` if the broker URL is invalid.

    The pool uses threads, which share one copy of the model. Decoders are subprocesses with their own timeout.
    """
    app = Celery("scenefind", broker=settings.broker, amqp=VerifiedAmqp, set_as_current=False)
    app.conf.update(
        task_default_queue=QUEUE_NAME,
        task_acks_late=True,
        task_ignore_result=True,
        accept_content=["json"],
        worker_pool="threads",
        worker_concurrency=get_thread_count(get_default_encoder(settings)),
        worker_prefetch_multiplier=1,
        worker_cancel_long_running_tasks_on_connection_loss=False,
        broker_connection_retry_on_startup=True,
        broker_connection_max_retries=None,
        broker_transport_options={
            "socket_timeout": _BROKER_TIMEOUT_SECONDS,
            "socket_connect_timeout": _BROKER_TIMEOUT_SECONDS,
        },
    )
    _validate_broker_url(app)
    initialization_lock = threading.Lock()

    # Created on first use, and therefore after any fork.
    @cache
    def get_shared_resources() -> tuple[Engine, DecoderPool, DownloadCache]:
        threadpool_limits(1, "blas")
        return connect_engine(settings), DecoderPool(settings.decode_timeout), DownloadCache()

    @cache
    def open_library(library: str) -> tuple[Store, IndexWorker]:
        engine, decoders, downloads = get_shared_resources()
        store = Store(engine, library)
        return store, IndexWorker(settings, store, decoders, downloads)

    @app.task(name=TASK_NAME, bind=True, shared=False, autoretry_for=(EngineUnavailableError,), retry_backoff=True)
    def run_index_job(task: Task, library: str, message: Json) -> None:
        with initialization_lock:
            store, worker = open_library(library)
        try:
            follow_up_jobs = worker.run_job(IndexJob.from_message(message))
        except NotFoundError:
            logger.error("%s has no library %r: it was deleted, or is in another cluster.", store.engine.url, library)
            return
        except EngineUnavailableError:
            raise  # Celery retries the task.
        except Exception as error:
            _record_worker_error(store, f"{task.request.hostname}: {error}")
            raise
        for job in follow_up_jobs:
            task.delay(library, job.to_message())

    return app


def run_worker(settings: Settings) -> None:
    """Run a Celery worker until SIGTERM or SIGINT."""
    if not settings.broker:
        raise InputError("A broker is required. Set --broker or SCENEFIND_BROKER, such as redis://localhost:6379.")
    app = create_celery_app(settings)
    connect_engine(settings).close()
    if not settings.url:
        console.print(f"SCENEFIND_URL is not set, so this worker serves only the local node in {settings.home}.")
    get_default_encoder(settings).compile_models()
    node_name = f"{uuid.uuid4().hex[:8]}@{socket.gethostname()}"
    app.worker_main(["--quiet", "worker", "--loglevel=INFO", "--without-mingle", "--without-gossip", "-n", node_name])


def _record_worker_error(store: Store, message: str) -> None:
    with suppress(ScenefindError):
        store.get_generation()  # Raises if the library was deleted: the write would recreate its `assets` index.
        store.open_state_store(WORKER_ERROR_KEY).put_documents({WORKER_ERROR_KEY: {"error": redact_text(message)}})


def _validate_broker_url(app: Celery) -> None:
    """Raise `InputError` for an invalid URL. kombu's own errors quote the URL, including its password."""
    url = app.conf.broker_url
    if not url:
        return
    try:
        if "://" in url and app.connection().transport:
            return
    except InputError:  # A ValueError that names an invalid TLS option, without the URL.
        raise
    except ValueError, KeyError:
        pass
    raise InputError(
        "The broker URL must look like redis://localhost:6379 or amqp://host, with any password percent-encoded."
    )
