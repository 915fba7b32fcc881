"""The parsing stage: fragments and negation, with the real spaCy model."""

from functools import partial

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from scenefind.artifacts.conda import ensure_spacy_model
from scenefind.errors import InputError
from scenefind.plugin_config.settings import Settings
from scenefind.query.parsing.normalization import MAX_QUERY_CHARACTERS
from scenefind.query.parsing.parser import parse_query
from scenefind.query.parsing.tagger import load_tagger

pytestmark = pytest.mark.integration

CONCEPTS = ["a ladder", "a kettle", "a lemon", "a garden hose", "a fishing boat", "a watch", "a drum", "a light switch"]


@pytest.fixture(scope="module")
def parse_text():
    return partial(parse_query, tagger=load_tagger(ensure_spacy_model(Settings.load())))


def strip_articles(phrases):
    return [phrase.removeprefix("a ") for phrase in phrases]


def test_parse_splits_scene_into_noun_phrases_and_verb_phrases(parse_text):
    parsed = parse_text("Two men are standing in a recording studio .")
    assert parsed.positive_fragments == ("two men", "two men standing in a recording studio", "a recording studio")
    assert not parsed.is_list


def test_parse_gives_second_verb_the_same_subject(parse_text):
    assert "a woman drinking tea" in parse_text("a woman is reading a book and drinking tea").positive_fragments


@settings(max_examples=60)
@given(
    st.permutations(CONCEPTS),
    st.sampled_from(
        [
            "{a} and {b}",
            "{a} with {b}",
            "{a} as well as {b}",
            "{A}, {B}",
            "{a} next to {b}",
            "a photo showing {a} and also {b}",
            "Show me pictures that contain both {a} and {b} in the same shot.",
        ]
    ),
)
def test_parse_detects_list_in_each_template(parse_text, concepts, template):
    a, b = concepts[:2]
    parsed = parse_text(template.format(a=a, b=b, A=a[2:], B=b[2:]))
    assert strip_articles(parsed.positive_fragments) == strip_articles([a, b])
    assert (parsed.negated_fragments, parsed.is_list) == ((), True)


@settings(max_examples=80)
@given(
    st.permutations(CONCEPTS),
    st.sampled_from(
        [
            "{a} without {b}",
            "{a} but no {B}",
            "{a}, not {b}",
            "{a} and no {B}",
            "a picture of {a} with no {B} in it",
            "images that contain {a} but don't contain {b}",
            "no {B}, just {a}",
            "{a} where there is no {B}",
            "{a}, excluding {b}",
        ]
    ),
)
def test_parse_detects_negation_in_each_template(parse_text, concepts, template):
    a, b = concepts[:2]
    parsed = parse_text(template.format(a=a, b=b, B=b[2:]))
    assert strip_articles(parsed.positive_fragments) == strip_articles([a])
    assert strip_articles(parsed.negated_fragments) == strip_articles([b])


@pytest.mark.parametrize(
    ("query", "expected_sentence", "expected_negations"),
    [
        ("a man without a hat riding a horse", "a man riding a horse", ("a hat",)),
        ("a dog without a leash on the beach", "a dog on the beach", ("a leash",)),
        ("a street with no cars and a dog", "a street and a dog", ("cars",)),
        ("a street without cars or people", "a street", ("cars", "people")),
        ("a desk without a laptop, a mouse or a keyboard", "a desk", ("a laptop", "a mouse", "a keyboard")),
        ("a person who isn't holding an umbrella", "a person", ("an umbrella",)),
        ("a dog not running", "a dog", ("a dog running",)),
        ("a car that is not red", "a car", ("a red car",)),
        ("a beach with nobody on it", "a beach", ("a person",)),
        ("beach -people", "beach", ("people",)),
        ("photos without people", "", ("people",)),
        ("neither cats nor dogs", "", ("cats", "dogs")),
        ("a no parking sign", "a no parking sign", ()),
        ("a close-up of a t-shirt", "a close-up of a t-shirt", ()),
    ],
)
def test_parse_limits_negation_to_its_scope(parse_text, query, expected_sentence, expected_negations):
    parsed = parse_text(query)
    assert (parsed.sentence, parsed.negated_fragments) == (expected_sentence, expected_negations)


@pytest.mark.parametrize("query", ["red kite beach sunset", "Red kite, beach, sunset"])
def test_parse_treats_keywords_as_scene(parse_text, query):
    parsed = parse_text(query)
    assert (parsed.sentence, parsed.positive_fragments) == ("red kite beach sunset", ("red kite", "beach", "sunset"))
    assert not parsed.is_list


def test_parse_does_not_split_between_colors(parse_text):
    assert parse_text("a black and white dog").positive_fragments == ("a black and white dog",)
    assert parse_text("an orange and a banana").positive_fragments == ("an orange", "a banana")


@pytest.mark.parametrize("query", ["ein hund läuft über die wiese", "un perro no corre en la playa", "草地上的狗"])
def test_parse_does_not_split_other_languages(parse_text, query):
    parsed = parse_text(query)
    assert (parsed.sentence, parsed.negated_fragments, parsed.is_list) == (query, (), False)


def test_parse_ignores_case_and_final_punctuation(parse_text):
    assert parse_text("A DOG Runs On The Beach !?") == parse_text("a dog runs on the beach")


@pytest.mark.parametrize("query", ["", "  \n", "?!", " . "])
def test_parse_rejects_empty_query(parse_text, query):
    with pytest.raises(InputError, match="empty"):
        parse_text(query)


def test_parse_rejects_query_above_length_limit(parse_text):
    with pytest.raises(InputError, match="limit"):
        parse_text("a" * (MAX_QUERY_CHARACTERS + 1))


WORDS = "a the no not without and or but with of photo dog red running , - ' n't is nobody in it é 狗 5"


@settings(max_examples=300)
@given(st.lists(st.sampled_from(WORDS.split()), min_size=1, max_size=8).map(" ".join) | st.text(max_size=20))
def test_parse_returns_fragment_or_rejects_text_as_empty(parse_text, text):
    try:
        parsed = parse_text(text)
    except InputError as error:
        assert "empty" in str(error)
    else:
        assert parsed.positive_fragments or parsed.negated_fragments
        assert all(fragment.strip() for fragment in parsed.all_fragments)
