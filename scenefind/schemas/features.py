"""The encoder output for one photo or video segment, before the projection W, and its quantized stored form."""

from dataclasses import dataclass, fields
from typing import Self

import numpy as np
from safetensors.numpy import load, save

SEGMENT_SECONDS = 30

# A code byte packs four 2-bit levels. Viewing their four float32 values as one 16-byte item unpacks it in one copy.
_UNPACKED_BYTES = (np.arange(256)[:, None] >> np.arange(0, 8, 2)) & 3
_LEVEL_TABLE = (_UNPACKED_BYTES - 1.5).astype(np.float32).view(np.complex128).ravel()


@dataclass(frozen=True)
class Features:
    """Per-frame embeddings with quantized regions. A photo has one frame.

    Region r of frame f is `gains[f, r] * means[f] + steps[f, r] * levels`, where `levels` is unpacked from `codes`.
    """

    global_embeddings: np.ndarray
    """float16 (frames, dim), unit length."""
    means: np.ndarray
    """float16 (frames, dim): the mean of the region vectors."""
    codes: np.ndarray
    """uint8 (frames, regions, dim / 4): the residual of each region from the mean, at 2 bits per dimension."""
    steps: np.ndarray
    """float16 (frames, regions): the quantization step, multiplied by the gain."""
    gains: np.ndarray
    """float16 (frames, regions): the factor that normalizes the decoded region to unit length."""
    boxes: np.ndarray
    """uint8 (frames, regions, 4): x0, y0, x1, y1 in 255ths of the upright image."""
    times: np.ndarray
    """float32 (frames, 3): the frame's time, and the start and end of its shot, in seconds. Zeros for a photo."""

    @classmethod
    def from_frame(
        cls, global_embedding: np.ndarray, regions: np.ndarray, boxes: np.ndarray, times: tuple[float, ...]
    ) -> Self:
        """Quantize `regions` (regions, dim) and `boxes` (regions, 4) in 0..1. Decoded regions have unit length."""
        mean = regions.mean(0).astype(np.float16)
        residuals = regions - mean
        # For a normal distribution, four uniform levels have the least error at a step of one standard deviation.
        steps = np.maximum(np.sqrt((residuals**2).mean(1, keepdims=True)), 1e-6)
        levels = np.clip(np.floor(residuals / steps), -2, 1) + 2
        gains = 1 / np.maximum(np.linalg.norm(mean + (levels - 1.5) * steps, axis=1), 1e-3)
        codes = levels.reshape(len(regions), -1, 4) @ np.array([1, 4, 16, 64], np.float32)
        return cls(
            global_embeddings=global_embedding.astype(np.float16)[None],
            means=mean[None],
            codes=codes.astype(np.uint8)[None],
            steps=(steps[:, 0] * gains).astype(np.float16)[None],
            gains=gains.astype(np.float16)[None],
            boxes=np.round(boxes * 255).astype(np.uint8)[None],
            times=np.array([times], np.float32),
        )

    @classmethod
    def concatenate_frames(cls, frames: list[Self]) -> Self:
        """Join `frames` along the frame axis."""
        return cls(*(np.concatenate([getattr(frame, field.name) for frame in frames]) for field in fields(cls)))

    def to_bytes(self) -> bytes:
        """Return the stored safetensors blob. Its tensor names are frozen by the format."""
        tensors = {
            "wholes": self.global_embeddings,
            "means": self.means,
            "codes": self.codes,
            "steps": self.steps,
            "gains": self.gains,
            "boxes": self.boxes,
            "times": self.times,
        }
        return save({name: np.ascontiguousarray(array) for name, array in tensors.items()})

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        tensors = load(data)
        return cls(
            global_embeddings=tensors["wholes"],
            means=tensors["means"],
            codes=tensors["codes"],
            steps=tensors["steps"],
            gains=tensors["gains"],
            boxes=tensors["boxes"],
            times=tensors["times"],
        )

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in vars(self).values())

    def score_regions(self, vectors: np.ndarray) -> np.ndarray:
        """Return the inner products of the regions with `vectors` (n, dim), as (frames, regions, n)."""
        levels = _LEVEL_TABLE.take(self.codes).view(np.float32).reshape(-1, vectors.shape[1])
        residual_scores = (levels @ vectors.T).reshape(*self.steps.shape, -1)
        mean_scores = (self.means.astype(np.float32) @ vectors.T)[:, None]
        return self.steps[..., None] * residual_scores + self.gains[..., None] * mean_scores

    def decode_regions(self, frame_index: int) -> np.ndarray:
        """Return the region vectors of one frame, as (regions, dim)."""
        levels = _LEVEL_TABLE.take(self.codes[frame_index]).view(np.float32)
        mean = self.means[frame_index].astype(np.float32)
        return self.steps[frame_index, :, None] * levels + self.gains[frame_index, :, None] * mean

    def group_frames_by_shot(self) -> list[np.ndarray]:
        """Return the frame indices of each shot."""
        return np.split(np.arange(len(self.times)), np.flatnonzero(np.diff(self.times[:, 1])) + 1)
