"""`describe`, `classify` and `illustrate` through the Python API, the CLI and HTTP."""

import json
from pathlib import Path

import pytest
from typer.testing import CliRunner

from scenefind import Filters, Library
from scenefind.cli import create_cli_app
from scenefind.errors import InputError, NotFoundError
from scenefind.plugin_config.server_settings import ServerSettings
from scenefind.server.runner import run_server
from tests.sample_media import get_sample_name, load_sample_photo
from tests.server.api_client import ApiClient, encode_data_uri
from tests.training.drawings import COLORS_BY_CLASS, parse_drawing_index, write_drawings

MARKDOWN = """---
title: A week away
---
# Monday

We got up early. At nine we watched a rocket stand on its launch pad.

```
a cat
```

Later I had a cup of espresso.
## Tuesday
- The neighbour's tabby cat came to visit.
"""
SENTENCES = ["a rocket on its launch pad", "a close-up of a tabby cat", "a brick wall"]


@pytest.fixture
def cat_path(sample_directory):
    return sample_directory / get_sample_name("chelsea")


def invoke_cli(*arguments):
    """Run a command in this process, and return stdout."""
    return CliRunner().invoke(create_cli_app(), [*map(str, arguments)], catch_exceptions=False).stdout


def test_describe_needs_no_library_or_engine(settings, cat_path, tmp_path):
    library = Library(None, settings.model_copy(update={"home": tmp_path / "home", "url": None}))
    sentences = library.describe(cat_path, SENTENCES)["sentences"]
    assert sentences[0]["text"] == SENTENCES[1]
    assert sentences[0]["score"] > 0.5 > sentences[1]["score"]
    assert not (tmp_path / "home").exists()


def test_describe_accepts_asset_id_of_video(samples, tmp_path):
    (video_id,) = {hit.id for hit in samples.search("a cat", filters=Filters(kind="video")).hits}
    (tmp_path / "sentences.txt").write_text("a brick wall\n\na cat, a rocket and a cup of coffee\n")
    stdout = invoke_cli("describe", video_id, "--sentences", tmp_path / "sentences.txt", "-k", 1, "-l", "samples")
    assert stdout[6:] == "a cat, a rocket and a cup of coffee\n"


def test_describe_reports_input_index_despite_duplicates(samples, cat_path):
    stdout = invoke_cli("describe", cat_path, "a wall", "a wall", "a cat", "--json")
    assert json.loads(stdout)["sentences"][0]["index"] == 2


def test_classify_stores_facet_that_survives_rebuild(create_library, tmp_path):
    class_names_by_path = write_drawings(tmp_path)
    library = create_library()
    library.index(tmp_path)
    labels_by_class = {class_name: f"a {color} background" for class_name, color in COLORS_BY_CLASS.items()}
    labels_path = tmp_path / "labels.csv"
    labels_path.write_text("Label\n" + "".join(f"{label}\n" for label in labels_by_class.values()))

    stdout = invoke_cli("classify", "--labels", labels_path, "--store", "background", "--json", "-l", library.name)
    labels_by_path = {Path(result["path"]): result["label"] for result in map(json.loads, stdout.splitlines())}
    assert labels_by_path == {path: labels_by_class[class_name] for path, class_name in class_names_by_path.items()}
    for _ in range(2):
        hits = library.search("a dot", 24, all=True, filters=Filters(metadata={"background": "a blue background"})).hits
        assert sorted(parse_drawing_index(hit.path) for hit in hits) == list(range(6, 12))
        library.rebuild()


def test_classify_skips_corrupt_file_only_in_directory(samples, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "a.jpg").write_bytes(b"not an image")
    load_sample_photo("chelsea").save(tmp_path / "b.jpg")
    results = samples.classify(["rocket", "cat"], "~")
    assert [(result["path"], result["label"]) for result in results] == [(str(tmp_path / "b.jpg"), "cat")]
    assert "a.jpg cannot be used" in capsys.readouterr().err
    with pytest.raises(InputError, match="cannot be used"):
        samples.classify(["cat"], "~/a.jpg")


def test_search_image_and_backup_expand_home_directory(samples, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    load_sample_photo("chelsea").save(tmp_path / "b.jpg")
    assert samples.search_image("~/b.jpg").hits == samples.search_image(tmp_path / "b.jpg").hits
    samples.backup("~/saved.gz")
    assert (tmp_path / "saved.gz").exists()


def test_illustrate_inserts_each_file_after_its_paragraph(samples, sample_directory, tmp_path):
    cat, coffee, rocket = (str(sample_directory / get_sample_name(name)) for name in ("chelsea", "coffee", "rocket"))
    expected_markdown = MARKDOWN
    for ending, path, separator in (("pad.\n", rocket, ""), ("espresso.\n", coffee, "\n"), ("visit.\n", cat, "")):
        expected_markdown = expected_markdown.replace(ending, f"{ending}\n![{Path(path).stem}]({path})\n{separator}")
    assert samples.illustrate(MARKDOWN, cat, coffee, rocket)["markdown"] == expected_markdown

    (tmp_path / "story.md").write_text(MARKDOWN)
    stdout = invoke_cli("illustrate", tmp_path / "story.md", cat, coffee, rocket, "--order")
    assert stdout.split() == [rocket, coffee, cat]


def test_illustrate_without_files_uses_library_hits(samples):
    media = samples.illustrate("A red motorcycle stood in the garage.\n\nSubmarines dived.")["media"]
    assert [(Path(item["path"]).name, item["paragraph"]) for item in media] == [(get_sample_name("motorcycle_left"), 0)]


def test_applications_reject_invalid_input(samples, sample_directory, settings, engine):
    for call_application, expected_message in [
        (lambda: samples.describe(sample_directory / "none.jpg", SENTENCES), r"none\.jpg cannot be used"),
        (lambda: samples.describe(sample_directory, SENTENCES), "is a directory"),
        (lambda: samples.classify([]), "from 1 to 5,000 labels"),
        (lambda: samples.classify("cat"), "list of texts"),
        (lambda: samples.classify(["cat", "?"]), "has no word"),
        (lambda: samples.classify(["cat"], store="a=b"), "facet name 'a=b' is invalid"),
        (lambda: samples.classify(["cat"], sample_directory, store="animal"), "entire library"),
        (lambda: samples.illustrate("# Only a heading"), "no paragraph"),
    ]:
        with pytest.raises(InputError, match=expected_message):
            call_application()
    with pytest.raises(NotFoundError):
        Library("missing", settings, engine).classify(["cat"], sample_directory)


def test_http_routes_accept_data_uris_and_asset_ids(samples, settings, cat_path):
    cat_uri = encode_data_uri(cat_path.read_bytes(), "image/png")
    rocket_id = samples.search("a rocket", filters=Filters(kind="photo")).hits[0].id
    media = [cat_uri, rocket_id]
    with (
        run_server(settings, ServerSettings.load(port=0)) as server,
        ApiClient(server.url, server.state.credentials.api_key) as client,
        ApiClient(server.url) as anonymous_client,
    ):

        def post_json(route, **body):
            return client.post(f"/v1/{route}", json=body)

        assert post_json("describe", media=cat_uri, sentences=SENTENCES).json()["sentences"][0]["index"] == 1
        results = post_json("classify", media=media, labels=["rocket", "cat"], library="samples").json()["results"]
        assert [result["label"] for result in results] == ["cat", "rocket"]
        items = post_json("illustrate", text=MARKDOWN, media=media, library="samples").json()["media"]
        assert [(item.get("id", item["path"]), item["paragraph"]) for item in items] == [(rocket_id, 0), ("media-0", 2)]
        assert post_json("describe", media=str(cat_path), sentences=SENTENCES, library="samples").status_code == 404
        assert post_json("describe", media="data:image/png;base64,AAAA", sentences=SENTENCES).status_code == 400
        assert anonymous_client.post("/v1/classify", json={"labels": ["cat"]}).status_code == 401
