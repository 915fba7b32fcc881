"""Constants for training W. They depend on the encoder."""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Hyperparameters:
    """The optimizer's constants for one loss."""

    damping: float
    """Principal axes with less than this fraction of the variance are not whitened."""
    weight_decay: float
    """The weight of |W|² / 2 with 1,000 images. It decreases with the square root of the image count."""
    identity_prior: float
    """The weight of the identity matrix, from which W starts and toward which it decays. With 0, W starts at zero."""


@dataclass(frozen=True, kw_only=True)
class TrainingParameters:
    """The constants for training an encoder's W, and for calibrating its scores."""

    hyperparameters: Mapping[str, Hyperparameters]
    """By the name of the loss."""
    target_score_std: float | None = None
    """The standard deviation to which the scores of W are scaled. With None, W is not scaled."""
    true_pair_score: float | None = None
    """The median score that the ranking expects of a true pair. With None, it is measured on the encoder without W."""


SIGLIP2_TRAINING = TrainingParameters(
    hyperparameters={
        "contrastive": Hyperparameters(damping=0.01, weight_decay=0.5, identity_prior=80),
        "margin": Hyperparameters(damping=0.01, weight_decay=2, identity_prior=40),
    }
)

# The scores are scaled to the standard deviation of SigLIP's.
VGG16_TRAINING = TrainingParameters(
    hyperparameters={
        "contrastive": Hyperparameters(damping=0.01, weight_decay=0.2, identity_prior=0),
        "margin": Hyperparameters(damping=0.01, weight_decay=0.7, identity_prior=0),
    },
    target_score_std=0.03,
    true_pair_score=0.04,
)
