"""Merges the patch embeddings of an image into fewer regions."""

import numpy as np
from scipy.cluster.hierarchy import linkage

from scenefind.linalg import normalize_vectors


def merge_patches(patches: np.ndarray, region_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Cluster `patches` (patches, dim), a square grid of unit vectors, with Ward's method.

    Returns unit vectors (region_count, dim) and bounding boxes (region_count, 4) in 0..1. Uniform areas, such as sky
    and walls, collapse into a few regions, so a small object keeps a separate one.
    """
    patch_count = len(patches)
    grid_size = round(patch_count**0.5)
    distances = np.sqrt(np.maximum(2 - 2 * (patches @ patches.T)[np.triu_indices(patch_count, 1)], 0))
    merged_pairs = linkage(distances, "ward")[: patch_count - region_count, :2].astype(int).tolist()
    clusters = {index: [index] for index in range(patch_count)}
    for cluster_id, (first_id, second_id) in enumerate(merged_pairs, patch_count):
        clusters[cluster_id] = clusters.pop(first_id) + clusters.pop(second_id)

    patch_indices = np.concatenate(list(clusters.values()))
    cluster_starts = np.cumsum([0, *map(len, clusters.values())])[:-1]
    cells = np.stack([patch_indices % grid_size, patch_indices // grid_size], 1)
    corners = [np.minimum.reduceat(cells, cluster_starts), np.maximum.reduceat(cells, cluster_starts) + 1]
    membership = np.zeros((region_count, patch_count), np.float32)
    membership[np.searchsorted(cluster_starts, np.arange(patch_count), "right") - 1, patch_indices] = 1
    return normalize_vectors(membership @ patches), np.hstack(corners) / grid_size
