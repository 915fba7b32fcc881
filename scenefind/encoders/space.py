"""An encoder with its W. The score of an image x and a text y is f(x) · W g(y)."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from scenefind.encoders.base import Encoder
from scenefind.encoders.phrase_bank import PhraseBank, canonicalize_concept
from scenefind.encoders.pooling import POOLING_BLOCK_COUNTS, pool_frames
from scenefind.encoders.projection import Projection
from scenefind.linalg import normalize_vectors

_HUB_INVERSE_TEMPERATURE = 50


class ReferenceProvider(Protocol):
    """Supplies g(y) in label-free mode, as vectors in the image space."""

    scene_vectors: np.ndarray
    pooling: Any

    def encode_texts(self, texts: Sequence[str]) -> np.ndarray: ...

    def get_member_vectors(self, text: str) -> np.ndarray: ...


class EmbeddingSpace:
    """Compares texts with images. Texts are projected into the image space, so stored regions are never projected."""

    def __init__(
        self, encoder: Encoder, projection: Projection | None = None, video_space: "EmbeddingSpace | None" = None
    ) -> None:
        self.encoder = encoder
        self.profile = encoder.profile
        self.projection = projection
        self.video_space = video_space
        """The space of videos, if they have a separate model."""
        self.is_label_free = projection is None and not self.profile.has_joint_embedding
        """Whether fragment sets are the only link between texts and images."""
        self.get_references: Callable[[], ReferenceProvider] | None = None
        """Must be set before a label-free space is searched."""
        self.ranking = self.profile.ranking
        self.pooling = "average"
        self.w: np.ndarray | None = None
        """W (dim, text_dim) for a static input: a photo, a frame or a region."""
        if projection is not None:
            blocks = projection.w.reshape(-1, encoder.model.dim, encoder.text_dim)
            self.ranking = self.profile.projected_ranking.shift_midpoints(float(projection.score_shift[0]))
            self.pooling = "pyramid" if len(blocks) > 1 else "average"
            self.w = blocks.sum(0) / len(blocks) ** 0.5

    @property
    def phrase_bank(self) -> PhraseBank | None:
        return self.encoder.phrase_bank

    @property
    def has_concept_tags(self) -> bool:
        """Whether rows are tagged with the concepts of the phrase bank."""
        return self.profile.phrase_bank_file is not None

    @cached_property
    def concept_vectors(self) -> np.ndarray:
        """The phrase bank's concepts (concepts, dim), projected and centered. Empty if there is no bank."""
        if self.phrase_bank is None:
            return np.zeros((0, self.encoder.model.dim), np.float32)
        return self.center_phrases(self.project_text(self.phrase_bank.concept_vectors))

    def select_for_kind(self, kind: str | None) -> "EmbeddingSpace":
        """Return the space of the assets whose media kind is `kind`."""
        return self.video_space if self.video_space and kind == "video" else self

    def canonicalize_fragment(self, text: str) -> str:
        """Return the phrase bank's spelling of `text`, or `text` if it is not a concept or there is no bank."""
        return canonicalize_concept(text) if self.has_concept_tags else text

    def pool_frames(self, global_embeddings: np.ndarray) -> np.ndarray:
        """Return f(x) for `global_embeddings` (frames, dim)."""
        return pool_frames(global_embeddings, self.pooling)

    def tile_for_temporal_pyramid(self, vector: np.ndarray) -> np.ndarray:
        """Return the pooled vector of a video in which every frame is `vector`."""
        block_count = POOLING_BLOCK_COUNTS[self.pooling]
        return vector if block_count == 1 else np.tile(vector, block_count) / block_count**0.5

    def encode_texts(self, texts: Sequence[str]) -> np.ndarray:
        """Return g(y) for each of `texts`."""
        return self.get_references().encode_texts(texts) if self.get_references else self.encoder.encode_texts(texts)

    def project_images(self, image_vectors: np.ndarray) -> np.ndarray:
        """Return f(x) W, which a k-NN field stores, for global embeddings or pooled vectors."""
        if self.projection is None:
            return image_vectors
        return image_vectors @ (self.w if image_vectors.shape[-1] == self.encoder.model.dim else self.projection.w)

    def project_text(self, text_vectors: np.ndarray) -> np.ndarray:
        """Return W g(y), for scoring regions."""
        return text_vectors if self.w is None else text_vectors @ self.w.T

    def project_sentences(self, text_vectors: np.ndarray) -> np.ndarray:
        """Return W g(y), for scoring pooled vectors."""
        return text_vectors if self.projection is None else text_vectors @ self.projection.w.T

    def center_phrases(self, projected_vectors: np.ndarray) -> np.ndarray:
        """Subtract the mean concept from results of `project_text`, and normalize them.

        A profile without a phrase bank has centered vectors already, so they are returned unchanged.
        """
        if self._mean_concept is None:
            return projected_vectors
        return normalize_vectors(projected_vectors - self._mean_concept)

    def compute_hub_bias(self, pooled_vectors: np.ndarray) -> np.ndarray:
        """Return the soft maximum (n,) of the similarities of `pooled_vectors` (n, pooled dim) to common sentences."""
        scene_source = self.get_references() if self.get_references else self.projection or self.phrase_bank
        if scene_source is None or not len(scene_source.scene_vectors):
            return np.zeros(len(pooled_vectors), np.float32)
        scores = self.project_images(pooled_vectors) @ scene_source.scene_vectors.T
        max_scores = scores.max(1)
        exponentials = np.exp(_HUB_INVERSE_TEMPERATURE * (scores - max_scores[:, None]))
        return max_scores + np.log(exponentials.mean(1)) / _HUB_INVERSE_TEMPERATURE

    @cached_property
    def _mean_concept(self) -> np.ndarray | None:
        return None if self.phrase_bank is None else self.project_text(self.phrase_bank.concept_vectors).mean(0)
