"""Measures the gateway's recall of the exhaustive top 10 under filters, on a library from `bench.derived`.

python -m bench.derived derived-100000 100000
python -m bench.gateway_filters DATA/tasks/coco-pairs.jsonl DATA/tasks/flickr-captions.jsonl
"""

import argparse
from pathlib import Path

import numpy as np

from bench.common import read_json_lines
from bench.derived import DerivedLibrary
from bench.gateway_setup import API_KEY, BenchmarkClient
from scenefind import Library
from scenefind.plugin_config.server_settings import ServerSettings
from scenefind.server.runner import run_server


def measure_recalls(client: BenchmarkClient, derived: DerivedLibrary, text: str, draw_limits: list[int]) -> list[float]:
    """Return the recall under each filter. A hit counts if it ties with the tenth best in five significant digits."""
    scores = derived.score_all_images(text)
    recalls = []
    for draw_limit in draw_limits:
        clause = {"scenefind": {"query": text, "cut_off": False}}
        query = {"bool": {"must": clause, "filter": {"range": {"draw": {"lt": draw_limit}}}}}
        indices = [int(hit_id) for hit_id in client.search_ids(derived.library.name, query, 10)]
        assert (derived.draws[indices] < draw_limit).all()
        tenth_score = np.sort(scores[derived.draws < draw_limit])[-10]
        recalls.append(float((scores[indices] >= tenth_score * (1 - 1e-5)).sum()) / 10)
    return recalls


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tasks", type=Path, nargs="+")
    parser.add_argument("--library", default="derived-100000")
    parser.add_argument("--queries", type=int, default=20, help="the number of evenly spaced queries from each task")
    parser.add_argument(
        "--selectivity", type=int, nargs="+", default=[500, 100, 10, 1], help="documents per thousand that pass"
    )
    arguments = parser.parse_args()
    library = Library(arguments.library)
    derived = DerivedLibrary(library.name, library.store.engine.send_request("GET", f"/{library.name}/_count")["count"])
    server_settings = ServerSettings(port=0, api_key=API_KEY)
    with derived.generate_features_on_demand(), run_server(library.settings, server_settings) as server:
        for path in arguments.tasks:
            texts = [task["query"] for task in read_json_lines(path)]
            texts = texts[:: max(1, len(texts) // arguments.queries)][: arguments.queries]
            rows = [
                measure_recalls(BenchmarkClient(server.url), derived, text, arguments.selectivity) for text in texts
            ]
            summary = ", ".join(
                f"{draw_limit / 10:g}% pass: {recall:.3f}"
                for draw_limit, recall in zip(arguments.selectivity, np.mean(rows, axis=0), strict=True)
            )
            print(f"{path.stem}, {len(texts)} queries, {derived.image_count:,} documents. {summary}", flush=True)


if __name__ == "__main__":
    main()
