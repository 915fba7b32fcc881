"""Indexers and workers that are killed at seeded writes, and concurrent runs."""

import random
import shutil
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from tests.indexer.helpers import snapshot_library, start_command, write_photo
from tests.services.server import wait_until

INDEXER_KILL_COUNT = 15
WORKER_KILL_COUNT = 5


@contextmanager
def start_process_killed_on_write(proxy, rng, max_write_count, *arguments, **setting_overrides):
    """Yield a command that receives SIGKILL at a random bulk request. The engine may or may not apply that request."""
    lock = threading.Lock()
    remaining_write_count = rng.randint(1, max_write_count)
    applies_last_write = rng.random() < 0.7

    def handle_write(body, forward_request):
        nonlocal remaining_write_count
        with lock:
            remaining_write_count -= 1
            if remaining_write_count > 0:
                return forward_request(body)
            if remaining_write_count == 0 and applies_last_write:
                forward_request(body)
            process.kill()

    proxy.on_write = handle_write
    with start_command(*arguments, url=proxy.url, **setting_overrides) as process:
        yield process
    with lock:
        remaining_write_count = -1


def mutate_directory(directory, iteration):
    """Copy, move, edit and delete one photo each."""
    photo_paths = sorted(path for path in directory.rglob("*.jpg") if path.stat().st_size)
    moved_path, edited_path, deleted_path = photo_paths[-3:]
    shutil.copy(moved_path, directory / f"copy-{iteration}.jpg")
    moved_path.rename(directory / f"moved-{iteration}.jpg")
    write_photo(edited_path, 4 + iteration)
    deleted_path.unlink()


def test_index_after_killed_indexers_matches_fault_free_run(
    create_library, create_preloaded_library, reference_directory, tmp_path, proxy
):
    directory = shutil.copytree(reference_directory, tmp_path / "media")
    library, expected_library = create_library(), create_preloaded_library()
    rng = random.Random(1)
    kill_count = 0
    while True:
        expected_library.index(directory)
        for _ in range(min(5, INDEXER_KILL_COUNT - kill_count)):
            with start_process_killed_on_write(proxy, rng, 5, "index", directory, library=library.name) as process:
                if process.wait(300) == 0:
                    break
            assert process.returncode == -signal.SIGKILL
            kill_count += 1
        library.index(directory)
        assert snapshot_library(library) == snapshot_library(expected_library)
        if kill_count == INDEXER_KILL_COUNT:
            return
        mutate_directory(directory, len(snapshot_library(library)["blobs"]))


def test_index_with_killed_workers_matches_fault_free_run(
    create_library, reference, reference_directory, proxy, valkey
):
    broker_url = valkey.replace("/0", "/7")
    library = create_library()
    rng = random.Random(2)
    setting_overrides = {"library": library.name, "broker": broker_url, "sweep_seconds": 0.25}
    with start_command("index", reference_directory, **setting_overrides) as indexer:
        for _ in range(WORKER_KILL_COUNT):
            with start_process_killed_on_write(proxy, rng, 3, "worker", broker=broker_url) as worker:
                assert worker.wait(300) == -signal.SIGKILL
        with start_command("worker", broker=broker_url):
            wait_until(lambda: indexer.poll() is not None, 300)
    assert indexer.returncode == 0
    assert snapshot_library(library) == snapshot_library(reference)


def test_concurrent_index_runs_match_single_run(
    create_library, create_preloaded_library, reference_directory, tmp_path
):
    directory = shutil.copytree(reference_directory, tmp_path / "media")
    library, expected_library = create_library(), create_preloaded_library()
    for iteration in range(3):
        expected_library.index(directory)
        with ThreadPoolExecutor(2) as pool:
            reports = list(pool.map(library.index, [directory] * 2))
        assert snapshot_library(library) == snapshot_library(expected_library)
        assert all(report.added + report.updated + report.moved + report.unchanged == 4 for report in reports)
        mutate_directory(directory, iteration)
