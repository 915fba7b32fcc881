"""Encodes the score of each concept of the phrase bank as tags for the inverted index."""

import numpy as np

from scenefind.encoders.space import EmbeddingSpace
from scenefind.ranking.formula import score_concepts
from scenefind.ranking.segments import SegmentFeatures

# Both constants are part of the stored format. The levels are densest at the top, where the best matches are.
MAX_TAGS_PER_ROW = 600
TAG_LEVELS = 0.024 - np.linspace(0.45, 0.06, 32) ** 2


def encode_tag[T: (int, np.ndarray)](concept_index: T, level: T) -> T:
    """Pack the index of a concept and an index into `TAG_LEVELS` into one integer."""
    return concept_index * len(TAG_LEVELS) + level


def encode_concept_tags(concept_sums: np.ndarray) -> list[int]:
    """Return the tags of a row whose `score_concepts` are `concept_sums` (concepts,)."""
    top_concepts = np.argsort(-concept_sums)[:MAX_TAGS_PER_ROW]
    levels = np.searchsorted(TAG_LEVELS, concept_sums[top_concepts]) - 1
    return encode_tag(top_concepts, levels)[levels >= 0].tolist()


def compute_shot_tags(segment: SegmentFeatures, space: EmbeddingSpace) -> list[list[int]]:
    """Return the tags of each shot of `segment`. A photo is one shot."""
    concept_sums = score_concepts(segment, space)
    return [encode_concept_tags(concept_sums[frames].max(0)) for frames in segment.features.group_frames_by_shot()]
