"""Label-free search (Sun et al. 2017): without a W, a text is represented by the reference images that it retrieves.

The paper retrieves them from a web search engine. This module searches the captions and keywords of a library.
"""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array

from scenefind.linalg import normalize_vectors
from scenefind.ranking.set_pooling import compute_density
from scenefind.schemas.fragment_set import SET_SIZE, SetPooling
from scenefind.text.tokenization import tokenize_text

POOL_SET_SIZE = 200
_SAMPLE_SIZE = 1000
_SCALE_SAMPLE_SIZE = 200
_WHITENED_AXIS_COUNT = 128
_WHITENING_DAMPING = 0.01
# The standard deviation of the scores of a trained W.
_TARGET_SCORE_DEVIATION = 0.03


class ReferencePool:
    """Encodes texts as vectors in the image space, scaled so that their scores resemble those of a trained W."""

    def __init__(self, global_embeddings: np.ndarray, captions: Sequence[Sequence[str]], pooling: SetPooling) -> None:
        """Index `global_embeddings` (images, dim) by `captions`, which holds one or more texts for each image."""
        self.pooling = pooling
        self._global_embeddings = global_embeddings
        documents = [" ".join(image_captions) for image_captions in captions]
        document_frequencies = Counter(term for text in documents for term in dict.fromkeys(tokenize_text(text)))
        self._column_by_term = {term: column for column, term in enumerate(document_frequencies)}
        self._idf = np.log((len(documents) + 1) / np.array([*document_frequencies.values()], np.float32))
        self._term_document_matrix = self._compute_tfidf(documents).T.tocsr()

        has_several_images = len(global_embeddings) > 1
        self._image_vectors = _whiten_embeddings(global_embeddings) if has_several_images else global_embeddings.copy()
        self.scene_vectors = self.encode_texts([image_captions[0] for image_captions in captions[:_SAMPLE_SIZE]])
        """The vectors of a sample of the captions, for the hub bias."""
        sample_scores = global_embeddings[:_SCALE_SAMPLE_SIZE] @ self.scene_vectors.T
        deviation = float(sample_scores.std()) if has_several_images else 1
        scale = _TARGET_SCORE_DEVIATION / max(deviation, 1e-9)
        self._image_vectors *= scale
        self.scene_vectors *= scale

    def __len__(self) -> int:
        return len(self._global_embeddings)

    def find_matching_images(self, text: str) -> tuple[np.ndarray, np.ndarray]:
        """Return the indices of the images whose captions match `text`, best first, and their TF-IDF cosines."""
        cosines = (self._compute_tfidf([text]) @ self._term_document_matrix).tocoo()
        order = np.lexsort((cosines.col, -cosines.data))[:POOL_SET_SIZE]
        return cosines.col[order], cosines.data[order]

    def get_member_vectors(self, text: str) -> np.ndarray:
        """Return the vectors of the best images for `text`, for equation 4."""
        image_indices, _ = self.find_matching_images(text)
        return self._image_vectors[image_indices[:SET_SIZE]]

    def encode_texts(self, texts: Sequence[str]) -> np.ndarray:
        """Return the representative of equation 5 for each text (texts, dim), or zeros if no caption shares a term.

        A centroid is not normalized, so its norm is the square root of its set's self-similarity (equation 1).
        """
        vectors = np.zeros((len(texts), self._global_embeddings.shape[1]), np.float32)
        for row, text in enumerate(texts):
            image_indices, weights = self.find_matching_images(text)
            if not len(image_indices):
                continue
            if self.pooling in ("T", "P"):
                weights = weights * compute_density(self._global_embeddings[image_indices])
            if self.pooling == "T":
                vectors[row] = self._image_vectors[image_indices[weights.argmax()]]
            else:
                weights = (weights / max(weights.sum(), 1e-9)).astype(np.float32)
                vectors[row] = weights @ self._image_vectors[image_indices]
        return vectors

    def _compute_tfidf(self, texts: Sequence[str]) -> csr_array:
        """Return unit TF-IDF vectors (texts, terms), with the square root of the term frequency."""
        coordinates = [
            (row, self._column_by_term[term])
            for row, text in enumerate(texts)
            for term in tokenize_text(text)
            if term in self._column_by_term
        ]
        rows, columns = np.array(coordinates, int).reshape(-1, 2).T
        counts = csr_array((np.ones(len(rows), np.float32), (rows, columns)), (len(texts), len(self._column_by_term)))
        tfidf = counts.sqrt() * self._idf
        return csr_array(tfidf / np.maximum(np.sqrt(tfidf.power(2).sum(1)), 1e-9)[:, None])


def _whiten_embeddings(embeddings: np.ndarray) -> np.ndarray:
    """Remove the direction of the mean from `embeddings`, and damp the principal axes by their share of variance."""
    mean_direction = normalize_vectors(embeddings.mean(0))
    residuals = embeddings - np.outer(embeddings @ mean_direction, mean_direction)
    sample = residuals[:_SAMPLE_SIZE]
    eigenvalues, eigenvectors = np.linalg.eigh(sample @ sample.T)
    variance_ratios = eigenvalues[-_WHITENED_AXIS_COUNT:].clip(0) / max(eigenvalues.sum(), 1e-9)
    axes = normalize_vectors(eigenvectors[:, -_WHITENED_AXIS_COUNT:].T @ sample)
    return residuals - (residuals @ axes.T * (variance_ratios / (variance_ratios + _WHITENING_DAMPING))) @ axes
