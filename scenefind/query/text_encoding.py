"""Encodes the text of a query in an embedding space. It needs no engine."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import batched

import numpy as np

from scenefind.encoders.space import EmbeddingSpace, ReferenceProvider
from scenefind.linalg import normalize_vectors
from scenefind.plugin_config.ranking_parameters import RankingParameters, ScoreWeights
from scenefind.query.parsing.normalization import normalize_query
from scenefind.ranking.encoded_query import EncodedQuery, SetReference
from scenefind.schemas.parsed_query import ParsedQuery
from scenefind.text.tokenization import tokenize_text

# The text tower takes 64 tokens, so a longer sentence is encoded as the mean of its chunks.
_CHUNK_WORD_COUNT = 44
MAX_CHUNK_COUNT = 12


def encode_parsed_query(parsed: ParsedQuery, space: EmbeddingSpace) -> EncodedQuery:
    """Encode the sentence and the fragments of `parsed`."""
    return _encode_for_each_kind(space, partial(_encode_fragments, parsed))


def encode_sentence_only(text: str, space: EmbeddingSpace) -> EncodedQuery:
    """Encode `text` as one vector, with no fragments or hub bias. It is the baseline for the reranker."""
    return _encode_for_each_kind(space, partial(_encode_sentence, text))


def _encode_for_each_kind(space: EmbeddingSpace, encode: Callable[[EmbeddingSpace], EncodedQuery]) -> EncodedQuery:
    if space.video_space is None:
        return encode(space)
    return replace(
        encode(space), media_kind="photo", video_query=replace(encode(space.video_space), media_kind="video")
    )


def _encode_sentence(text: str, space: EmbeddingSpace) -> EncodedQuery:
    (text_vector,) = space.encode_texts([normalize_query(text)])
    return EncodedQuery.from_single_vector(
        weights=replace(space.ranking.scene_weights, hub=0),
        sentence_vector=space.project_sentences(text_vector),
        knn_vector=text_vector,
    )


def _encode_fragments(parsed: ParsedQuery, space: EmbeddingSpace) -> EncodedQuery:
    positive_count = len(parsed.positive_fragments)
    # A list has no meaning beyond its concepts. Its score is then a mean over them, which concept tags can store.
    is_concept_list = parsed.is_list and space.has_concept_tags
    chunks = [] if is_concept_list else _split_sentence(parsed.sentence)
    text_vectors = space.encode_texts([*chunks, *map(space.canonicalize_fragment, parsed.all_fragments)])
    phrase_vectors = space.center_phrases(space.project_text(text_vectors[len(chunks) :]))
    fragment_vectors = phrase_vectors.copy()

    if positive_count:
        positive_mean = phrase_vectors[:positive_count].mean(0)
        fragment_vectors[positive_count:] -= space.ranking.positive_subtraction_weight * positive_mean
        knn_vector = text_vectors[: len(chunks) or positive_count].mean(0)
        if not space.is_label_free:
            knn_vector = normalize_vectors(knn_vector)
        if is_concept_list:
            sentence_vector = space.tile_for_temporal_pyramid(positive_mean)
        elif parsed.is_list:
            sentence_vector = space.tile_for_temporal_pyramid(space.center_phrases(space.project_text(knn_vector)))
        else:
            sentence_vector = space.project_sentences(knn_vector)
    else:
        knn_vector = -text_vectors.mean(0)
        sentence_vector = space.tile_for_temporal_pyramid(np.zeros(phrase_vectors.shape[1], np.float32))

    query = EncodedQuery(
        parsed=parsed,
        weights=_select_weights(parsed, space.ranking),
        sentence_vector=sentence_vector,
        knn_vector=knn_vector,
        phrase_vectors=phrase_vectors,
        fragment_vectors=fragment_vectors,
        fragment_terms=tuple(frozenset(tokenize_text(text)) for text in parsed.positive_fragments),
    )
    return _adapt_for_label_free_search(query, space.get_references()) if space.get_references else query


def _split_sentence(sentence: str) -> list[str]:
    words = sentence.split()
    chunk_size = max(_CHUNK_WORD_COUNT, math.ceil(len(words) / MAX_CHUNK_COUNT))
    return [" ".join(chunk) for chunk in batched(words, chunk_size, strict=False)]


def _select_weights(parsed: ParsedQuery, ranking: RankingParameters) -> ScoreWeights:
    if parsed.is_list:
        return ranking.list_weights
    return ranking.scene_weights if parsed.positive_fragments else ranking.negation_only_weights


def _adapt_for_label_free_search(query: EncodedQuery, provider: ReferenceProvider) -> EncodedQuery:
    """Score the fragments' sets against the global embedding too, and halve the weight of the regions."""
    references = []
    if provider.pooling == "max":  # Equation 4 of Sun et al. 2017.
        for index, text in enumerate(query.parsed.all_fragments):
            if len(members := provider.get_member_vectors(text)):
                vectors = normalize_vectors(members) * np.linalg.norm(query.phrase_vectors[index])
                references.append(SetReference(index, vectors, offset=0, weight=1))
    if query.positive_count:
        fragment_mean = query.fragment_weights.astype(np.float32) @ query.phrase_vectors[: query.positive_count]
        combined_vector = (query.sentence_vector + fragment_mean) / 2
        weights = replace(query.weights, fragments=query.weights.fragments / 2)
        query = replace(query, sentence_vector=combined_vector, knn_vector=combined_vector, weights=weights)
    return replace(query, references=tuple(references))
