"""Scores media items against a fixed list of sentences or labels."""

from collections.abc import Callable, Sequence

import numpy as np

from scenefind.encoders.space import EmbeddingSpace
from scenefind.errors import InputError
from scenefind.linalg import normalize_vectors
from scenefind.query.parsing.normalization import MAX_QUERY_CHARACTERS, normalize_query
from scenefind.ranking.encoded_query import EncodedQuery
from scenefind.ranking.formula import compute_sentence_term, estimate_scene_scores
from scenefind.training.media_items import MediaItem

_MAX_TEXTS = 5000


class TextScorer:
    """Computes S(x, y) = f(x) · W g(y) for each y in `texts`.

    In a label-free `space`, `encode_query` supplies g(y) from the fragment sets of the text. With `as_labels`,
    underscores are read as spaces, and g(y) is averaged over the profile's `label_prompts`.
    """

    def __init__(
        self,
        space: EmbeddingSpace,
        texts: Sequence[str],
        *,
        encode_query: Callable[[str], EncodedQuery] | None = None,
        as_labels: bool = False,
    ) -> None:
        if not 0 < len(texts) <= _MAX_TEXTS:
            noun = "labels" if as_labels else "sentences"
            raise InputError(f"Expected from 1 to {_MAX_TEXTS:,} {noun}, not {len(texts):,}.")
        self.texts = list(texts)
        self._space = space
        self._encode_query = encode_query
        self._normalized_texts = [_normalize_text(text.replace("_", " ") if as_labels else text) for text in texts]
        self._prompts = space.profile.label_prompts if as_labels else ("{}",)
        self._text_vectors_by_space: dict[EmbeddingSpace, np.ndarray] = {}

    def score_texts(self, item: MediaItem) -> np.ndarray:
        """Return (texts,): the sentence term of the search score, which subtracts the hub bias of `item`."""
        space = self._space.select_for_kind(item.kind)
        if space not in self._text_vectors_by_space:
            self._text_vectors_by_space[space] = self._project_texts(space, item.kind)
        pooled_vector = space.pool_frames(item.global_embeddings)
        similarities = self._text_vectors_by_space[space] @ pooled_vector
        hub_bias = space.compute_hub_bias(pooled_vector[None])
        return compute_sentence_term(similarities, hub_bias, space.ranking.scene_weights)

    def compute_probabilities(self, item: MediaItem, scores: np.ndarray) -> np.ndarray:
        """Map `scores` from `score_texts` to values in 0..1 that approximate search scores."""
        return estimate_scene_scores(scores, self._space.select_for_kind(item.kind).ranking)

    def _project_texts(self, space: EmbeddingSpace, kind: str) -> np.ndarray:
        """Return W g(y) (texts, pooled dim) in `space`, which is the space of the media `kind`."""
        if space.is_label_free and self._encode_query:
            queries = (self._encode_query(text).select_for_kind(kind) for text in self._normalized_texts)
            vectors = np.stack([np.sum([query.knn_vector, *query.example_vectors], 0) for query in queries if query])
            if not vectors.any():
                raise InputError("This library has no W, and no fragment set for these texts. Run `scenefind train`.")
            return vectors
        prompted_texts = [prompt.format(text) for text in self._normalized_texts for prompt in self._prompts]
        vectors = space.encoder.encode_texts(prompted_texts).reshape(len(self.texts), len(self._prompts), -1)
        return space.project_sentences(normalize_vectors(vectors.mean(1)))


def _normalize_text(text: str) -> str:
    """Return `normalize_query(text)`. The error identifies `text`, because it is one of many."""
    try:
        return normalize_query(text)
    except InputError:
        is_too_long = len(text) > MAX_QUERY_CHARACTERS
        reason = f"exceeds {MAX_QUERY_CHARACTERS:,} characters" if is_too_long else "has no word"
        raise InputError(f"The text {text[:40]!r} {reason}.") from None
