"""Measures the latency that the gateway adds to a keyword search with facets and highlights, which it only forwards.

    python -m bench.gateway_overhead DATA

The index has one document for each caption of the evaluation data. `scenefind serve` runs in a separate process. Each
search is sent to the engine directly and through the gateway, in alternating order.
"""

import argparse
import json
import os
import random
import subprocess
from contextlib import suppress
from pathlib import Path
from statistics import median

import psutil
import requests

from bench.common import SCENEFIND_COMMAND, measure_seconds, read_json_lines
from bench.gateway_setup import API_KEY, BenchmarkClient
from scenefind import Library
from scenefind.schemas.json_types import Json
from tests.services.server import find_free_port, wait_until

INDEX = "gateway-overhead"
FACETS = ("category", "brand", "color")


def build_search_body(text: str) -> Json:
    """Return a request of the shape that Searchkit sends."""
    variants = ({"fuzziness": "AUTO:4,8"}, {"type": "bool_prefix"}, {"type": "phrase"})
    clauses = [{"multi_match": {"query": text, "fields": ["title"], **variant}} for variant in variants]
    return {
        "query": {"bool": {"should": clauses}},
        "aggs": {name: {"terms": {"field": name}} for name in FACETS} | {"price": {"stats": {"field": "price"}}},
        "highlight": {"fields": {"title": {}}},
        "size": 20,
    }


def compare_latency(
    label: str, direct_client: BenchmarkClient, gateway_client: BenchmarkClient, path: str, bodies: list[bytes]
) -> None:
    latencies: dict[BenchmarkClient, list[float]] = {direct_client: [], gateway_client: []}
    for index, body in enumerate(bodies):
        for client in (direct_client, gateway_client) if index % 2 else (gateway_client, direct_client):
            latencies[client].append(1000 * measure_seconds(client.post_body, path, body))
    # The first half warms up the JVM.
    direct_ms, gateway_ms = (median(values[len(values) // 2 :]) for values in latencies.values())
    overhead = gateway_ms / direct_ms - 1
    print(f"{label}: {direct_ms:.2f} ms direct, {gateway_ms:.2f} ms through the gateway, {overhead:+.1%}")


def is_ready(url: str) -> bool:
    with suppress(requests.ConnectionError):
        return requests.get(f"{url}/readyz", timeout=60).ok
    return False


def get_cpu_seconds(pid: int) -> float:
    times = psutil.Process(pid).cpu_times()
    return times.user + times.system


def run_benchmark(data_directory: Path, search_count: int) -> None:
    engine = Library().store.engine
    generator = random.Random(0)
    titles = [
        caption
        for name in ("coco", "flickr8k")
        for row in read_json_lines(data_directory / f"{name}.jsonl")
        for caption in row["captions"]
    ]
    documents = (
        {"title": title, "price": generator.randrange(500)}
        | {name: f"{name} {generator.randrange(30)}" for name in FACETS}
        for title in titles
    )
    texts = [" ".join(generator.choice(titles).split()[1:3]) for _ in range(search_count)]
    bodies = [json.dumps(build_search_body(text)).encode() for text in texts]
    mappings = {"properties": {name: {"type": "keyword"} for name in FACETS}}
    engine.send_request("PUT", f"/{INDEX}", {"mappings": mappings})
    port = find_free_port()
    url = f"http://127.0.0.1:{port}"
    command = [*SCENEFIND_COMMAND, "serve", "--port", str(port)]
    with subprocess.Popen(command, env=os.environ | {"SCENEFIND_API_KEY": API_KEY}) as server:
        try:
            engine.write_bulk((({"index": {"_index": INDEX}}, document) for document in documents), refresh=True)
            wait_until(lambda: is_ready(url))
            direct_client = BenchmarkClient(engine.url, engine.get_auth_headers())
            gateway_client = BenchmarkClient(url, None if engine.is_local else direct_client.headers)
            initial_cpu_seconds = get_cpu_seconds(server.pid)
            label = f"_search, {len(titles):,} documents"
            compare_latency(label, direct_client, gateway_client, f"/{INDEX}/_search", bodies)
            msearch_bodies = [b'{"index":"%s"}\n%s\n' % (INDEX.encode(), body) for body in bodies]
            compare_latency("_msearch", direct_client, gateway_client, "/_msearch", msearch_bodies)
            cpu_seconds = get_cpu_seconds(server.pid) - initial_cpu_seconds
            print(f"Gateway CPU time: {1000 * cpu_seconds / (2 * search_count):.2f} ms per request")
        finally:
            server.terminate()
            engine.send_request("DELETE", f"/{INDEX}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--searches", type=int, default=2000)
    arguments = parser.parse_args()
    run_benchmark(arguments.data, arguments.searches)
