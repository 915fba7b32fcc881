"""The projection W that `train` learns, and its safetensors file."""

from dataclasses import dataclass
from hashlib import sha256

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load, save

from scenefind.errors import InputError

# A file has one W for each family of vectors. These names are prefixes of its keys.
IMAGE_FAMILY = "pictures"
"""Photos and video frames."""
MOTION_FAMILY = "motion"
"""C3D clips."""


@dataclass(frozen=True)
class Projection:
    """A learned W, with the data that calibrates its scores."""

    w: np.ndarray
    """(dim, text_dim), or (3 * dim, text_dim) for the temporal pyramid."""
    scene_vectors: np.ndarray
    """(n, text_dim): means of groups of training captions, for the hub bias."""
    score_shift: np.ndarray
    """(1,): the score of a typical true pair, minus the score that the ranking expects."""


def serialize_projections(projections: dict[str, Projection], signature: str) -> bytes:
    """Return the W file of `projections`, by family. `signature` identifies the only encoders that they work with."""
    tensors = {"made_for": np.frombuffer(signature.encode(), np.uint8)}
    for family, projection in projections.items():
        tensors[f"{family}.w"] = np.ascontiguousarray(projection.w, np.float32)
        tensors[f"{family}.scenes"] = np.ascontiguousarray(projection.scene_vectors, np.float16)
        tensors[f"{family}.shift"] = np.ascontiguousarray(projection.score_shift, np.float32)
    return save(tensors)


def deserialize_projections(data: bytes, expected_signature: str) -> dict[str, Projection]:
    """Parse a W file. Raises `InputError` if `data` is not one, or if its signature is not `expected_signature`."""
    try:
        tensors = load(data)
        signature = tensors.pop("made_for").tobytes().decode()
        projections = {
            family: Projection(
                w=tensors[f"{family}.w"].astype(np.float32),
                scene_vectors=tensors[f"{family}.scenes"].astype(np.float32),
                score_shift=tensors[f"{family}.shift"].astype(np.float32),
            )
            for family in {key.partition(".")[0] for key in tensors}
        }
    except (SafetensorError, KeyError, ValueError):
        raise InputError("The file is not a W from `scenefind train`, or it is damaged.") from None
    if signature != expected_signature:
        raise InputError(f"The W was learned for {signature}, and this library has {expected_signature}.")
    return projections


def build_projection_key(data: bytes) -> str:
    """Return the blob key of the W file `data`."""
    return f"w:{sha256(data).hexdigest()[:16]}"
