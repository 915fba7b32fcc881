"""Measures ranking quality on labeled data, with the real engine.

usage: python -m bench.ranking DATA [SECTION...]    with the sections tasks, ablations, cutoff, moments and sets

DATA contains the directories coco, flickr8k, flickr8k-train and msrvtt, and tasks/*.jsonl with lines of
{"query", "relevant", "ignore"}. Each directory is indexed into a library of its name, which is not deleted.
"""

import random
import sys
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from statistics import mean

import av
import numpy as np

from bench.common import print_result, read_json_lines
from bench.labeled_data import (
    DEPTH,
    LabeledData,
    compute_metrics,
    list_judged_names,
    list_relevant_ranks,
    rank_candidates,
)
from bench.peers import locate_texts_with_peer
from scenefind import Library
from scenefind.indexer.fragment_sets.computation import compute_fragment_set
from scenefind.indexer.fragment_sets.image_sources import ReferenceImage
from scenefind.indexer.fragment_sets.scheduler import create_set_builder
from scenefind.query.rerank import Candidate, ScoredHit, score_candidates
from scenefind.query.selection import apply_threshold
from scenefind.schemas.json_types import Json
from scenefind.storage.blob_index import build_features_key
from scenefind.training.metrics import summarize_ranks

OBJECT_TASKS = ("coco-pairs", "coco-negation", "coco-small", "coco-objects")
LIBRARY_BY_TASK = dict.fromkeys(OBJECT_TASKS, "coco") | {"flickr-captions": "flickr8k", "msrvtt-captions": "msrvtt"}
# By name, the overrides of the query's `ScoreWeights` and of the `RankingParameters`.
ABLATIONS: dict[str, tuple[dict[str, float], dict[str, float]]] = {
    "no fragments": ({"fragments": 0}, {}),
    "no sentence": ({"sentence": 0, "hub": 0}, {}),
    "no hub bias": ({"hub": 0}, {}),
    "no saturation": ({}, {"presence_threshold": 1}),
    "best region only": ({}, {"top_k_mean_weight": 0}),
    "no negation": ({}, {"negation_weight": 0}),
}
INVENTED_NAME = "our snorlip"


def measure_tasks(data: LabeledData) -> None:
    """Print the ranking metrics, the F1 after the threshold, and how often a top 10 hit passes the threshold."""
    for task_name, library_name in LIBRARY_BY_TASK.items():
        rows = data.read_task(task_name)
        rankings = [rank_candidates(data.get_library(library_name), row["query"]) for row in rows]
        f1_scores, passes_threshold = [], []
        for row, scored_hits in zip(rows, rankings, strict=True):
            matching_hits = apply_threshold(scored_hits)
            true_positive_count = len(list_relevant_ranks(row, matching_hits))
            f1_scores.append(
                200 * true_positive_count / (len(list_judged_names(row, matching_hits)) + len(row["relevant"]))
            )
            if any(rank <= 10 for rank in list_relevant_ranks(row, scored_hits)):
                passes_threshold.append(true_positive_count > 0)
        print_result(
            task_name,
            **compute_metrics(rows, rankings),
            f1=round(mean(f1_scores), 1),
            passes_threshold=round(100 * mean(passes_threshold), 1),
        )


def measure_ablations(data: LabeledData) -> None:
    """Remove one term of the formula at a time, and rescore the candidates of the default configuration."""
    for task_name, library_name in LIBRARY_BY_TASK.items():
        rows = data.read_task(task_name)
        library = data.get_library(library_name)
        default_rankings = [rank_candidates(library, row["query"]) for row in rows]
        rankings_by_name = {
            "default": default_rankings,
            "sentence only": [rank_candidates(library, row["query"], sentence_only=True) for row in rows],
        }
        for name, overrides in ABLATIONS.items():
            rankings_by_name[name] = [rescore_hits(scored_hits, *overrides) for scored_hits in default_rankings]
        metric = "map" if library_name == "coco" else "r@1"
        values = {name: compute_metrics(rows, rankings)[metric] for name, rankings in rankings_by_name.items()}
        print_result(f"ablation {task_name}", **values)


def measure_threshold(data: LabeledData) -> None:
    """Print how often a query for an absent concept returns no hits. Several libraries represent their union."""
    lines = Path(__file__).with_name("absent_queries.txt").read_text().splitlines()
    queries = [line for line in lines if not line.startswith("#")]
    photo_libraries = [data.get_library(name) for name in ("coco", "flickr8k", "flickr8k-train")]
    small_library = Library("bench-ten")
    with tempfile.TemporaryDirectory() as directory:
        for path in random.Random(0).sample(sorted((data.directory / "coco").iterdir()), 10):
            (Path(directory) / path.name).symlink_to(path)
        small_library.index(directory)
        for size, libraries in {10: [small_library], 615: photo_libraries[:1], 3615: photo_libraries}.items():
            false_positives = [query for query in queries if any(library.search(query).hits for library in libraries)]
            empty_percentage = 100 - 100 * len(false_positives) / len(queries)
            print_result(f"absent at {size}", empty=empty_percentage, false_positives=false_positives)
        small_library.delete()
    is_empty = [not photo_libraries[0].search(row["query"]).hits for row in data.read_task("coco-absent")]
    print_result("coco-absent", empty=100 * mean(is_empty))


def measure_moments(data: LabeledData) -> None:
    """Search 100 clips as separate files, and concatenated into one video, which the peer searches too."""
    rows = random.Random(0).sample(data.read_task("msrvtt-captions"), 100)
    texts = [row["query"] for row in rows]
    clip_paths = [data.directory / "msrvtt" / row["relevant"][0] for row in rows]
    clip_names = {path.name for path in clip_paths}
    separate_count = 0
    for text, path in zip(texts, clip_paths, strict=True):
        hit_names = (Path(hit.path).name for hit in data.get_library("msrvtt").search(text, 300, all=True).hits)
        separate_count += next(name for name in hit_names if name in clip_names) == path.name

    library = Library("bench-joined")
    with tempfile.TemporaryDirectory() as directory:
        video_path = Path(directory) / "joined.mp4"
        end_times = concatenate_clips(clip_paths, video_path)
        library.index(directory)
        hits = [library.search(text, 1, all=True).hits[0] for text in texts]
        bytes_per_minute = measure_stored_bytes(library) / end_times[-1] * 60
        library.delete()
        peer_times = locate_texts_with_peer(video_path, texts)

    def count_times_in_clip(times: list[float] | np.ndarray, side: str = "right") -> int:
        return int((np.searchsorted(end_times, times, side) == np.arange(len(rows))).sum())

    peer_counts = {name: count_times_in_clip(times) for name, times in peer_times.items()}
    print_result("moments, one frame per second in fp32", **peer_counts)
    print_result(
        "moments",
        separate=separate_count,
        peak_in_clip=count_times_in_clip([hit.time for hit in hits]),
        middle_in_clip=count_times_in_clip([(hit.start + hit.end) / 2 for hit in hits], "left"),
        bytes_per_minute=round(bytes_per_minute),
    )


def measure_fragment_sets(data: LabeledData) -> None:
    rows = [row for row in data.read_task("coco-objects") if len(row["relevant"]) >= 10]
    generator = random.Random(0)
    measure_set_quality(data.get_library("coco"), rows, generator)
    measure_taught_names(data, generator.sample(rows, 20))


def measure_set_quality(library: Library, rows: list[Json], generator: random.Random) -> None:
    """Print how well self-similarity separates coherent sets from sets in which half of the images are unrelated."""
    from sklearn.metrics import roc_auc_score

    context = library.searcher.get_context()
    statistics = create_set_builder(library.store, library.searcher).corpus_statistics
    key_by_name = {
        Path(asset.source).name: build_features_key(str(asset.content_hash), context.generation.encoder, 0)
        for asset in library.store.assets.scan_assets()
    }
    segments = context.feature_cache.get_segments(key_by_name.values())
    qualities = []
    for row in rows:
        half_size = min(20, len(row["relevant"])) // 2
        unrelated_names = sorted(set(key_by_name) - set(row["relevant"]))
        coherent_names = generator.sample(row["relevant"], 2 * half_size)
        mixed_names = generator.sample(row["relevant"], half_size) + generator.sample(unrelated_names, half_size)
        for names in (coherent_names, mixed_names):
            images = [ReferenceImage(segments[key_by_name[name]].features) for name in names]
            qualities.append(compute_fragment_set("", "", images, statistics, np.ones(768), 0).quality)
    print_result("set quality", auc=float(roc_auc_score([1, 0] * len(rows), qualities)), sets=len(qualities))
    print_result("storage", bytes_per_photo=round(measure_stored_bytes(library) / len(key_by_name)))


def measure_taught_names(data: LabeledData, rows: list[Json]) -> None:
    """Teach an invented name from the five largest instances of a concept, and compare it with the real name."""
    library = data.get_library("coco")
    objects_by_name = {Path(row["file"]).name: row["objects"] for row in read_json_lines(data.directory / "coco.jsonl")}
    invented_ranks, real_ranks = [], []
    for row in rows:
        areas = {name: compute_largest_area(objects_by_name[name], row["query"]) for name in row["relevant"]}
        examples = sorted(areas, key=areas.__getitem__, reverse=True)[:5]
        held_out = {"relevant": set(row["relevant"]) - set(examples), "ignore": [*examples, *row.get("ignore", ())]}
        library.teach(INVENTED_NAME, *(data.directory / "coco" / name for name in examples))
        for ranks, text in ((invented_ranks, INVENTED_NAME), (real_ranks, row["query"])):
            ranks.append((list_relevant_ranks(held_out, rank_candidates(library, text)), len(held_out["relevant"])))
        library.unteach(INVENTED_NAME)
    print_result(
        "taught names",
        invented_name=summarize_ranks(invented_ranks, DEPTH),
        real_name=summarize_ranks(real_ranks, DEPTH),
    )


def rescore_hits(
    scored_hits: list[ScoredHit], weight_overrides: dict[str, float], ranking_overrides: dict[str, float]
) -> list[ScoredHit]:
    candidates = {
        id(item.segment): Candidate(item.hit.id, item.hit.path, item.hit.kind, item.segment) for item in scored_hits
    }
    query, ranking = scored_hits[0].query, scored_hits[0].ranking
    query = replace(query, weights=replace(query.weights, **weight_overrides))
    return score_candidates(list(candidates.values()), query, replace(ranking, **ranking_overrides))


def compute_largest_area(objects: list[Json], query: str) -> float:
    boxes = (item["box"] for item in objects if query.endswith(item["name"]))
    return max(((right - left) * (bottom - top) for left, top, right, bottom in boxes), default=0)


def concatenate_clips(clip_paths: list[Path], output_path: Path) -> list[int]:
    """Write the clips as one video at one frame per second, and return the end time of each."""
    end_times = []
    frame_count = 0
    with av.open(str(output_path), "w") as container:
        stream = container.add_stream("libx264", rate=1, options={"crf": "15", "preset": "veryfast"})
        stream.codec_context.width, stream.codec_context.height = 320, 240
        for path in clip_paths:
            with av.open(str(path)) as clip:
                for frame in clip.decode(video=0):
                    container.mux(stream.encode(av.VideoFrame.from_image(frame.to_image().resize((320, 240)))))
                    frame_count += 1
            end_times.append(frame_count)
        container.mux(stream.encode())
    return end_times


def measure_stored_bytes(library: Library) -> int:
    """Return the disk size of the three indices, minus the Base64 size of the thumbnails."""
    store = library.store
    total_bytes = 0
    for index in (store.assets.index, store.blobs.index, store.vectors.alias):
        store.engine.send_request("POST", f"/{index}/_forcemerge", params={"max_num_segments": 1})
        store.engine.send_request("POST", f"/{index}/_flush")
        store.engine.send_request("POST", f"/{index}/_refresh")
        statistics = store.engine.send_request("GET", f"/{index}/_stats/store")
        total_bytes += statistics["_all"]["primaries"]["store"]["size_in_bytes"]
    features_clause = {"wildcard": {"id": f"*:{store.get_generation().encoder}:*"}}
    body = {"query": {"bool": {"must_not": features_clause}}, "size": 200}
    thumbnails = store.engine.scan_hits(store.blobs.index, body, "id")
    return total_bytes - sum(len(hit["_source"]["data"]) for hit in thumbnails)


SECTIONS: dict[str, Callable[[LabeledData], None]] = {
    "tasks": measure_tasks,
    "ablations": measure_ablations,
    "cutoff": measure_threshold,
    "moments": measure_moments,
    "sets": measure_fragment_sets,
}

if __name__ == "__main__":
    labeled_data = LabeledData(Path(sys.argv[1]))
    for section in sys.argv[2:] or SECTIONS:
        SECTIONS[section](labeled_data)
