"""Computes a fragment set from embedded reference images. It does no I/O."""

import time
from dataclasses import dataclass
from typing import Self

import numpy as np

from scenefind.indexer.fragment_sets.image_sources import ReferenceImage
from scenefind.indexer.fragment_sets.thumbnails import build_reference_key
from scenefind.linalg import normalize_vectors
from scenefind.ranking.set_pooling import compute_density, compute_self_similarity
from scenefind.schemas.features import Features
from scenefind.schemas.fragment_set import TAUGHT_SOURCE, FragmentSet
from scenefind.schemas.json_types import Json

MIN_SET_SIZE = 5
_REGIONS_PER_MEMBER = 4


@dataclass(frozen=True, kw_only=True)
class CorpusStatistics:
    """Statistics of a sample of the library. A set represents what its images share beyond this baseline."""

    mean_global_embedding: np.ndarray
    mean_region: np.ndarray
    regions: list[np.ndarray]
    """The centered regions (regions, dim) of each sampled image."""
    self_similarity: float
    """The self-similarity of the uncentered global embeddings."""

    @classmethod
    def from_sample(cls, sample: list[Features]) -> Self:
        """Compute the statistics over the first frame of each item of `sample`."""
        regions_by_image = [features.decode_regions(0) for features in sample]
        mean_region = np.mean([regions.mean(0) for regions in regions_by_image], axis=0)
        global_embeddings = np.array([features.global_embeddings[0] for features in sample], np.float32)
        return cls(
            mean_global_embedding=global_embeddings.mean(0),
            mean_region=mean_region,
            regions=[normalize_vectors(regions - mean_region) for regions in regions_by_image],
            self_similarity=compute_self_similarity(global_embeddings),
        )


def compute_fragment_set(
    phrase: str,
    source: str,
    images: list[ReferenceImage],
    corpus: CorpusStatistics,
    phrase_vector: np.ndarray | None,
    min_quality: float,
) -> FragmentSet:
    """Return the set with one member for each of `images`: the mean of that image's best regions.

    Regions are ranked by similarity to the centered `phrase_vector`, or, if it is None, by recurrence across `images`.
    A set that is not taught is usable only with `MIN_SET_SIZE` images and a quality of at least `min_quality`.
    """
    embeddings = np.array([image.features.global_embeddings[image.frame_index] for image in images], np.float32)
    centered_embeddings = normalize_vectors(embeddings - corpus.mean_global_embedding)
    quality = compute_self_similarity(centered_embeddings)
    # If one subject dominates the library, unrelated images are similar after centering, because they all lack it.
    is_coherent = quality >= min_quality and compute_self_similarity(embeddings) >= corpus.self_similarity
    densities = compute_density(centered_embeddings)
    order = np.argsort(-densities, kind="stable")
    return FragmentSet(
        phrase=phrase,
        source=source,
        quality=quality,
        is_usable=source == TAUGHT_SOURCE or (len(images) >= MIN_SET_SIZE and is_coherent),
        built_at=time.time(),
        members=_compute_members(images, corpus, phrase_vector)[order],
        densities=densities[order],
        global_embedding=normalize_vectors(centered_embeddings.mean(0)),
        member_metadata=[_build_member_metadata(images[index]) for index in order],
    )


def _compute_members(
    images: list[ReferenceImage], corpus: CorpusStatistics, phrase_vector: np.ndarray | None
) -> np.ndarray:
    """Return (images, dim): the normalized mean of the best `_REGIONS_PER_MEMBER` centered regions of each image."""
    regions_by_image = [
        normalize_vectors(image.features.decode_regions(image.frame_index) - corpus.mean_region) for image in images
    ]
    members = []
    for regions in regions_by_image:
        scores = (
            _score_recurrence(regions, regions_by_image, corpus) if phrase_vector is None else regions @ phrase_vector
        )
        members.append(regions[np.argsort(-scores)[:_REGIONS_PER_MEMBER]].mean(0))
    return normalize_vectors(np.stack(members))


def _score_recurrence(regions: np.ndarray, regions_by_image: list[np.ndarray], corpus: CorpusStatistics) -> np.ndarray:
    """Return (regions,): how much better each of `regions` is matched in the other examples than in the corpus."""
    other_examples = [other_regions for other_regions in regions_by_image if other_regions is not regions]
    example_scores = _average_best_matches(regions, other_examples or [regions])
    return example_scores - _average_best_matches(regions, corpus.regions)


def _average_best_matches(regions: np.ndarray, regions_by_image: list[np.ndarray]) -> np.ndarray:
    """Return (regions,): each region's maximum similarity within an image, averaged over the images."""
    return np.mean([(regions @ other_regions.T).max(1) for other_regions in regions_by_image], axis=0)


def _build_member_metadata(image: ReferenceImage) -> Json:
    if not image.thumbnail:
        return dict(image.metadata)
    return image.metadata | {"thumbnail": build_reference_key(image.thumbnail)}
