"""Prints the figures of docs/papers.md.

    python -m bench.papers DATA CACHE [SECTION...] [--queries N]

It creates libraries named papers-*. `--ready NAME` uses the existing default-profile library NAME for that dataset.
"""

import argparse
import json
import os
import random
from collections.abc import Callable
from itertools import batched
from pathlib import Path
from statistics import mean

from bench import papers_ablations
from bench.common import print_result
from bench.papers_data import PaperDatasets, cache_model_outputs
from scenefind import Library
from scenefind.encoders.projection import IMAGE_FAMILY
from scenefind.training.captions import read_captions
from scenefind.training.dataset import compute_metrics
from scenefind.training.metrics import summarize_ranks
from scenefind.training.trainer import collect_examples
from scenefind.training.validation import score_pairs


def measure_recalls(name: str, datasets: PaperDatasets, library: Library, query_count: int) -> None:
    """Print the R@K of `Library.search` on evenly spaced queries of flickr-captions."""
    tasks = datasets.read_rows("tasks/flickr-captions")
    ranks = []
    for task in tasks[:: max(1, len(tasks) // query_count)]:
        file_names = [Path(hit.path).name for hit in library.search(task["query"], 10, all=True).hits]
        ranks.append(([rank for rank, file_name in enumerate(file_names, 1) if file_name in task["relevant"]], 1))
    recalls = {metric: value for metric, value in summarize_ranks(ranks, 10).items() if "@" in metric}
    print_result(name, **recalls, queries=len(ranks))


def measure_projection(datasets: PaperDatasets, profile: str, captions_path: Path | None, query_count: int) -> None:
    """Learn W on the training library, and search the test library with it."""
    projection_path = datasets.cache_directory / f"{profile}.safetensors"
    train_library = datasets.ensure_library(profile, "flickr8k-train")
    print_result("train", report=train_library.train(captions_path, output=projection_path, activate=False))
    library = datasets.ensure_library(profile, "flickr8k")
    initial_space = library.searcher.get_context().space
    encoder = initial_space.encoder
    captions = read_captions(library.store, datasets.directory / "tasks/flickr-captions.jsonl")
    pairs = collect_examples(library.store, encoder, captions)[IMAGE_FAMILY].build_dataset(encoder)
    library.rebuild(w=projection_path)
    try:
        for name, space in {"before": initial_space, "after": library.searcher.get_context().space}.items():
            print_result(f"{profile}, sentence only, {name}", **compute_metrics(score_pairs(space, pairs), pairs))
        measure_recalls(f"{profile} with W", datasets, library, query_count)
    finally:
        library.rebuild(w="none")


def measure_classic_profile(datasets: PaperDatasets, query_count: int) -> None:
    measure_projection(datasets, "classic", None, query_count)


def measure_label_free_search(datasets: PaperDatasets, query_count: int) -> None:
    os.environ["SCENEFIND_REFERENCE_LIBRARY"] = datasets.ensure_library("classic", "flickr8k-train").name
    measure_recalls("classic, label-free", datasets, datasets.ensure_library("classic", "flickr8k"), query_count)


def measure_default_profile(datasets: PaperDatasets, query_count: int) -> None:
    """Search with a W that is trained on two captions per photo, and without a W."""
    rows = (row | {"captions": row["captions"][:2]} for row in datasets.read_rows("flickr8k-train"))
    captions_path = datasets.cache_directory / "captions.jsonl"
    captions_path.write_text("\n".join(map(json.dumps, rows)))
    measure_projection(datasets, "default", captions_path, query_count)
    measure_recalls("default", datasets, datasets.ensure_library("default", "flickr8k"), query_count)


def measure_classification(datasets: PaperDatasets, query_count: int) -> None:
    library = datasets.ensure_library("default", "ucf101")
    label_by_name = {Path(row["file"]).name: row["label"] for row in datasets.read_rows("ucf101")}
    all_labels = sorted(set(label_by_name.values()))

    def compute_accuracy(labels: list[str]) -> float:
        pairs = ((label_by_name[Path(row["path"]).name], row["label"]) for row in library.classify(labels))
        return round(100 * mean(expected == actual for expected, actual in pairs if expected in labels), 1)

    accuracies = [compute_accuracy(random.Random(seed).sample(all_labels, 10)) for seed in range(20)]
    print_result("classify", mean=round(mean(accuracies), 1), min=min(accuracies), all=compute_accuracy(all_labels))


def measure_illustration(datasets: PaperDatasets, query_count: int) -> None:
    library = datasets.ensure_library("default", "flickr8k")
    id_by_name = {Path(asset.source).name: asset.id for asset in library.store.assets.scan_assets()}
    rows = datasets.read_rows("flickr8k")
    random.Random(0).shuffle(rows)
    is_correct = []
    for batch in batched(rows, 10):
        asset_ids = [id_by_name[Path(row["file"]).name] for row in batch]
        result = library.illustrate("\n\n".join(row["captions"][0] for row in batch), *sorted(asset_ids))
        is_correct += [asset_ids[item["paragraph"]] == item["id"] for item in result["media"]]
    print_result("illustrate", accuracy=round(100 * mean(is_correct), 1), photos=len(is_correct))


SECTIONS: dict[str, Callable[[PaperDatasets, int], None]] = {
    "classic": measure_classic_profile,
    "label_free": measure_label_free_search,
    "default": measure_default_profile,
    "classify": measure_classification,
    "illustrate": measure_illustration,
    "trained": papers_ablations.run_training_ablations,
    "fragments": papers_ablations.run_fragment_ablations,
    "msvd": papers_ablations.run_msvd_ablations,
    "ucf101": papers_ablations.run_ucf101_ablations,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("cache", type=Path)
    parser.add_argument("sections", nargs="*", choices=SECTIONS)
    parser.add_argument("--queries", type=int, default=2000)
    parser.add_argument("--ready", action="append", default=[])
    arguments = parser.parse_args()
    paper_datasets = PaperDatasets(arguments.data.absolute(), arguments.cache, arguments.ready)
    with cache_model_outputs(arguments.cache):
        for section in arguments.sections or SECTIONS:
            SECTIONS[section](paper_datasets, arguments.queries)
