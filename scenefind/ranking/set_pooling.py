"""The statistics of a fragment set: reference images that represent a phrase (Sun et al. 2017, equations 1 to 5)."""

import numpy as np

from scenefind.linalg import normalize_vectors
from scenefind.schemas.fragment_set import SetPooling


def compute_self_similarity(vectors: np.ndarray) -> float:
    """Return equation 1 for the unit `vectors` (n, dim), without the n terms that compare an image with itself.

    Those terms would add 1 / n, and give every small set a high value.

    >>> round(compute_self_similarity(np.array([[1.0, 0.0], [1.0, 0.0], [0.0, 1.0]])), 3)
    0.333
    """
    pair_count = len(vectors) * (len(vectors) - 1)
    return float(((vectors @ vectors.T).sum() - (vectors**2).sum()) / max(1, pair_count))


def compute_density(vectors: np.ndarray) -> np.ndarray:
    """Return equations 2 and 3: for each vector, the fraction of the set that is more similar than the set's mean.

    >>> compute_density(np.array([[1.0, 0.0], [1.0, 0.0], [0.0, 1.0]])).round(2).tolist()
    [0.67, 0.67, 0.33]
    """
    return (vectors @ vectors.T > min(compute_self_similarity(vectors), 0.999)).mean(1)


def select_representatives(members: np.ndarray, densities: np.ndarray, pooling: SetPooling) -> np.ndarray:
    """Return the vectors that a region is scored against: every member (equation 4), or one vector (equation 5).

    `pooling` "T" selects the densest member, "G" the centroid, and "P" the centroid weighted by density.

    >>> select_representatives(np.eye(2), np.array([0.75, 1.0]), "P").round(2).tolist()
    [[0.6, 0.8]]
    """
    if pooling == "max":
        return members
    weights = {"T": np.eye(len(members))[densities.argmax()], "G": np.ones(len(members)), "P": densities}[pooling]
    return normalize_vectors(weights.astype(members.dtype) @ members)[None]
