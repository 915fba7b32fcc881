"""Measures query latency and throughput over HTTP, for scenefind and the ONNX Runtime peer on the same index."""

import itertools
import random
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from statistics import median

import psutil
import urllib3

from bench.common import SCENEFIND_COMMAND, measure_seconds, print_result, run_cli
from tests.services.server import find_free_port

SUBJECTS = ["a man", "a woman", "a child", "a dog", "two people", "a cyclist", "an old man", "a girl"]
PREPOSITIONS = ["in front of", "behind", "on", "under", "inside", "by"]
LOCATIONS = ["a bus", "the grass", "a kitchen", "a wooden table", "the beach", "a red wall", "a tree", "the snow"]
ADJECTIVES = "small large dusty bright wet striped shiny old pale dark narrow tall round empty broken tidy"
NOUNS = "bench lamp boat kettle fence guitar basket tower carpet ladder bucket pillow wagon bridge mirror tent"
CLIENT_COUNT = 16
THROUGHPUT_QUERY_COUNT = 160


def generate_cached_fragment_queries() -> Iterator[str]:
    """Return distinct sentences that are composed of only 16 fragments."""
    sentences = [" ".join(words) for words in itertools.product(SUBJECTS, PREPOSITIONS, LOCATIONS)]
    return iter(random.Random(0).sample(sentences, len(sentences)))


def generate_new_fragment_queries() -> Iterator[str]:
    """Return sentences of two fragments each. No fragment is repeated."""
    phrases = [f"a {adjective} {noun}" for adjective in ADJECTIVES.split() for noun in NOUNS.split()]
    random.Random(0).shuffle(phrases)
    return (f"{first} behind {second}" for first, second in itertools.batched(phrases, 2))


@contextmanager
def run_http_server(*command: str) -> Iterator[tuple[urllib3.HTTPConnectionPool, psutil.Process]]:
    """Run `python -m COMMAND PORT`, and yield a client and the process once it answers searches."""
    port = find_free_port()
    with subprocess.Popen([sys.executable, "-m", *command, str(port)], stdout=subprocess.DEVNULL) as server:
        try:
            headers = {"Authorization": f"Bearer {run_cli('key')[0]['key']}"}
            pool = urllib3.HTTPConnectionPool("127.0.0.1", port, maxsize=CLIENT_COUNT, headers=headers)
            pool.request("GET", "/v1/search?q=ready", retries=urllib3.Retry(100, backoff_factor=0.2, backoff_max=1))
            yield pool, psutil.Process(server.pid)
        finally:
            server.terminate()


def time_search(pool: urllib3.HTTPConnectionPool, text: str) -> float:
    """Return the latency in milliseconds. The score threshold is off, so that all 10 hits are explained."""
    start = time.perf_counter()
    response = pool.request("GET", "/v1/search", fields={"q": text, "k": 10, "all": "true"})
    assert len(response.json()["hits"]) == 10, response.data
    return 1000 * (time.perf_counter() - start)


def time_command(*arguments: str) -> float:
    """Return the seconds of the fastest of three runs of a `scenefind` command."""
    command = [*SCENEFIND_COMMAND, *arguments]
    return min(measure_seconds(subprocess.run, command, check=True, capture_output=True) for _ in range(3))


def measure_server(*command: str) -> dict[str, float]:
    cached_queries = generate_cached_fragment_queries()
    new_queries = generate_new_fragment_queries()
    with run_http_server(*command) as (pool, process):
        for text in [*SUBJECTS, *LOCATIONS, *itertools.islice(cached_queries, 60)]:
            time_search(pool, text)
        metrics = {
            "cached fragments, ms": median(time_search(pool, text) for text in itertools.islice(cached_queries, 60)),
            "new fragments, ms": median(time_search(pool, text) for text in itertools.islice(new_queries, 50)),
        }
        start = time.perf_counter()
        with ThreadPoolExecutor(CLIENT_COUNT) as clients:
            list(clients.map(partial(time_search, pool), itertools.islice(cached_queries, THROUGHPUT_QUERY_COUNT)))
        metrics["queries per second"] = THROUGHPUT_QUERY_COUNT / (time.perf_counter() - start)
        return metrics | {"resident MB": process.memory_info().rss / 1e6}


def run_benchmark(library_name: str) -> None:
    serve_command = ("scenefind", "serve", "--library", library_name, "--port")
    peer_metrics = measure_server("bench.peers", f"scenefind-{library_name}-vectors")
    for name, value in measure_server(*serve_command).items():
        print_result(name, scenefind=value, onnx_runtime=peer_metrics[name], ratio=value / peer_metrics[name])
    search_arguments = ("search", "a dog on the grass", "--library", library_name)
    standalone_seconds = time_command(*search_arguments)
    with run_http_server(*serve_command):
        print_result(
            "command, seconds",
            help=time_command("--help"),
            search_without_server=standalone_seconds,
            search_with_server=time_command(*search_arguments),
        )
