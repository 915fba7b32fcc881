"""Fits W by stochastic gradient descent with momentum.

The parameters are expressed in the principal axes of the images and of the texts, partly whitened and without the
direction of the mean. This change of basis is folded back into W, so the result is a plain f(x) · W g(y).
"""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from scenefind.plugin_config.training_parameters import Hyperparameters
from scenefind.training.dataset import PairDataset
from scenefind.training.losses import LOSSES
from scenefind.training.progress_bar import track_progress

_MAX_AXES = 768
_MAX_BASIS_SAMPLES = 10_000
_MIN_RELATIVE_SINGULAR_VALUE = 1e-3
_BATCH_SIZE = 512
_MIN_STEPS = 200
_EPOCHS = 10
_MOMENTUM = 0.9
_MAX_LEARNING_RATE = 0.03


def fit_projection(
    pooled_vectors: np.ndarray,
    pairs: PairDataset,
    *,
    hyperparameters: Hyperparameters,
    loss: str,
    seed: int,
    weight_decay_scale: float,
) -> np.ndarray:
    """Return W (pooled dim, text dim) for `pairs`, whose items have the `pooled_vectors` (items, pooled dim).

    `loss` is a key of `LOSSES`, and `weight_decay_scale` multiplies `hyperparameters.weight_decay`.
    """
    images = torch.from_numpy(pooled_vectors)
    texts = torch.from_numpy(pairs.texts)
    with torch.random.fork_rng([]):
        torch.manual_seed(seed)
        image_basis = _compute_whitening_basis(images, hyperparameters.damping)
        text_basis = _compute_whitening_basis(texts, hyperparameters.damping)
    whitened_images = images @ image_basis
    whitened_texts = texts @ text_basis

    prior_w = prior_images = None
    if hyperparameters.identity_prior:
        prior_w = _build_prior(images.shape[1], texts.shape[1], hyperparameters.identity_prior)
        prior_images = images @ prior_w

    item_indices, text_indices = pairs.relevance.nonzero()
    pair_count = len(item_indices)
    step_count = max(_MIN_STEPS, _EPOCHS * pair_count // _BATCH_SIZE)
    weight_decay = weight_decay_scale * hyperparameters.weight_decay * (1000 / len(pooled_vectors)) ** 0.5
    initial_rate = min(_MAX_LEARNING_RATE, 1.2 / (weight_decay * step_count))

    rng = np.random.default_rng(seed)
    delta = torch.zeros(image_basis.shape[1], text_basis.shape[1], requires_grad=True)
    velocity = torch.zeros_like(delta)
    for learning_rate in track_progress(np.linspace(initial_rate, 0, step_count).tolist(), "Learning W"):
        batch = rng.choice(pair_count, min(_BATCH_SIZE, pair_count), replace=False)
        rows = item_indices[batch].astype(np.int64)
        columns = text_indices[batch].astype(np.int64)
        scores = whitened_images[rows] @ delta @ whitened_texts[columns].T
        if prior_images is not None:
            scores = scores + prior_images[rows] @ texts[columns].T
        negative_mask = torch.from_numpy(~pairs.relevance[rows][:, columns].toarray())
        (gradient,) = torch.autograd.grad(LOSSES[loss](scores, negative_mask), delta)
        velocity = _MOMENTUM * velocity + gradient + weight_decay * delta.data
        delta.data -= learning_rate * velocity

    w = image_basis @ delta.detach() @ text_basis.T
    if prior_w is not None:
        w = (w + prior_w) / hyperparameters.identity_prior
    return w.numpy()


def _compute_whitening_basis(vectors: Tensor, damping: float) -> Tensor:
    """Return (dim, axes): the principal axes of `vectors` (n, dim), each divided by its damped standard deviation."""
    sample = vectors[:: math.ceil(len(vectors) / _MAX_BASIS_SAMPLES)]
    mean_direction = functional.normalize(sample.mean(0), dim=0)
    residuals = sample - torch.outer(sample @ mean_direction, mean_direction)
    _, singular_values, axes = torch.svd_lowrank(residuals, q=min(_MAX_AXES, *sample.shape), niter=1)
    is_significant = singular_values > singular_values[0] * _MIN_RELATIVE_SINGULAR_VALUE
    variances = singular_values[is_significant] ** 2 / len(sample)
    return axes[:, is_significant] / (variances + damping * variances.sum()).sqrt()


def _build_prior(pooled_dim: int, text_dim: int, weight: float) -> Tensor:
    """Return (pooled_dim, text_dim): one identity matrix per pooling block, scaled to a spectral norm of `weight`."""
    block_count = pooled_dim // text_dim
    return torch.eye(text_dim).repeat(block_count, 1) * weight / block_count**0.5
