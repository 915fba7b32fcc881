"""The ablations of docs/papers.md. They run on arrays, through the functions that training and search use."""

import random
from functools import cache
from pathlib import Path

import numpy as np

from bench.common import print_result
from bench.papers_data import PaperDatasets, PhotoActivations
from scenefind.artifacts.conda import ensure_spacy_model
from scenefind.encoders.base import Encoder
from scenefind.encoders.classic.classic_encoder import select_layer
from scenefind.encoders.classic.text_encoders import TEXT_REPRESENTATIONS
from scenefind.encoders.space import EmbeddingSpace
from scenefind.query.parsing.normalization import normalize_query
from scenefind.query.parsing.parser import parse_query
from scenefind.query.parsing.tagger import load_tagger
from scenefind.query.reference_pool import ReferencePool
from scenefind.query.text_encoding import encode_parsed_query
from scenefind.ranking.formula import score_frames
from scenefind.ranking.segments import SegmentFeatures
from scenefind.schemas.features import Features
from scenefind.schemas.json_types import Json
from scenefind.training.dataset import PairDataset, compute_metrics
from scenefind.training.metrics import summarize_ranks
from scenefind.training.trainer import TrainingExamples
from scenefind.training.validation import TrainingMethod, score_pairs, split_dataset

DEFAULT_LAYER = "fc7_relu"
OTHER_LAYERS = ("fc7", "fc6_relu", "fc6")
_CANDIDATE_COUNT = 30
_parse_query_cached = cache(parse_query)


def run_training_ablations(datasets: PaperDatasets, query_count: int) -> None:
    """Score the sentence against the global embedding, varying the layer, the loss and the text representation."""
    train_activations = datasets.compute_activations("flickr8k-train")
    test_activations = datasets.compute_activations("flickr8k")
    cases = [(layer, "sentences", "contrastive") for layer in (DEFAULT_LAYER, *OTHER_LAYERS)]
    cases += [(DEFAULT_LAYER, "sentences", "margin")]
    cases += [(DEFAULT_LAYER, name, "contrastive") for name in TEXT_REPRESENTATIONS if name != "sentences"]
    for layer, representation, loss in cases:
        encoder = datasets.get_classic_encoder(representation)
        train_examples = _build_examples(datasets.read_rows("flickr8k-train"), train_activations, layer, 5)
        test_examples = _build_examples(datasets.read_rows("flickr8k"), test_activations, layer, 2)
        train_pairs, test_pairs = train_examples.build_dataset(encoder), test_examples.build_dataset(encoder)
        metrics = _train_and_evaluate(encoder, train_pairs, test_pairs, "average", loss=loss)
        print_result(f"{layer} {representation} {loss}", **_select_recalls(metrics["text_to_media"]))


def run_fragment_ablations(datasets: PaperDatasets, query_count: int) -> None:
    """Search label-free, varying the set pooling, the number of proposals and the layer."""
    train_activations = datasets.compute_activations("flickr8k-train")
    test_activations = datasets.compute_activations("flickr8k")
    captions = [row["captions"] for row in datasets.read_rows("flickr8k-train")]
    cases = [(DEFAULT_LAYER, 19, pooling) for pooling in ("G", "P", "T", "max")]
    cases += [(DEFAULT_LAYER, proposal_count, "G") for proposal_count in (0, 4, 9)]
    cases += [(layer, 19, "G") for layer in OTHER_LAYERS]
    for layer, proposal_count, pooling in cases:
        embeddings = np.stack([select_layer(activations[:, 0], layer) for _, activations in train_activations])
        pool = ReferencePool(embeddings, captions, pooling)
        space = EmbeddingSpace(datasets.get_classic_encoder())
        space.get_references = lambda pool=pool: pool
        segments = [_build_segment(photo, space, layer, proposal_count) for photo in test_activations]
        print_result(f"{layer} {proposal_count} {pooling}", **_measure_recalls(datasets, space, segments, query_count))


def run_msvd_ablations(datasets: PaperDatasets, query_count: int) -> None:
    """Print the mean of five splits, each of which holds out a fifth of the clips."""
    examples = datasets.load_classic_examples("msvd")
    for representation in TEXT_REPRESENTATIONS:
        encoder = datasets.get_classic_encoder(representation)
        pairs = examples.build_dataset(encoder)
        for pooling in ("average", "pyramid"):
            runs = []
            for seed in range(5):
                train_pairs, test_pairs = map(pairs.select_items, split_dataset(list(examples.frames), seed))
                runs.append(_train_and_evaluate(encoder, train_pairs, test_pairs, pooling, seed=seed))
            means = {
                direction: {name: round(float(np.mean([run[direction][name] for run in runs])), 1) for name in metrics}
                for direction, metrics in runs[0].items()
            }
            sizes = {"clips": len(test_pairs.frames), "captions": len(test_pairs.texts)}
            print_result(f"msvd {representation} {pooling}", **sizes, **means)


def run_ucf101_ablations(datasets: PaperDatasets, query_count: int) -> None:
    """Print the mean of ten samples of ten classes that are excluded from training."""
    examples = datasets.load_classic_examples("ucf101")
    for representation in ("sentences", "words"):
        encoder = datasets.get_classic_encoder(representation)
        pairs = examples.build_dataset(encoder)
        for pooling in ("average", "pyramid"):
            accuracies = []
            for seed in range(10):
                is_held_out = np.isin(pairs.relevance.indices, random.Random(seed).sample(range(len(pairs.texts)), 10))
                train_pairs = pairs.select_items(np.flatnonzero(~is_held_out))
                test_pairs = pairs.select_items(np.flatnonzero(is_held_out))
                metrics = _train_and_evaluate(encoder, train_pairs, test_pairs, pooling, seed=seed)
                accuracies.append(metrics["media_to_text"]["r@1"])
            name = f"ucf101 {representation} {pooling}"
            print_result(name, mean=round(float(np.mean(accuracies)), 1), sd=round(float(np.std(accuracies)), 1))


def _select_recalls(metrics: dict[str, float]) -> dict[str, float]:
    return {name: metrics[name] for name in ("r@1", "r@5", "r@10")}


def _build_examples(
    rows: list[Json], photos: list[PhotoActivations], layer: str, caption_count: int
) -> TrainingExamples:
    examples = TrainingExamples()
    for row, (_, activations) in zip(rows, photos, strict=True):
        examples.frames[row["file"]] = select_layer(activations[:, :1], layer)
        examples.captions[row["file"]] = set(map(normalize_query, row["captions"][:caption_count]))
    return examples


def _build_segment(photo: PhotoActivations, space: EmbeddingSpace, layer: str, proposal_count: int) -> SegmentFeatures:
    boxes, activations = photo
    regions = select_layer(activations[:, : proposal_count + 1], layer)
    features = Features.from_frame(regions[0], regions, boxes[: proposal_count + 1], (0, 0, 0))
    return SegmentFeatures.from_features(features, space)


def _train_and_evaluate(
    encoder: Encoder,
    train_pairs: PairDataset,
    test_pairs: PairDataset,
    pooling: str,
    *,
    loss: str = "contrastive",
    seed: int = 0,
) -> Json:
    space = EmbeddingSpace(encoder, TrainingMethod(encoder, pooling, loss, seed).learn_projection(train_pairs))
    return compute_metrics(score_pairs(space, test_pairs), test_pairs)


def _measure_recalls(
    datasets: PaperDatasets, space: EmbeddingSpace, segments: list[SegmentFeatures], query_count: int
) -> dict[str, float]:
    """Retrieve the nearest `segments` by their k-NN vector, and rerank them with the score formula."""
    index_by_name = {Path(row["file"]).name: index for index, row in enumerate(datasets.read_rows("flickr8k"))}
    tasks = datasets.read_rows("tasks/flickr-captions")
    tagger = load_tagger(ensure_spacy_model(datasets.settings))
    knn_vectors = space.project_images(np.concatenate([segment.context_embeddings for segment in segments]))
    ranks = []
    for task in tasks[:: len(tasks) // query_count]:
        query = encode_parsed_query(_parse_query_cached(task["query"], tagger), space)
        indices = np.argsort(-(knn_vectors @ query.knn_vector))[:_CANDIDATE_COUNT]
        scores = score_frames([segments[i] for i in indices], [frozenset()] * len(indices), query, space.ranking)
        order = indices[np.argsort(-np.concatenate(scores))]
        ranks.append(((np.flatnonzero(order == index_by_name[task["relevant"][0]]) + 1).tolist(), 1))
    return _select_recalls(summarize_ranks(ranks, 10))
