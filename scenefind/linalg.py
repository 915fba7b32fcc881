"""Vector operations that are shared between packages."""

import numpy as np


def normalize_vectors(vectors: np.ndarray) -> np.ndarray:
    """Return `vectors` scaled to unit L2 norm along the last axis. A zero vector remains zero."""
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)
