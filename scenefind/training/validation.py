"""Trains the W of one encoder family, and evaluates it on a validation set. It needs no engine."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from hashlib import sha256

import numpy as np

from scenefind.encoders.base import Encoder
from scenefind.encoders.pooling import pool_frames
from scenefind.encoders.projection import Projection
from scenefind.encoders.space import EmbeddingSpace
from scenefind.errors import InputError
from scenefind.linalg import normalize_vectors
from scenefind.ranking.formula import compute_sentence_term
from scenefind.schemas.json_types import Json
from scenefind.training.checkpoints import Checkpoint, compute_content_digest
from scenefind.training.dataset import PairDataset, compute_metrics, compute_reciprocal_ranks
from scenefind.training.optimizer import fit_projection

_VALIDATION_FRACTION = 0.2
_TUNING_FRACTION = 1 / 3
_MIN_VALIDATION_SIZE = 3
_MAX_VALIDATION_SIZE = 1000
_CAPTION_SAMPLE_SIZE = 4000
_ITEM_SAMPLE_SIZE = 500
_CAPTIONS_PER_SCENE = 8
_WEIGHT_DECAY_SCALES = (1, 0.1, 0.01)


@dataclass(frozen=True)
class TrainingMethod:
    """The encoder and the options that determine W for a dataset."""

    encoder: Encoder
    pooling: str
    loss: str
    seed: int
    weight_decay_scale: float = 1

    def learn_projection(self, pairs: PairDataset) -> Projection:
        """Fit W to `pairs`, with no score shift. Raises `InputError` if they have fewer than 2 distinct texts."""
        if len(pairs.texts) < 2:
            raise InputError("All captions are identical. Training requires at least 2 distinct captions.")
        parameters = self.encoder.profile.training
        pooled_vectors = np.stack([pool_frames(frames, self.pooling) for frames in pairs.frames])
        w = fit_projection(
            pooled_vectors,
            pairs,
            hyperparameters=parameters.hyperparameters[self.loss],
            loss=self.loss,
            seed=self.seed,
            weight_decay_scale=self.weight_decay_scale,
        )
        sampled_texts = np.random.default_rng(self.seed).permutation(pairs.texts)[:_CAPTION_SAMPLE_SIZE]
        if parameters.target_score_std:
            score_std = float((pooled_vectors[:_ITEM_SAMPLE_SIZE] @ w @ sampled_texts.T).std())
            w *= parameters.target_score_std / max(score_std, 1e-9)
        scene_vectors = _average_neighbors(sampled_texts)
        if phrase_bank := self.encoder.phrase_bank:
            scene_vectors = np.concatenate([scene_vectors, phrase_bank.scene_vectors])
        return Projection(w, scene_vectors.astype(np.float16).astype(np.float32), score_shift=np.zeros(1))


@dataclass(frozen=True, kw_only=True)
class TrainingResult:
    """The outcome of `train_and_validate`."""

    projection: Projection
    """W as trained on all pairs."""
    checkpoint: Checkpoint
    """W as trained without the validation set."""
    report: Json
    """The validation metrics of the baseline (`before`) and of the checkpoint (`after`)."""


def train_and_validate(
    method: TrainingMethod,
    pairs: PairDataset,
    content_hashes: Sequence[str],
    active_space: EmbeddingSpace,
    active_checkpoint: Checkpoint | None = None,
) -> TrainingResult:
    """Validate `method` on a split of `pairs`, whose items have `content_hashes`, and then train W on all of them.

    The W of `active_space` may have been trained on any pair, so the baseline is its `active_checkpoint`, evaluated on
    files outside that checkpoint's training set. Without enough such files, the baseline is the encoder with no W.
    """
    train_indices, validation_indices = split_dataset(content_hashes, method.seed)
    baseline = EmbeddingSpace(method.encoder)
    if active_checkpoint:
        order = np.concatenate([validation_indices, train_indices])
        eligible_indices = active_checkpoint.select_validation_indices(content_hashes, order, len(validation_indices))
        if len(eligible_indices) >= max(_MIN_VALIDATION_SIZE, len(validation_indices) / 2):
            baseline = EmbeddingSpace(method.encoder, active_checkpoint.projection)
            train_indices = order[~np.isin(order, eligible_indices)]
            validation_indices = eligible_indices
    train_pairs = pairs.select_items(train_indices)
    validation_pairs = pairs.select_items(validation_indices)

    method = _tune_weight_decay(method, train_pairs)
    checkpoint = Checkpoint(
        projection=method.learn_projection(train_pairs),
        train_digests=frozenset(compute_content_digest(content_hashes[index]) for index in train_indices),
        validation_digests=frozenset(compute_content_digest(content_hashes[index]) for index in validation_indices),
    )
    baseline_scores = score_pairs(baseline, validation_pairs)
    scores = score_pairs(EmbeddingSpace(method.encoder, checkpoint.projection), validation_pairs)

    # A label-free baseline has random scores, which any W exceeds half of the time, so it requires a larger gain.
    standard_errors = 2 if baseline.is_label_free else 1
    is_improved = _has_significant_gain(scores, baseline_scores, validation_pairs, standard_errors)
    if not is_improved and active_space.projection and not baseline.projection:
        # Training on the validation files can only have raised the active W's scores, so a gain over them is valid.
        active_scores = score_pairs(active_space, validation_pairs)
        is_improved = _has_significant_gain(scores, active_scores, validation_pairs, standard_errors=2)

    report = {
        "assets": len(pairs.frames),
        "captions": pairs.relevance.nnz,
        "held_out": len(validation_pairs.frames),
        "restraint": method.weight_decay_scale,
        "baseline": "active_w" if baseline.projection else "no_w",
        "before": compute_metrics(baseline_scores, validation_pairs),
        "after": compute_metrics(scores, validation_pairs),
        "improved": is_improved,
    }
    score_shift = _compute_score_shift(method.encoder, scores, validation_pairs)
    projection = replace(method.learn_projection(pairs), score_shift=score_shift)
    return TrainingResult(projection=projection, checkpoint=checkpoint, report=report)


def split_dataset(
    content_hashes: Sequence[str], seed: int, validation_fraction: float = _VALIDATION_FRACTION
) -> tuple[np.ndarray, np.ndarray]:
    """Return the training indices and the validation indices of `content_hashes`.

    Files are ordered by a seeded hash, so the split is stable as a library grows.
    """
    order = np.argsort([sha256(f"{seed}:{content_hash}".encode()).hexdigest() for content_hash in content_hashes])
    validation_size = min(max(round(len(order) * validation_fraction), _MIN_VALIDATION_SIZE), _MAX_VALIDATION_SIZE)
    return order[validation_size:], order[:validation_size]


def score_pairs(space: EmbeddingSpace, pairs: PairDataset) -> np.ndarray:
    """Return (items, texts): the sentence term of the search score. In a label-free `space`, the scores are random."""
    if space.is_label_free:
        return np.random.default_rng(0).random(pairs.relevance.shape)
    pooled_vectors = np.stack([space.pool_frames(frames) for frames in pairs.frames])
    similarities = space.project_images(pooled_vectors) @ pairs.texts.T
    hub_biases = space.compute_hub_bias(pooled_vectors)[:, None]
    return compute_sentence_term(similarities, hub_biases, space.ranking.scene_weights)


def _tune_weight_decay(method: TrainingMethod, pairs: PairDataset) -> TrainingMethod:
    """Return `method` with the `weight_decay_scale` that is best on an inner split of `pairs`.

    Generic captions need strong regularization, and a custom vocabulary needs weak regularization.
    """
    item_keys = [str(index) for index in range(len(pairs.frames))]
    train_pairs, validation_pairs = map(pairs.select_items, split_dataset(item_keys, method.seed, _TUNING_FRACTION))
    if len(train_pairs.texts) < 2:
        return method
    best_method, best_scores = method, None
    for scale in _WEIGHT_DECAY_SCALES:
        candidate = replace(method, weight_decay_scale=scale)
        scores = score_pairs(EmbeddingSpace(method.encoder, candidate.learn_projection(train_pairs)), validation_pairs)
        if best_scores is None or _has_significant_gain(scores, best_scores, validation_pairs, standard_errors=0.5):
            best_method, best_scores = candidate, scores
    return best_method


def _has_significant_gain(
    scores: np.ndarray, baseline_scores: np.ndarray, pairs: PairDataset, standard_errors: float
) -> bool:
    """Return whether the mean gain in reciprocal rank over `baseline_scores` exceeds `standard_errors`."""
    gains = compute_reciprocal_ranks(scores, pairs) - compute_reciprocal_ranks(baseline_scores, pairs)
    return bool(gains.mean() > standard_errors * gains.std(ddof=1) / len(gains) ** 0.5)


def _compute_score_shift(encoder: Encoder, scores: np.ndarray, pairs: PairDataset) -> np.ndarray:
    """Return (1,): the median of the true pairs' `scores`, minus the median that the profile's ranking expects."""
    is_true_pair = pairs.relevance.toarray()
    expected_score = encoder.profile.training.true_pair_score
    if expected_score is None:
        expected_score = np.median(score_pairs(EmbeddingSpace(encoder), pairs)[is_true_pair])
    return np.array([np.median(scores[is_true_pair]) - expected_score])


def _average_neighbors(texts: np.ndarray) -> np.ndarray:
    """Return the normalized means of disjoint groups of `_CAPTIONS_PER_SCENE` or more similar rows of `texts`.

    W files are shared, and the vector of a single caption would disclose that caption.
    """
    means = []
    while len(texts) >= 2 * _CAPTIONS_PER_SCENE:
        neighbor_indices = np.argsort(-(texts @ texts[0]), kind="stable")[:_CAPTIONS_PER_SCENE]
        means.append(texts[neighbor_indices].mean(0))
        texts = np.delete(texts, neighbor_indices, axis=0)
    return normalize_vectors(np.stack([*means, texts.mean(0)]))
