"""Measures the gateway's ranking on the libraries `coco` and `flickr8k` of the evaluation data.

    python -m bench.gateway_quality DATA

1. `coco-pairs`: mAP through the gateway and through the CLI, with and without the score threshold.
2. Searchkit on an index that has only file names and a category.
3. Flickr8k with each photo's first caption as its title and its second as the query: keywords, images, and both.
"""

import argparse
from collections import Counter
from pathlib import Path
from statistics import mean

from bench.common import read_json_lines, run_cli
from bench.gateway_setup import API_KEY, BenchmarkClient, build_coco_documents, create_attached_library
from scenefind.plugin_config.server_settings import ServerSettings
from scenefind.plugin_config.settings import Settings
from scenefind.schemas.json_types import Json
from scenefind.server.runner import run_server
from tests.gateway.gateway_helpers import GatewayClient, run_javascript_client

DEPTH = 100


def compute_average_precision(file_names: list[str], task: Json) -> float:
    judged_names = [name for name in file_names if name not in task.get("ignore", ())]
    ranks = [rank for rank, name in enumerate(judged_names, 1) if name in task["relevant"]]
    return sum(hit_count / rank for hit_count, rank in enumerate(ranks, 1)) / len(task["relevant"])


def print_metrics(label: str, rankings: list[list[str]], tasks: list[Json]) -> None:
    pairs = list(zip(rankings, tasks, strict=True))
    mean_precision = mean(compute_average_precision(names, task) for names, task in pairs)
    recall_at_1 = mean(bool(names) and names[0] in task["relevant"] for names, task in pairs)
    print(f"{label:44} mAP {100 * mean_precision:.1f}  R@1 {100 * recall_at_1:.1f}", flush=True)


def measure_pairs(data_directory: Path, url: str, index: str) -> None:
    path = data_directory / "tasks/coco-pairs.jsonl"
    tasks = read_json_lines(path)
    for label, flags in (("CLI, --all", ["--all"]), ("CLI", [])):
        results = run_cli("search", "--library", "coco", "--queries", path, "-k", DEPTH, *flags)
        print_metrics(label, [[Path(hit["path"]).name for hit in result["hits"]] for result in results], tasks)
    query_builders = {
        "gateway, scenefind clause, no cut-off": lambda text: {"scenefind": {"query": text, "cut_off": False}},
        "gateway, scenefind clause": lambda text: {"scenefind": text},
        "gateway, multi_match": lambda text: {"multi_match": {"query": text, "fields": ["file"]}},
    }
    client = BenchmarkClient(url)
    for label, build_query in query_builders.items():
        print_metrics(label, [client.search_ids(index, build_query(task["query"]), DEPTH) for task in tasks], tasks)


def check_searchkit_facets(url: str, index: str, documents: dict[str, Json]) -> None:
    client = GatewayClient(url, f"Bearer {API_KEY}")
    options = {"kind": "searchkit", "index": index, "fields": ["file"]}
    for text in ("a dog and a frisbee", "a person"):
        result = run_javascript_client(client, **options, size=1000, query=text)
        assert result["facets"] == Counter(documents[document_id]["category"] for document_id in result["ids"])
        category, count = max(result["facets"].items(), key=lambda item: item[1])
        filtered_result = run_javascript_client(client, **options, size=200, query=text, category=category)
        assert (filtered_result["total"], filtered_result["facets"]) == (count, result["facets"])
        print(f"Searchkit, {text!r}: {result['total']} hits, with consistent facets: {result['facets']}")


def measure_hybrid_search(data_directory: Path, url: str, query_count: int) -> None:
    rows = read_json_lines(data_directory / "flickr8k.jsonl")
    documents = {Path(row["file"]).name: {"file": Path(row["file"]).name, "title": row["captions"][0]} for row in rows}
    tasks = [{"query": row["captions"][1], "relevant": [Path(row["file"]).name]} for row in rows[:query_count]]
    keyword_queries = [{"match": {"title": task["query"]}} for task in tasks]
    image_queries = [{"scenefind": {"query": task["query"], "cut_off": False}} for task in tasks]
    bypass_headers = {"authorization": f"Bearer {API_KEY}", "x-scenefind": "off"}
    with create_attached_library("flickr8k", data_directory / "flickr8k", documents) as library:
        for label, headers, queries in (
            ("keywords only", bypass_headers, keyword_queries),
            ("images only", None, image_queries),
            ("hybrid", None, keyword_queries),
        ):
            client = BenchmarkClient(url, headers)
            rankings = [client.search_ids(library.name, query, 10) for query in queries]
            print_metrics(f"captions as titles, {label}", rankings, tasks)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--captions", type=int, default=300, help="the number of queries for the hybrid search")
    arguments = parser.parse_args()
    documents = build_coco_documents(arguments.data)
    with run_server(Settings.load(), ServerSettings(port=0, api_key=API_KEY)) as server:
        with create_attached_library("coco", arguments.data / "coco", documents) as library:
            measure_pairs(arguments.data, server.url, library.name)
            check_searchkit_facets(server.url, library.name, documents)
        measure_hybrid_search(arguments.data, server.url, arguments.captions)


if __name__ == "__main__":
    main()
