"""A query as vectors: the input of the score formula."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from scenefind.plugin_config.ranking_parameters import ScoreWeights
from scenefind.schemas.features import Features
from scenefind.schemas.media_types import MediaKind
from scenefind.schemas.parsed_query import ParsedQuery
from scenefind.text.identifiers import list_identifier_candidates
from scenefind.text.tokenization import tokenize_text


@dataclass(frozen=True)
class SetReference:
    """The contribution of a fragment set to the score of one fragment."""

    fragment_index: int
    vectors: np.ndarray
    """(members, dim). A region's score is its best similarity to these, plus `offset`."""
    offset: float
    weight: float
    """The fraction of the fragment's score that the set determines. The text determines the remainder."""


@dataclass(frozen=True, kw_only=True)
class EncodedQuery:
    """The vectors, terms and weights of one query in one embedding space."""

    parsed: ParsedQuery
    weights: ScoreWeights
    sentence_vector: np.ndarray
    """(dim,), in the image space."""
    knn_vector: np.ndarray
    """(text_dim,), in the space of the k-NN fields."""
    phrase_vectors: np.ndarray
    """(fragments, dim): the centered vectors of `parsed.all_fragments`."""
    fragment_vectors: np.ndarray
    """`phrase_vectors`, with the positive fragments partly subtracted from the negated. Regions are scored on these."""
    fragment_terms: tuple[frozenset[str], ...]
    """The terms of each positive fragment."""
    references: tuple[SetReference, ...] = ()
    example_vectors: tuple[np.ndarray, ...] = ()
    """Additional k-NN vectors, for taught names."""
    media_kind: MediaKind | None = None
    """The kind that these vectors apply to, if photos and videos have separate encoders."""
    video_query: EncodedQuery | None = None
    """The same query for videos, if `media_kind` is "photo"."""

    @classmethod
    def from_single_vector(
        cls,
        weights: ScoreWeights,
        sentence_vector: np.ndarray,
        knn_vector: np.ndarray,
        media_kind: MediaKind | None = None,
    ) -> Self:
        """Create a query that has no fragments."""
        no_vectors = np.zeros((0, len(sentence_vector)), np.float32)
        return cls(
            parsed=ParsedQuery("", (), (), is_list=False),
            weights=weights,
            sentence_vector=sentence_vector,
            knn_vector=knn_vector,
            phrase_vectors=no_vectors,
            fragment_vectors=no_vectors,
            fragment_terms=(),
            media_kind=media_kind,
        )

    @property
    def positive_count(self) -> int:
        return len(self.fragment_terms)

    @cached_property
    def fragment_weights(self) -> np.ndarray:
        """(positive_count,), with a sum of 1. They are equal in a list, and proportional to word count in a scene."""
        lengths = np.array([1 if self.parsed.is_list else len(text.split()) for text in self.parsed.positive_fragments])
        return lengths / lengths.sum()

    @cached_property
    def identifiers(self) -> dict[str, list[str]]:
        """The tokens of each substring of the query that may be a generated identifier, by its index term."""
        return {term: tokenize_text(text) for term, text in list_identifier_candidates(self.parsed.sentence).items()}

    def select_for_kind(self, kind: str) -> EncodedQuery | None:
        """Return the query for media of `kind`, or None if that kind cannot be scored."""
        return self if self.media_kind in (None, kind) else self.video_query

    def score_regions(self, features: Features) -> np.ndarray:
        """Return the similarities (frames, regions, fragments) of `features`, with the fragment sets blended in."""
        scores = features.score_regions(self._stacked_vectors)
        start = len(self.fragment_vectors)
        for reference in self.references:
            end = start + len(reference.vectors)
            set_scores = scores[..., start:end].max(-1) + reference.offset
            text_scores = scores[..., reference.fragment_index]
            scores[..., reference.fragment_index] += reference.weight * (set_scores - text_scores)
            start = end
        return scores[..., : len(self.fragment_vectors)]

    def expand_identifiers(self, asset_terms: frozenset[str]) -> frozenset[str]:
        """Return `asset_terms` plus the tokens of each identifier among them that the query contains in full."""
        return asset_terms.union(*(tokens for term, tokens in self.identifiers.items() if term in asset_terms))

    def match_fragment_terms(self, asset_terms: frozenset[str]) -> list[bool]:
        """Return, for each positive fragment, whether it has terms and `asset_terms` contains them all."""
        return [bool(terms) and terms <= asset_terms for terms in self.fragment_terms]

    def match_all_terms(self, asset_terms: frozenset[str]) -> bool:
        """Return whether the positive fragments have terms and `asset_terms` contains them all."""
        return bool(self._all_terms) and self._all_terms <= asset_terms

    @cached_property
    def _all_terms(self) -> frozenset[str]:
        return frozenset().union(*self.fragment_terms)

    @cached_property
    def _stacked_vectors(self) -> np.ndarray:
        return np.concatenate([self.fragment_vectors, *(reference.vectors for reference in self.references)])
