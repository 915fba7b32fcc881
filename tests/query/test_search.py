"""Searches through the Python API, on real photos and videos."""

from pathlib import Path

import pytest

from scenefind import Filters, Library
from scenefind.errors import InputError, NotFoundError
from tests.sample_media import get_sample_name, load_sample_photo, write_video

PHOTOS = Filters(kind="photo")


def get_file_names(result):
    return [Path(hit.path).name for hit in result.hits]


@pytest.mark.parametrize(
    ("query", "expected_photo"),
    [
        ("a cat", "chelsea"),
        ("a woman in an orange space suit is smiling", "astronaut"),
        ("a photo of a motorcycle", "motorcycle_left"),
        ("eine tasse kaffee auf dem tisch", "coffee"),
    ],
)
def test_search_ranks_described_photo_first(samples, query, expected_photo):
    assert get_file_names(samples.search(query, filters=PHOTOS))[0] == get_sample_name(expected_photo)


@pytest.mark.parametrize("query", ["a giraffe", "an accordion", "children building a snowman in a park"])
def test_search_for_absent_concept_returns_no_hits(samples, query):
    assert samples.search(query).hits == []
    assert len(samples.search(query, 5, all=True).hits) == 5


def test_search_returns_one_box_per_list_item(collage_library):
    result = collage_library.search("a cat and a motorcycle")
    assert get_file_names(result) == ["1.jpg"]
    cat, motorcycle = result.hits[0].fragments
    assert (cat.text, motorcycle.text) == ("a cat", "a motorcycle")
    assert cat.box[2] <= 0.6 and motorcycle.box[0] >= 0.4


def test_search_excludes_photos_with_negated_concept(collage_library):
    assert get_file_names(collage_library.search("a cat without a motorcycle")) == ["2.jpg"]
    assert get_file_names(collage_library.search("a motorcycle but no cat")) == ["3.jpg"]
    file_names = get_file_names(collage_library.search("photos without a cat"))
    assert "3.jpg" in file_names
    assert {"1.jpg", "2.jpg"}.isdisjoint(file_names)


def test_search_finds_and_locates_small_object(collage_library):
    result = collage_library.search("a cup of coffee")
    assert sorted(get_file_names(result)) == ["2.jpg", "4.jpg"]
    (hit,) = (hit for hit in result.hits if hit.path.endswith("4.jpg"))
    left, top, right, bottom = (640 * edge for edge in hit.fragments[0].box)
    # The cup is in the photo that was pasted at (470, 60, 600, 160). Box edges are rounded to a grid of 14 patches.
    margin = 640 / 14
    assert 470 - margin <= left < 535 < right <= 600 + margin
    assert 60 - margin <= top < 85 < bottom <= 160 + margin


@pytest.mark.parametrize("query", ["IMG_2041", "grandma", "krakow gardens"])
def test_search_matches_file_name_and_caption(collage_library, query):
    assert get_file_names(collage_library.search(query))[0] == "IMG_2041.jpg"


def test_search_ignores_caption_match_on_negated_term(collage_library):
    assert sorted(get_file_names(collage_library.search("a cat without grandma"))) == ["1.jpg", "2.jpg"]
    scores = {
        query: next(hit.score for hit in collage_library.search(query, all=True).hits if "IMG_2041" in hit.path)
        for query in ("a cat", "a cat without grandma")
    }
    assert scores["a cat without grandma"] <= scores["a cat"]


@pytest.mark.parametrize(
    ("filters", "expected_names"),
    [
        (Filters(after="2021", before="2021-06-30"), ["IMG_2041.jpg"]),
        (Filters(after="2021-07"), []),
        (Filters(before="2021/6/29"), []),
        (Filters(metadata={"Make": "canon"}), ["IMG_2041.jpg"]),
        (Filters(kind="Video"), []),
        (Filters(kind="photo"), ["1.jpg", "2.jpg", "3.jpg", "4.jpg", "IMG_2041.jpg"]),
        (Filters(owners=[]), []),
    ],
)
def test_search_returns_only_files_that_pass_filters(collage_library, filters, expected_names):
    assert sorted(get_file_names(collage_library.search("a cat", all=True, filters=filters))) == expected_names


@pytest.mark.parametrize(("directory_name", "expected_names"), [("trips", ["IMG_2041.jpg"]), ("trip", [])])
def test_directory_filter_matches_complete_path_components(
    collage_library, collage_directory, directory_name, expected_names
):
    filters = Filters(folder=collage_directory / directory_name)
    assert get_file_names(collage_library.search("a cat", all=True, filters=filters)) == expected_names


def test_search_rejects_invalid_arguments(samples):
    with pytest.raises(InputError, match="year first"):
        samples.search("a cat", filters=Filters(after="03/04/2021"))
    with pytest.raises(InputError, match="k must be"):
        samples.search("a cat", 0)


@pytest.mark.parametrize("filters", [None, Filters(folder="/photos")])
def test_search_in_misspelled_library_names_existing_libraries(samples, settings, engine, filters):
    with pytest.raises(NotFoundError, match="samples"):
        Library("smaples", settings, engine).search("a cat", filters=filters)


def test_search_uses_fragments_beyond_encoder_token_limit(samples):
    filler = " and ".join(f"some very {word} weather over there" for word in ("dull", "grey", "mild", "calm") * 4)
    prefix = f"there was {filler}, and at last we saw "
    cat_result = samples.search(prefix + "a cat", 20, all=True, filters=PHOTOS)
    motorcycle_result = samples.search(prefix + "a motorcycle", 20, all=True, filters=PHOTOS)
    cat_photo = get_sample_name("chelsea")
    assert get_file_names(cat_result).index(cat_photo) < get_file_names(motorcycle_result).index(cat_photo)
    assert "a cat" in [match.text for match in cat_result.hits[0].fragments]


def test_search_by_image_or_asset_returns_similar_media(samples, tmp_path):
    load_sample_photo("chelsea").crop((40, 20, 400, 280)).save(tmp_path / "crop.jpg")
    image_result = samples.search_image(tmp_path / "crop.jpg")
    asset_result = samples.search_like(image_result.hits[0].id, image_result.hits[0].time or 0)
    for result in (image_result, asset_result):
        assert set(get_file_names(result)[:2]) == {get_sample_name("chelsea"), "film.mp4"}
        assert sum(hit.score > 0.5 for hit in result.hits) == 2
        assert get_sample_name("rocket") not in get_file_names(result)


def test_video_hit_spans_matching_shot(samples):
    (hit,) = samples.search("a rocket", filters=Filters(kind="video")).hits
    assert 10 <= hit.time <= 20 and 10 <= hit.fragments[0].time <= 20
    assert hit.start >= 9.5 and hit.end <= 20.5


def test_search_finds_each_short_event_in_long_shot(create_library, tmp_path):
    lawn = load_sample_photo("grass").resize((320, 240))
    lawn_with_cat = lawn.copy()
    lawn_with_cat.paste(load_sample_photo("chelsea").resize((110, 80)), (190, 140))
    write_video(tmp_path / "take.mp4", [(lawn, 13), (lawn_with_cat, 3), (lawn, 32), (lawn_with_cat, 3), (lawn, 9)])
    library = create_library()
    library.index(tmp_path)
    first_time, second_time = sorted(hit.time for hit in library.search("a cat").hits)
    assert 13 <= first_time <= 16 and 48 <= second_time <= 51
