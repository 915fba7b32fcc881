"""Compares text representations as in Naha and Wang, on a library and its labeled queries."""

from dataclasses import replace
from pathlib import Path

from scenefind.encoders.classic.text_encoders import TEXT_REPRESENTATIONS
from scenefind.encoders.registry import get_encoder
from scenefind.encoders.space import EmbeddingSpace
from scenefind.errors import InputError
from scenefind.plugin_config.profiles import PROFILES, get_profile
from scenefind.plugin_config.settings import Settings
from scenefind.schemas.json_types import Json
from scenefind.storage.store import Store
from scenefind.training.captions import read_captions
from scenefind.training.dataset import compute_metrics
from scenefind.training.trainer import collect_examples
from scenefind.training.validation import TrainingMethod, score_pairs, split_dataset

_SEED = 0


def compare_text_representations(settings: Settings, store: Store, captions_path: str | Path) -> dict[str, Json]:
    """Train a W for each encoder family and text representation, and return its validation metrics.

    The library is not modified. Raises `InputError` if its profile does not support baselines.
    """
    generation = store.get_generation()
    if not get_profile(generation.profile).supports_baselines:
        supported_names = " or ".join(name for name, profile in PROFILES.items() if profile.supports_baselines)
        raise InputError(
            f"Baselines require the {supported_names} profile, and library {store.name!r} has {generation.profile!r}."
        )
    examples_by_family = collect_examples(store, get_encoder(settings, generation), read_captions(store, captions_path))
    report: dict[str, Json] = {}
    for family, examples in examples_by_family.items():
        train_indices, validation_indices = split_dataset(list(examples.frames), _SEED)
        report[family] = {}
        for representation in TEXT_REPRESENTATIONS:
            encoder = get_encoder(settings, replace(generation.profile_config, text_representation=representation))
            pairs = examples.build_dataset(encoder)
            method = TrainingMethod(encoder, generation.pooling, loss="contrastive", seed=_SEED)
            space = EmbeddingSpace(encoder, method.learn_projection(pairs.select_items(train_indices)))
            validation_pairs = pairs.select_items(validation_indices)
            report[family][representation] = compute_metrics(score_pairs(space, validation_pairs), validation_pairs)
    return report
