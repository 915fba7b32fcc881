"""Implements `train`: learns W from a library's stored features and captions, and activates it if it is better."""

import math
from collections import defaultdict
from dataclasses import dataclass, field
from itertools import batched
from pathlib import Path

import numpy as np

from scenefind.encoders.base import Encoder
from scenefind.encoders.projection import IMAGE_FAMILY, MOTION_FAMILY, build_projection_key, serialize_projections
from scenefind.encoders.registry import format_projection_signature
from scenefind.errors import InputError
from scenefind.indexer.rebuild import rebuild_index
from scenefind.indexer.rebuild_target import store_projection
from scenefind.plugin_config.settings import Settings
from scenefind.schemas.json_types import Json
from scenefind.storage.query_clauses import build_term_clause
from scenefind.storage.space_loader import load_projections, load_space
from scenefind.storage.store import Store
from scenefind.system.console import console
from scenefind.training.captions import read_captions
from scenefind.training.checkpoints import load_checkpoints, save_checkpoints
from scenefind.training.dataset import PairDataset
from scenefind.training.losses import LOSSES
from scenefind.training.media_items import load_stored_items
from scenefind.training.progress_bar import track_progress
from scenefind.training.validation import TrainingMethod, TrainingResult, train_and_validate

_MIN_TRAINING_ASSETS = 10
_MAX_TRAINING_ASSETS = 50_000
_MAX_FRAMES_PER_ITEM = 32
_TEXT_BATCH_SIZE = 64


@dataclass
class TrainingExamples:
    """The captioned media of one encoder family, by content hash.

    Copies of a file are one example, so that no file is in both the training set and the validation set.
    """

    frames: dict[str, np.ndarray] = field(default_factory=dict)
    captions: defaultdict[str, set[str]] = field(default_factory=lambda: defaultdict(set))

    def build_dataset(self, encoder: Encoder) -> PairDataset:
        """Embed the captions with `encoder`, and return a dataset whose items are in the order of `frames`."""
        # Sorting by length minimizes the padding in each batch.
        texts = sorted(set().union(*self.captions.values()), key=lambda text: (len(text), text))
        index_by_text = {text: index for index, text in enumerate(texts)}
        text_indices = [
            sorted(index_by_text[text] for text in self.captions[content_hash]) for content_hash in self.frames
        ]
        return PairDataset.from_captions(list(self.frames.values()), _embed_captions(texts, encoder), text_indices)


def _embed_captions(texts: list[str], encoder: Encoder) -> np.ndarray:
    console.print(f"Embedding {len(texts):,} captions.")
    batches = [list(batch) for batch in batched(texts, _TEXT_BATCH_SIZE)]
    return np.concatenate([encoder.encode_texts(batch) for batch in track_progress(batches, "Captions")])


def collect_examples(store: Store, encoder: Encoder, captions: dict[str, list[str]]) -> dict[str, TrainingExamples]:
    """Return the examples of each encoder family that has enough of them. `captions` is keyed by asset id.

    Raises `InputError` if no family has enough.
    """
    assets = (asset for asset in store.assets.scan_assets(build_term_clause("state", "done")) if asset.id in captions)
    sampled_assets = sorted(assets, key=lambda asset: str(asset.content_hash))[:_MAX_TRAINING_ASSETS]
    examples_by_family: defaultdict[str, TrainingExamples] = defaultdict(TrainingExamples)
    for asset, item in load_stored_items(store, encoder.id, sampled_assets):
        family = MOTION_FAMILY if encoder.uses_motion_model and asset.kind == "video" else IMAGE_FAMILY
        examples = examples_by_family[family]
        stride = math.ceil(len(item.global_embeddings) / _MAX_FRAMES_PER_ITEM)
        examples.frames[str(asset.content_hash)] = item.global_embeddings[::stride].copy()
        examples.captions[str(asset.content_hash)].update(captions[asset.id])

    max_count = max((len(examples.frames) for examples in examples_by_family.values()), default=0)
    if max_count < _MIN_TRAINING_ASSETS:
        raise InputError(
            f"Training requires at least {_MIN_TRAINING_ASSETS} distinct captioned files, and there are {max_count}."
        )
    return {
        family: examples
        for family, examples in examples_by_family.items()
        if len(examples.frames) >= _MIN_TRAINING_ASSETS
    }


def train_projection(
    settings: Settings,
    store: Store,
    captions: str | Path | None,
    field: str | None,
    loss: str,
    seed: int,
    output: str | Path | None,
    activate: bool | None,
) -> Json:
    """Train a W for each encoder family, and return the report of `train --json`.

    The captions come from the file `captions` or the metadata `field`, as in `read_captions`. W is also written to
    the file `output`, if set. `activate` is True to always activate W, False to never activate it, and None to
    activate it if the validation metrics improve.
    """
    if loss not in LOSSES:
        raise InputError(f"loss must be {' or '.join(LOSSES)}, not {loss!r}.")
    if output and (Path(output).is_dir() or not Path(output).parent.is_dir()):
        raise InputError(f"W cannot be saved as {output}: output must be a file path in an existing directory.")
    generation = store.get_generation()
    space = load_space(settings, store, generation)
    method = TrainingMethod(space.encoder, generation.pooling, loss, seed)
    checkpoints = load_checkpoints(store, generation.projection_key)

    results: dict[str, TrainingResult] = {}
    for family, examples in collect_examples(store, space.encoder, read_captions(store, captions, field)).items():
        pairs = examples.build_dataset(space.encoder)
        active_space = space.select_for_kind("video" if family == MOTION_FAMILY else "photo")
        console.print(f"Learning W from {len(pairs.frames):,} files.")
        results[family] = train_and_validate(
            method, pairs, list(examples.frames), active_space, checkpoints.get(family)
        )

    projections = load_projections(store, generation)
    signature = format_projection_signature(generation)
    if output:
        new_projections = {family: result.projection for family, result in results.items()}
        Path(output).write_bytes(serialize_projections(projections | new_projections, signature))

    improved_families = [family for family, result in results.items() if result.report["improved"]]
    if activate is None:
        activated_families = improved_families
    elif activate:
        activated_families = list(results)
    else:
        activated_families = []
    projection_key = generation.projection_key
    if activated_families:
        if store.get_generation() != generation:
            raise InputError(f"Library {store.name!r} was rebuilt during training, so W was not activated.")
        new_projections = {family: results[family].projection for family in activated_families}
        new_checkpoints = {family: results[family].checkpoint for family in activated_families}
        data = serialize_projections(projections | new_projections, signature)
        projection_key = build_projection_key(data)
        save_checkpoints(store, projection_key, checkpoints | new_checkpoints)
        rebuild_index(settings, store, store_projection(settings, store, generation, data))
    return {
        "library": store.name,
        "loss": loss,
        "seed": seed,
        "encoders": {family: result.report for family, result in results.items()},
        "improved": bool(improved_families),
        "activated": bool(activated_families),
        "w": projection_key,
    }
