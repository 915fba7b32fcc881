"""The number of texts that one query embeds is bounded."""

from types import SimpleNamespace

import numpy as np
import pytest

from scenefind.encoders.phrase_bank import load_phrases
from scenefind.query.parsing.normalization import MAX_QUERY_CHARACTERS
from scenefind.query.parsing.parser import MAX_FRAGMENT_COUNT, limit_fragments
from scenefind.query.set_blending import insert_taught_names
from scenefind.query.text_encoding import MAX_CHUNK_COUNT
from scenefind.schemas.parsed_query import ParsedQuery

CONCEPTS = [concept for concept in load_phrases()["things"] if concept.count(" ") == 1 and concept.startswith("a ")]
LONG_QUERIES = {
    "captions": ". ".join(load_phrases()["scenes"]),
    "list": " and ".join(CONCEPTS),
    "keywords": ", ".join(concept[2:] for concept in CONCEPTS),
    "negations": "a street without " + " or ".join(CONCEPTS),
    "short_words": " ".join(map(str, np.arange(1000) % 10)),
}


@pytest.mark.parametrize("style", LONG_QUERIES)
def test_search_embeds_a_bounded_number_of_texts(samples, monkeypatch, style):
    space = samples.searcher.get_context().space
    embedded_texts = []

    def record_texts(texts):
        embedded_texts.extend(texts)
        return space.phrase_bank.concept_vectors[: len(texts)]

    monkeypatch.setattr(space, "encode_texts", record_texts)
    samples.searcher.take_requested_phrases()
    query = LONG_QUERIES[style][:MAX_QUERY_CHARACTERS].rpartition(" ")[0]
    (hit,) = samples.search(query, 1, all=True).hits
    assert 0 < len(embedded_texts) <= MAX_FRAGMENT_COUNT + MAX_CHUNK_COUNT == 36
    assert len(hit.fragments) <= MAX_FRAGMENT_COUNT
    assert len(samples.searcher.take_requested_phrases()) <= MAX_FRAGMENT_COUNT


@pytest.mark.parametrize(
    ("counts", "expected_counts"), [((20, 4), (20, 4)), ((100, 1), (23, 1)), ((1, 100), (1, 23)), ((50, 50), (12, 12))]
)
def test_limit_fragments_joins_the_surplus_and_drops_nothing(counts, expected_counts):
    positive, negated = tuple(CONCEPTS[: counts[0]]), tuple(CONCEPTS[-counts[1] :])
    limited = limit_fragments(ParsedQuery("", positive, negated, is_list=True))
    assert (len(limited.positive_fragments), len(limited.negated_fragments)) == expected_counts
    assert ", ".join(limited.positive_fragments) == ", ".join(positive)
    assert ", ".join(limited.negated_fragments) == ", ".join(negated)


def test_insert_taught_names_limits_fragments_and_keeps_first_names_separate():
    names = [f"name {number}" for number in range(100)]
    taught_sets = {name: SimpleNamespace(phrase=name) for name in names}
    parsed = insert_taught_names(ParsedQuery(" ".join(names), ("a dog",), ("a cat",), is_list=False), taught_sets)
    assert (len(parsed.positive_fragments), parsed.negated_fragments) == (MAX_FRAGMENT_COUNT - 1, ("a cat",))
    assert list(parsed.positive_fragments[:-1]) == names[: MAX_FRAGMENT_COUNT - 2]
