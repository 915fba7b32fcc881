"""Stores a checkpoint for each W, so that a later `train` can evaluate that W outside its training set."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from hashlib import sha256

import numpy as np

from scenefind.encoders.projection import (
    Projection,
    build_projection_key,
    deserialize_projections,
    serialize_projections,
)
from scenefind.storage.store import Store

_STATE_FAMILY = "validation"
_SIGNATURE = "validation"


@dataclass(frozen=True, kw_only=True)
class Checkpoint:
    """A W as it was validated, before the final fit on all files. Digests come from `compute_content_digest`."""

    projection: Projection
    train_digests: frozenset[str]
    validation_digests: frozenset[str]

    def select_validation_indices(self, content_hashes: Sequence[str], order: np.ndarray, count: int) -> np.ndarray:
        """Return up to `count` indices of `content_hashes` that are outside the training set, by priority `order`.

        New files are held out in proportion to their number, so that most of them are trained on.
        """
        digests = [compute_content_digest(content_hashes[index]) for index in order]
        held_out_indices = order[[digest in self.validation_digests for digest in digests]]
        checkpoint_digests = self.train_digests | self.validation_digests
        new_indices = order[[digest not in checkpoint_digests for digest in digests]]
        proportional_count = round(count * len(new_indices) / len(order))
        fill_count = min(count - len(held_out_indices), len(new_indices) // 2)
        new_count = max(proportional_count, fill_count)
        return np.concatenate([held_out_indices[: count - new_count], new_indices[:new_count]])


def compute_content_digest(content_hash: str) -> str:
    """Return the short digest that identifies a file in a checkpoint."""
    return sha256(content_hash.encode()).hexdigest()[:12]


def save_checkpoints(store: Store, projection_key: str, checkpoints: Mapping[str, Checkpoint]) -> None:
    """Store the `checkpoints`, by encoder family, of the W with `projection_key`. An exported W file omits them."""
    projections = {family: checkpoint.projection for family, checkpoint in checkpoints.items()}
    data = serialize_projections(projections, _SIGNATURE)
    blob_key = build_projection_key(data)
    store.blobs.put_blobs({blob_key: data})
    splits = {
        family: {"train": sorted(checkpoint.train_digests), "validation": sorted(checkpoint.validation_digests)}
        for family, checkpoint in checkpoints.items()
    }
    store.open_state_store(_STATE_FAMILY).put_documents({projection_key: {"blob": blob_key, "splits": splits}})


def load_checkpoints(store: Store, projection_key: str | None) -> dict[str, Checkpoint]:
    """Return the checkpoints, by encoder family, of the W with `projection_key`.

    An imported W, or one from version 0.2.0, has none.
    """
    if not projection_key:
        return {}
    document = store.open_state_store(_STATE_FAMILY).get_document(projection_key)
    if not document:
        return {}
    blob_key = document["blob"]
    projections = deserialize_projections(store.blobs.get_blobs([blob_key])[blob_key], _SIGNATURE)
    return {
        family: Checkpoint(
            projection=projections[family],
            train_digests=frozenset(split["train"]),
            validation_digests=frozenset(split["validation"]),
        )
        for family, split in document["splits"].items()
    }
