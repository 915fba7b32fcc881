"""Tests `/v1/rerank` and `/v1/embeddings`."""

import base64
import shutil
import socket

import cohere
import numpy as np
import openai
import pytest

from scenefind.plugin_config.server_settings import ServerSettings
from scenefind.server.runner import run_server
from tests.sample_media import get_sample_name, load_sample_photo, write_video
from tests.server.api_client import create_api_client, encode_data_uri, encode_jpeg

CAT, CUP, ROCKET = map(get_sample_name, ("chelsea", "coffee", "rocket"))


def request_rerank(api, query, documents, **fields):
    response = api.post("/v1/rerank", json={"query": query, "documents": documents, **fields})
    assert response.status_code == 200, response.text
    return response.json()["results"]


def sort_by_index(results):
    return sorted(results, key=lambda result: result["index"])


def encode_sample_photo(name):
    return encode_data_uri(encode_jpeg(load_sample_photo(name)))


def test_rerank_accepts_ids_urls_and_data_uris_from_cohere_clients(server, asset_ids, allowed_host):
    documents = [asset_ids[ROCKET], f"http://{allowed_host.authority}/{CUP}", encode_sample_photo("chelsea")]
    for client_class in (cohere.ClientV2, cohere.Client):
        client = client_class(api_key=server.state.credentials.api_key, base_url=server.url)
        for expected_index, query in enumerate(("a rocket", "a cup of coffee", "a cat")):
            results = client.rerank(model="any-name", query=query, documents=documents).results
            assert (results[0].index, len(results)) == (expected_index, 3)
            assert 1 > results[0].relevance_score > 2 * results[1].relevance_score > 0
            assert len(results[0].fragments[0]["box"]) == 4
    assert len(client.rerank(query="a cat", documents=documents, top_n=1).results) == 1
    with pytest.raises(cohere.UnauthorizedError):
        cohere.ClientV2(api_key="wrong", base_url=server.url).rerank(model="m", query="a cat", documents=documents)


def test_rerank_scores_equal_search_scores(api, asset_ids, sample_directory):
    hits = api.search(q="a rocket", all="true", k=50)["hits"]
    documents = [asset_ids["film.mp4"], str(sample_directory / ROCKET), asset_ids[ROCKET]]
    results = sort_by_index(request_rerank(api, "a rocket", documents))
    for result, file_name in zip(results, ("film.mp4", ROCKET, ROCKET), strict=True):
        hit = next(hit for hit in hits if hit["id"] == asset_ids[file_name])
        assert result["relevance_score"] == pytest.approx(hit["score"], abs=0.01)
    assert 10 <= results[0]["time"] <= 20


def test_rerank_accepts_jina_documents_and_caches_features(api, server):
    data = encode_jpeg(load_sample_photo("astronaut"))
    documents = [{"text": encode_data_uri(data)}, {"image": base64.b64encode(data).decode()}]
    (first_result,) = request_rerank(api, "an astronaut", documents[:1], return_documents=True)
    embedded_count = server.state.space.encoder.embedded_image_count
    (second_result,) = request_rerank(api, "an astronaut", documents[1:], return_documents=True)
    assert server.state.space.encoder.embedded_image_count == embedded_count
    assert [first_result["document"], second_result["document"]] == documents
    assert first_result["relevance_score"] == second_result["relevance_score"] > 0.3


def test_rerank_reports_unreadable_documents_and_fetches_only_allowed_hosts(
    api, asset_ids, allowed_host, forbidden_host, tmp_path
):
    load_sample_photo("chelsea").save(tmp_path / "private.png")
    expected_errors = {
        f"http://{forbidden_host.authority}/{CAT}": "not among the hosts",
        f"http://{allowed_host.authority}/to/{forbidden_host.authority}/{CAT}": "not among the hosts",
        f"http://{allowed_host.authority}/missing.jpg": "404",
        str(tmp_path / "private.png"): "no embedded asset",
        (tmp_path / "private.png").as_uri(): "no embedded asset",
        encode_data_uri(b"not an image"): "damaged",
        "data:image/png;base64,a": "base64",
        "\ud800": "no embedded asset",
    }
    top_result, *failed_results = request_rerank(api, "a cat", [*expected_errors, asset_ids[CAT]])
    assert top_result["index"] == len(expected_errors)
    assert forbidden_host.requested_paths == []
    for result, expected_error in zip(failed_results, expected_errors.values(), strict=True):
        assert expected_error in result["error"]
        assert repr(result["relevance_score"]) == "0.0"
    assert request_rerank(api, "a cat", []) == []


@pytest.mark.parametrize("template", ["[{}, {}]", "{} {}"])
def test_rerank_scores_list_field_by_its_best_value(
    api, create_library, sample_directory, allowed_host, tmp_path, template
):
    library = create_library()
    paths = [str(tmp_path / f"my {index}, copy {name}") for index, name in enumerate((ROCKET, CAT))]
    for name, path in zip((ROCKET, CAT), paths, strict=True):
        shutil.copy(sample_directory / name, path)
    library.index(tmp_path)
    ids_by_path = {asset.source: asset.id for asset in library.store.assets.scan_assets()}
    urls = [f"http://{allowed_host.authority}/{name}" for name in (ROCKET, CAT)]
    for rocket, cat in (paths, [ids_by_path[path] for path in paths], urls):
        documents = [rocket, cat, template.format(rocket, cat), template.format(cat, rocket), f"[{cat}]"]
        response = api.post("/v1/rerank", json={"query": "a cat", "documents": documents, "library": library.name})
        scores = [result["relevance_score"] for result in sort_by_index(response.json()["results"])]
        assert response.json()["meta"]["warnings"] == []
        assert scores[0] < 0.5 < scores[1] == scores[2] == scores[3] == scores[4]


def test_rerank_does_not_score_unknown_document_by_word_that_equals_id(api, create_library, sample_directory, tmp_path):
    (tmp_path / "list.csv").write_text(f"path,id\n{sample_directory / CAT},2\n{sample_directory / ROCKET},10\n")
    library = create_library()
    library.index_manifest(tmp_path / "list.csv")

    unknown_documents = ["/photos/trip 2 beach.jpg", "Top 10 dogs", "[/photos/trip, 2, beach.jpg]", "[trip 2]"]
    results = request_rerank(api, "a cat", unknown_documents, library=library.name)
    assert [result["relevance_score"] for result in results] == [0] * 4
    assert all("no embedded asset" in result["error"] for result in results)

    id_lists = ["2", "10 2", "[10, 99, 2]", "10 2 /photos/unknown.jpg"]
    scores = [result["relevance_score"] for result in request_rerank(api, "a cat", id_lists, library=library.name)]
    assert scores == [scores[0]] * 4
    assert scores[0] > 0.5


def test_rerank_accepts_redacted_url_of_hit_unless_ambiguous(api, create_library, allowed_host, tmp_path):
    base_url = f"http://{allowed_host.authority}"
    rows = [f"{base_url}/{CAT}?token=secret,cat", f"{base_url}/{CUP}?token=a,cup-a", f"{base_url}/{CUP}?token=b,cup-b"]
    (tmp_path / "list.csv").write_text("\n".join(["url,id", *rows]))
    library = create_library()
    library.index_manifest(tmp_path / "list.csv")
    hits = {hit["id"]: hit for hit in api.search(q="a cat", library=library.name, all="true")["hits"]}
    assert hits["cat"]["path"] == f"{base_url}/{CAT}?token=***"

    allowed_host.requested_paths.clear()
    for fields in ({"library": library.name}, {"model": library.name}):
        (result,) = request_rerank(api, "a cat", [hits["cat"]["path"]], **fields)
        assert result["relevance_score"] == pytest.approx(hits["cat"]["score"], abs=0.01)
    assert allowed_host.requested_paths == []

    # An ambiguous URL names no asset, so it is fetched like any other URL.
    request_rerank(api, "a cat", [hits["cup-a"]["path"]], library=library.name)
    assert len(allowed_host.requested_paths) == 1


def test_rerank_fetches_url_with_asterisks_if_default_library_is_missing(settings, engine, allowed_host):
    url = f"http://{allowed_host.authority}/{CAT}?size=***"
    server_settings = ServerSettings.load(port=0, allowed_hosts=allowed_host.authority)
    modified_settings = settings.model_copy(update={"library": "missing"})
    with run_server(modified_settings, server_settings) as server, create_api_client(server) as api:
        (result,) = request_rerank(api, "a cat", [url])
    assert result["relevance_score"] > 0.5


@pytest.mark.parametrize("expected_engine_status", ["unused", "unreachable"])
def test_rerank_scores_data_uris_without_engine(settings, tmp_path, expected_engine_status):
    write_video(tmp_path / "film.mp4", [(load_sample_photo("coffee"), 3), (load_sample_photo("rocket"), 3)])
    documents = [encode_sample_photo("chelsea"), encode_data_uri((tmp_path / "film.mp4").read_bytes(), "video/mp4")]
    with socket.socket() as non_listening_socket:
        non_listening_socket.bind(("127.0.0.1", 0))
        port = non_listening_socket.getsockname()[1]
        url = f"http://127.0.0.1:{port}" if expected_engine_status == "unreachable" else None
        isolated_settings = settings.model_copy(update={"home": tmp_path / "home", "url": url})
        with run_server(isolated_settings, ServerSettings.load(port=0)) as server, create_api_client(server) as api:
            top_result, _ = request_rerank(api, "a rocket", documents)
            assert server.state.check_engine() == expected_engine_status
    assert (top_result["index"], top_result["kind"]) == (1, "video")
    assert top_result["time"] >= 3
    assert not (tmp_path / "home/node").exists()


def test_embeddings_returns_unit_vectors_to_openai_client(server):
    client = openai.OpenAI(api_key=server.state.credentials.api_key, base_url=f"{server.url}/v1", max_retries=0)
    response = client.embeddings.create(model="any", input=["a cat", "a rocket", encode_sample_photo("chelsea")])
    vectors = np.array([item.embedding for item in response.data])
    assert vectors.shape == (3, 768)
    assert np.allclose(np.linalg.norm(vectors, axis=1), 1, atol=1e-3)
    cat_text, rocket_text, cat_image = vectors
    assert cat_text @ cat_image > rocket_text @ cat_image + 0.05
    float_response = client.embeddings.create(model="any", input="a cat", encoding_format="float")
    assert np.allclose(float_response.data[0].embedding, cat_text)
    with pytest.raises(openai.BadRequestError, match="768 dimensions"):
        client.embeddings.create(model="any", input="a cat", dimensions=64)


@pytest.mark.parametrize(
    ("route", "body", "expected_message"),
    [
        ("rerank", {"query": "a"}, "documents"),
        ("rerank", {"query": " ", "documents": []}, "empty"),
        ("rerank", {"query": "a", "documents": ["a"] * 1001}, "1000"),
        ("rerank", {"query": "a", "documents": [f"data:;base64,{index}" for index in range(101)]}, "limit is 100"),
        ("rerank", {"query": "a", "documents": [" ".join(map(str, range(30_001)))]}, "30,000"),
        ("rerank", {"query": "a", "documents": [{"title": "a"}]}, "needs a string"),
        ("embeddings", {"input": ["a"] * 257}, "256"),
        ("embeddings", {"input": [[1, 2]]}, "input"),
        ("embeddings", {"input": {"image": "cat.png"}}, "neither a URL"),
    ],
)
def test_model_routes_reject_invalid_request_with_cause(api, route, body, expected_message):
    response = api.post(f"/v1/{route}", json=body)
    assert response.status_code == 400, response.text
    assert expected_message in response.json()["message"]
