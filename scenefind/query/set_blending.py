"""Applies fragment sets to a query."""

from collections.abc import Mapping
from dataclasses import replace

from scenefind.encoders.space import EmbeddingSpace
from scenefind.linalg import normalize_vectors
from scenefind.query.parsing.parser import limit_fragments
from scenefind.ranking.encoded_query import EncodedQuery, SetReference
from scenefind.ranking.set_pooling import select_representatives
from scenefind.schemas.fragment_set import FragmentSet, SetPooling, build_set_key
from scenefind.schemas.parsed_query import ParsedQuery


def insert_taught_names(parsed: ParsedQuery, taught_sets: Mapping[str, FragmentSet]) -> ParsedQuery:
    """Make each taught name in the sentence a separate fragment, because the text encoder cannot represent it."""
    sentence_key = f" {build_set_key(parsed.sentence)} "
    name_by_key = {key: taught_set.phrase for key, taught_set in taught_sets.items() if f" {key} " in sentence_key}
    if not name_by_key:
        return parsed
    name_tokens = set(" ".join(name_by_key).split())
    fragment_by_key = {build_set_key(text): text for text in parsed.positive_fragments}
    name_fragments = [fragment_by_key.get(key, name) for key, name in name_by_key.items()]
    other_fragments = [text for key, text in fragment_by_key.items() if key and name_tokens.isdisjoint(key.split())]
    parsed = replace(parsed, positive_fragments=(*name_fragments, *other_fragments), is_list=True)
    return limit_fragments(parsed, pinned_count=len(name_fragments))


def blend_fragment_sets(
    query: EncodedQuery,
    space: EmbeddingSpace,
    gathered_sets: Mapping[str, FragmentSet],
    taught_sets: Mapping[str, FragmentSet],
    pooling: SetPooling,
) -> EncodedQuery:
    """Add a `SetReference` to `query` for each fragment that has a set.

    A gathered set contributes `set_weight` of its fragment's score. A taught set replaces the fragment's text, and so
    does a gathered set in label-free mode if no caption of the library matches the fragment.
    """
    ranking = space.ranking
    references = list(query.references)
    phrase_vectors = query.phrase_vectors.copy()
    example_vectors = []
    for index, text in enumerate(query.parsed.all_fragments):
        key = build_set_key(text)
        fragment_set = taught_sets.get(key) or gathered_sets.get(key)
        if not fragment_set:
            continue
        replaces_text = key in taught_sets or not phrase_vectors[index].any()
        vectors = select_representatives(fragment_set.members, fragment_set.densities, pooling) * ranking.set_scale
        references.append(SetReference(index, vectors, ranking.set_offset, 1 if replaces_text else ranking.set_weight))
        if replaces_text:
            phrase_vectors[index] = normalize_vectors(fragment_set.members.mean(0))
            if index < query.positive_count:
                example_vectors.append(space.project_images(fragment_set.global_embedding))

    sentence_vector = query.sentence_vector
    if example_vectors:
        sentence_vector = space.tile_for_temporal_pyramid(phrase_vectors[: query.positive_count].mean(0))
    return replace(
        query,
        sentence_vector=sentence_vector,
        phrase_vectors=phrase_vectors,
        references=tuple(references),
        example_vectors=tuple(example_vectors),
    )
