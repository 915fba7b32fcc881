"""The removal of boilerplate words from a query."""

import pytest

from scenefind.query.parsing.normalization import strip_query_boilerplate


@pytest.mark.parametrize(
    "query",
    [
        "a birthday present",
        "a present",
        "presents",
        "a child with a christmas present and a dog",
        "a tree with no present",
        "a picture frame",
        "a frame with flowers",
        "a photo in the frame",
        "a shot glass",
        "a shot of espresso",
        "a paper clip",
        "hair in the clip",
        "a crime scene",
        "the scene of an accident",
        "a moment of silence",
        "living in the moment",
        "a tourist in front of the picture",
        "a mountain barely visible",
        "a horse being shown",
        "a box and a cat sitting in it",
        "a sign that says me too",
        "both hands raised",
    ],
)
def test_strip_query_boilerplate_keeps_literal_words(query):
    assert strip_query_boilerplate(query) == query
    assert strip_query_boilerplate(f"show me {query}") == query


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("a shot of a birthday present", "a birthday present"),
        ("frames with a dog in the frame", "a dog"),
        ("a dog with no leash present", "a dog with no leash"),
        ("a street with people present", "a street with people"),
        ("a cat and a dog are both present in the picture", "a cat and a dog"),
        ("a beach with no boat in sight", "a beach with no boat"),
        ("a dog on the left of the picture", "a dog on the left"),
        ("a car where the driver is not visible", "a car without the driver"),
    ],
)
def test_strip_query_boilerplate_removes_boilerplate(query, expected):
    assert strip_query_boilerplate(query) == expected
