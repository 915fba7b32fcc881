"""`train` on a library, with the real encoders."""

import json

import numpy as np
import pytest
from typer.testing import CliRunner

from scenefind.cli import create_cli_app
from scenefind.encoders.phrase_bank import load_phrases
from scenefind.errors import InputError
from scenefind.media.decoder_pool import DecoderPool
from tests.training.drawings import COLORS_BY_CLASS, DRAWINGS_PER_CLASS, format_caption, parse_drawing_index


def is_every_class_retrieved(library):
    """Return whether the top hits for the caption of each class are exactly the drawings of that class."""
    for class_index, class_name in enumerate(COLORS_BY_CLASS):
        hits = library.search(format_caption(class_name), DRAWINGS_PER_CLASS, all=True).hits
        expected_indices = range(DRAWINGS_PER_CLASS * class_index, DRAWINGS_PER_CLASS * (class_index + 1))
        if sorted(parse_drawing_index(hit.path) for hit in hits) != list(expected_indices):
            return False
    return True


def invoke_cli(library, *arguments):
    """Run a command on `library` in this process, reload its search context, and return stdout."""
    cli_arguments = [*map(str, arguments), "--library", library.name]
    result = CliRunner().invoke(create_cli_app(), cli_arguments, catch_exceptions=False)
    library.searcher.get_context(fresh=True)
    return result.stdout


def test_train_rejects_invalid_input(drawing_library, captions_path, tmp_path):
    (tmp_path / "few.csv").write_text("file,caption\n00.png,a\n01.png,b\nunindexed.png,c\n")
    coco_detections = {"images": [{"id": 7, "file_name": "a.jpg"}], "annotations": [{"image_id": 7, "bbox": []}]}
    (tmp_path / "boxes.json").write_text(json.dumps(coco_detections))
    for arguments, expected_message in [
        ({}, "has a caption in its metadata"),
        ({"captions": captions_path, "field": "title"}, "mutually exclusive"),
        ({"captions": tmp_path / "few.csv"}, r"at least 10 .* there are 2"),
        ({"captions": tmp_path / "boxes.json"}, "not a COCO captions file"),
        ({"captions": captions_path, "loss": "hinge"}, "contrastive or margin"),
        ({"captions": captions_path, "output": tmp_path / "missing" / "w"}, "existing directory"),
    ]:
        with pytest.raises(InputError, match=expected_message):
            drawing_library.train(**arguments)


def test_baselines_rejects_default_profile(drawing_library, captions_path):
    with pytest.raises(InputError, match=r"require the classic profile, .* has 'default'"):
        drawing_library.baselines(captions_path)


def test_train_activates_better_w_without_decoding_and_rebuild_reverts_it(
    drawing_library, captions_path, tmp_path, monkeypatch
):
    library = drawing_library
    w_path = tmp_path / "w.safetensors"
    monkeypatch.delattr(DecoderPool, "_send_request")
    assert not is_every_class_retrieved(library)
    untrained_result = library.search("a red square", all=True)

    report = json.loads(invoke_cli(library, "train", "--captions", captions_path, "--output", w_path, "--json"))
    metrics = report["encoders"]["pictures"]
    assert metrics["after"]["media_to_text"]["r@1"] == 100 > metrics["before"]["media_to_text"]["r@1"]
    assert report["activated"]
    assert library.status()["w"] == report["w"]
    assert is_every_class_retrieved(library)

    assert "not clearly better" in invoke_cli(library, "train", "--captions", captions_path, "--loss", "margin")
    assert library.status()["w"] == report["w"]

    invoke_cli(library, "rebuild", "--back")
    assert library.search("a red square", all=True) == untrained_result
    assert library.rebuild(w=w_path)["w"] == report["w"]
    assert library.rebuild()["w"] == report["w"]
    assert library.rebuild(back=True)["w"] is None, "a rebuild that changes nothing must not replace the rollback state"
    assert library.rebuild(back=True)["w"] == report["w"]
    assert library.rebuild(pooling="pyramid")["w"] is None
    assert library.rebuild(pooling="average")["w"] == report["w"]
    assert library.rebuild(w="none")["w"] is None


def test_classic_profile_is_label_free_until_trained(
    create_library, drawing_directory, captions_path, tmp_path, monkeypatch
):
    manifest_path = tmp_path / "half.csv"
    manifest_path.write_text("".join(captions_path.read_text().splitlines(keepends=True)[::2]))
    library = create_library()
    monkeypatch.setenv("SCENEFIND_PROFILE", "classic")
    monkeypatch.setenv("SCENEFIND_PROPOSALS", "3")
    library.index_manifest(manifest_path, allow_folders=[str(drawing_directory)])
    library.index(*sorted(drawing_directory.iterdir())[::2])
    assert library.status()["encoder"].endswith("fc7_relu-p3")
    # Half of the drawings have no caption, and are retrieved by their similarity to the captioned half.
    assert is_every_class_retrieved(library)
    assert library.search("a saxophone").hits == []
    assert library.classify(list(COLORS_BY_CLASS), drawing_directory / "06.png")[0]["label"] == "quillet"

    library.rebuild(pooling="pyramid", text_vectors="sentences")
    assert library.train(captions_path, activate=True)["activated"]
    assert library.store.get_generation().dim == 384
    assert is_every_class_retrieved(library)
    assert parse_drawing_index(library.search("what a zindle looks like").hits[0].path) in range(12, 18)
    assert parse_drawing_index(library.search_image(drawing_directory / "08.png").hits[0].path) == 8
    baselines = library.baselines(captions_path)["pictures"]
    assert list(baselines) == ["sentences", "words", "verbs", "bag"]
    assert baselines["bag"]["media_to_text"]["r@1"] == 100 > baselines["verbs"]["media_to_text"]["r@1"]


def test_train_reports_previous_validation_metrics_as_before(drawing_library, tmp_path):
    captions = np.random.default_rng(0).choice(load_phrases()["things"], 24, replace=False)
    path = tmp_path / "random.csv"
    path.write_text("path,caption\n" + "".join(f"{index:02}.png,{text}\n" for index, text in enumerate(captions)))
    first_report = drawing_library.train(path, activate=True)["encoders"]["pictures"]
    try:
        second_report = drawing_library.train(path, seed=3, activate=False)["encoders"]["pictures"]
    finally:
        drawing_library.rebuild(w="none")
    assert second_report["before"] == first_report["after"]
    assert second_report["baseline"] == "active_w"
