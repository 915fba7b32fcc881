"""Measures how latency and recall change from 10,000 photos to more, on libraries derived from real photos."""

import random
import time
from pathlib import Path
from statistics import mean, median

import numpy as np

from bench.common import print_result, read_json_lines
from bench.derived import DerivedLibrary
from scenefind import Library
from scenefind.encoders.phrase_bank import load_phrases

TASKS = ("coco-pairs", "coco-negation", "coco-small", "flickr-captions")
ADJECTIVES = ("red", "white", "black", "blue", "small", "wooden", "old", "large")
QUERIES_PER_STYLE = 40


def sample_queries(data_directory: Path) -> dict[str, list[str]]:
    """Return queries by style: those of `TASKS`, two concepts of the phrase bank, and two phrases that have no tag."""
    generator = random.Random(1)
    queries_by_style = {}
    for name in TASKS:
        rows = read_json_lines(data_directory / "tasks" / f"{name}.jsonl")
        queries_by_style[name] = [row["query"] for row in generator.sample(rows, QUERIES_PER_STYLE)]
    queries_by_style["any two concepts"] = [
        " and ".join(generator.sample(load_phrases()["things"], 2)) for _ in range(QUERIES_PER_STYLE)
    ]
    queries_by_style["two concepts with adjectives"] = [
        " and ".join(f"the {generator.choice(ADJECTIVES)} {item.split(' ', 1)[-1]}" for item in text.split(" and "))
        for text in queries_by_style["coco-pairs"]
    ]
    return queries_by_style


def measure_recall(derived: DerivedLibrary, texts: list[str]) -> float:
    """Return the percentage of the exhaustive top 10 that searches return."""
    with derived.generate_features_on_demand():
        actual_ids = [{int(hit.id) for hit in derived.library.search(text, all=True).hits} for text in texts]
    expected_ids = [set(np.argsort(-derived.score_all_images(text))[:10].tolist()) for text in texts]
    return mean(10.0 * len(actual & expected) for actual, expected in zip(actual_ids, expected_ids, strict=True))


def time_cold_search(library: Library, text: str) -> float:
    """Return the milliseconds for a new sentence of cached fragments, with an empty feature cache."""
    cold_library = Library(library.name, engine=library.store.engine)
    context = cold_library.searcher.get_context()
    context.set_cache.get_taught_sets()
    cold_library.searcher.parse_query("a dog")  # Loads the tagger.
    start = time.perf_counter()
    if not cold_library.searcher.parse_query(text).is_list:
        context.space.encoder.embed_texts([text])  # The search finds the sentence in the encoder's cache.
    cold_library.search(text, all=True)
    return 1000 * (time.perf_counter() - start)


def run_benchmark(data_directory: Path, large_image_count: int) -> None:
    derived_libraries = [DerivedLibrary(f"derived-{count}", count) for count in (10_000, large_image_count)]
    for derived in derived_libraries:
        if not derived.library.store.vectors.get_live_generation():
            derived.write_indices()
    for style, texts in sample_queries(data_directory).items():
        recalls = [measure_recall(derived, texts) for derived in derived_libraries]
        latencies = [[time_cold_search(derived.library, text) for derived in derived_libraries] for text in texts]
        small_ms, large_ms = map(median, zip(*latencies, strict=True))
        print_result(style, recall=recalls, ms=[round(small_ms, 1), round(large_ms, 1)], ratio=large_ms / small_ms)
