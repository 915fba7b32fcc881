"""Tests `/v1/search`."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from scenefind import Filters
from tests.sample_media import get_sample_name, load_sample_photo
from tests.server.api_client import create_api_client, encode_jpeg, get_file_names


def serialize_result(result):
    """Return `result` as a client parses it, with lists in place of tuples."""
    return json.loads(json.dumps(result.to_json()))


def test_search_returns_same_result_as_library(api, samples, sample_directory):
    result = api.search(q="a cat", kind="photo")
    assert get_file_names(result)[0] == get_sample_name("chelsea")
    assert result == serialize_result(samples.search("a cat", filters=Filters(kind="photo")))
    result = api.search(q="a cup", k=3, all="true", library="samples", folder=sample_directory)
    assert len(result["hits"]) == 3
    assert result == serialize_result(samples.search("a cup", 3, all=True))
    assert api.search(q="a cat", where="make=none")["hits"] == []


def test_search_by_image_and_by_asset_ranks_same_subject_first(api, asset_ids):
    response = api.post("/v1/search?kind=photo", data=encode_jpeg(load_sample_photo("rocket")))
    assert get_file_names(response.json())[0] == get_sample_name("rocket")
    result = api.search(like=asset_ids["film.mp4"], time=25, kind="photo")
    assert get_file_names(result)[0] == get_sample_name("coffee")
    assert "cannot be read" in api.post("/v1/search", data=b"not an image").json()["message"]


def test_search_pages_neither_repeat_nor_skip_hits(api):
    all_hits = api.search(q="a texture", k=250, all="true")["hits"]
    pages = [api.search(q="a texture", k=4, all="true", page=page)["hits"] for page in range(1, 8)]
    assert [hit for page in pages for hit in page] == all_hits
    assert len(pages[1]) == 4
    assert pages[-1] == []


@pytest.mark.parametrize(
    ("query_string", "expected_status", "expected_message"),
    [
        ("", 400, "exactly one of `q`"),
        ("q=", 400, "empty"),
        ("q=a&k=0", 400, "k must be"),
        ("q=a&k=many", 400, "query.k"),
        ("q=" + "a" * 2001, 400, "limit is 2,000"),
        ("q=a&after=June", 400, "not a date"),
        ("q=a&where=Canon", 400, "NAME=VALUE"),
        ("q=a&library=nowhere", 404, "no library named"),
        ("q=a&library=*", 400, "cannot name a library"),
        ("like=nothing", 404, "no asset"),
        ("like=a&time=nan", 400, "query.time"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_search_rejects_invalid_parameters_with_cause(api, query_string, expected_status, expected_message):
    response = api.get(f"/v1/search?{query_string}")
    assert response.status_code == expected_status, response.text
    assert expected_message in response.json()["message"]


def test_search_returns_equal_results_to_concurrent_clients(server):
    def run_search(_):
        with create_api_client(server) as client:
            return client.search(q="a cat")

    with ThreadPoolExecutor(16) as pool:
        first_result, *other_results = pool.map(run_search, range(48))
    assert first_result["hits"]
    assert all(result == first_result for result in other_results)


def test_search_requires_every_value_of_repeated_metadata_filter(api, create_library, sample_directory, tmp_path):
    cat_path, cup_path = (sample_directory / get_sample_name(name) for name in ("chelsea", "coffee"))
    (tmp_path / "list.csv").write_text(f"path,id,tags\n{cat_path},cat,home;pet\n{cup_path},cup,home\n")
    library = create_library()
    library.index_manifest(tmp_path / "list.csv")
    hits = api.search(q="a cup", library=library.name, all="true", where=["keyword=pet", "keyword=home"])["hits"]
    assert [hit["id"] for hit in hits] == ["cat"]
