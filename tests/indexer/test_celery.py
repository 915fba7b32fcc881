"""Distributed indexing with a real Celery worker and a real Valkey."""

import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import psutil
import pytest
import redis
from celery import Celery

from scenefind.errors import InputError, ServiceError
from scenefind.indexer.executors.tasks import QUEUE_NAME
from scenefind.indexer.planner import create_plan
from scenefind.indexer.sources.directory import list_directories
from tests.indexer.helpers import (
    get_assets_by_name,
    get_embedded_count,
    get_nonzero_counts,
    list_indexed_names,
    snapshot_library,
    start_command,
    write_photo,
)
from tests.services.server import find_free_port, wait_until
from tests.services.valkey import run_valkey


@pytest.fixture(scope="module")
def broker():
    with run_valkey() as server:
        yield server


@pytest.fixture(scope="module")
def worker(settings, broker):
    with start_command("worker", "--broker", broker.url) as process:
        yield process


def test_index_on_worker_matches_in_process_run(create_library, reference, reference_directory, broker, worker):
    library = create_library(broker=broker.url)
    initial_embedded_count = get_embedded_count(library)
    report = library.index(reference_directory)
    assert (get_nonzero_counts(report), report.failed[0].reason) == ({"added": 4, "failed": 1}, "the file is empty")
    assert get_embedded_count(library) == initial_embedded_count
    assert snapshot_library(library) == snapshot_library(reference)
    for query in ("a cat", "an astronaut"):
        assert library.search(query, all=True) == reference.search(query, all=True)
    (moment,) = library.search("an astronaut", 1).hits
    assert (moment.kind, moment.start) == ("video", pytest.approx(120, abs=1))


def test_worker_runs_task_messages_of_version_0_2_0(create_library, reference, reference_directory, broker, worker):
    library = create_library()
    store = library.store
    store.ensure_generation(reference.store.get_generation())
    create_plan(store, list_directories([reference_directory]))
    assets = get_assets_by_name(library)
    # A long video is saved with its probed metadata, and still pending, before its segment jobs are queued.
    video = replace(
        get_assets_by_name(reference)["long.mp4"], state="pending", revision=assets.pop("long.mp4").revision
    )
    assert store.assets.save_assets([video]) == [True]
    video_stat = (reference_directory / "long.mp4").stat()
    video_message = {
        "assets": [video.id],
        "content": video.content_hash,
        "version": video.version,
        "stamp": f"{video_stat.st_size}:{video_stat.st_mtime_ns}",
    }
    photo_ids = [asset.id for asset in assets.values()]
    messages = [
        {"assets": photo_ids, "content": None, "version": "", "stamp": "", "stretches": []},
        video_message | {"stretches": [0, 1, 2, 3]},
        video_message | {"stretches": [4]},
    ]
    with Celery(broker=broker.url, set_as_current=False) as app:
        for message in messages:
            app.send_task("scenefind.index", (library.name, message), queue="scenefind", ignore_result=True)
    wait_until(lambda: library.status()["pending"] == 0)
    assert snapshot_library(library) == snapshot_library(reference)


def test_index_resumes_after_broker_restart_loses_queue(create_preloaded_library, directory, broker, worker):
    library = create_preloaded_library(broker=broker.url, sweep_seconds=1)
    for number in range(30):  # More tasks than the worker prefetches.
        write_photo(directory / f"copy-{number}.jpg")
    worker.send_signal(signal.SIGSTOP)
    with ThreadPoolExecutor(1) as pool, redis.from_url(broker.url) as client:
        try:
            report_future = pool.submit(library.index, directory)
            wait_until(lambda: client.llen(QUEUE_NAME) > 5)
            broker.stop()
        finally:
            worker.send_signal(signal.SIGCONT)
        broker.start()
        assert get_nonzero_counts(report_future.result()) == {"added": 32}
    assert len(list_indexed_names(library)) == 32


def test_worker_memory_does_not_grow_with_file_count(create_preloaded_library, directory, broker, worker):
    library = create_preloaded_library(broker=broker.url)
    process = psutil.Process(worker.pid)
    rss_samples = []
    write_photo(directory / "new.jpg", 3)  # Not preloaded, so the worker loads the model.
    for copy_numbers in (range(60), range(60, 300)):
        for number in copy_numbers:
            shutil.copy(directory / "a.jpg", directory / f"copy-{number}.jpg")
        library.index(directory)
        rss_samples.append(process.memory_info().rss)
    assert library.status()["indexed"] == 303
    assert rss_samples[1] - rss_samples[0] < 50e6
    assert sum(member.memory_info().rss for member in (process, *process.children())) < 1.5e9


def test_index_raises_error_recorded_by_worker(create_preloaded_library, directory, broker, worker):
    library = create_preloaded_library(broker=broker.url, sweep_seconds=1)
    write_photo(directory / "new.jpg", 3)
    index_settings = {"index.blocks.write": True}
    library.store.engine.send_request("PUT", f"/{library.store.blobs.index}/_settings", index_settings)
    with pytest.raises(ServiceError, match=r"The workers cannot finish .* blocked"):
        library.index(directory)


@pytest.mark.parametrize(
    ("url", "error_type"),
    [
        ("redis://:hunter2@127.0.0.1:{port}/0", ServiceError),
        ("redis://user:hunter2/x@127.0.0.1:{port}/0", InputError),
        ("rediz://:hunter2@127.0.0.1:{port}/0", InputError),
        ("hunter2@127.0.0.1:{port}", InputError),
    ],
)
def test_index_reports_unusable_broker_without_password(create_library, directory, url, error_type):
    with pytest.raises(error_type, match="broker") as error_info:
        create_library(broker=url.format(port=find_free_port())).index(directory)
    assert "hunter2" not in str(error_info.value)
