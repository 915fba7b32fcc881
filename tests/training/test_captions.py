"""Reading captions from files, manifests and attached indices."""

import json
from pathlib import Path

import pytest

from scenefind.indexer.sources.attached_index import list_attached_index
from scenefind.training.captions import read_captions, read_pairs

PAIRS = [("a.jpg", "A dog, running"), ("a.jpg", "A puppy"), ("b.jpg", "Café")]
COCO_DOCUMENT = {
    "images": [{"id": 7, "file_name": "a.jpg"}, {"id": 9, "file_name": "b.jpg"}],
    "annotations": [{"image_id": {"a.jpg": 7, "b.jpg": 9}[name], "caption": text} for name, text in PAIRS],
}


@pytest.mark.parametrize(
    ("file_name", "text"),
    [
        ("c.csv", 'image,caption\na.jpg,"A dog, running"\na.jpg,A puppy\nb.jpg,Café\n'),
        ("c.tsv", "File\tCaption 1\tCaption 2\r\na.jpg\tA dog, running\tA puppy\r\nb.jpg\tCafé\t\r\n"),
        ("c.jsonl", '{"file": "a.jpg", "captions": ["A dog, running", "A puppy"]}\n{"path": "b.jpg", "text": "Café"}'),
        ("c.json", json.dumps(COCO_DOCUMENT)),
    ],
)
def test_read_pairs_parses_each_file_format(tmp_path, file_name, text):
    (tmp_path / file_name).write_text(text)
    assert list(read_pairs(tmp_path / file_name)) == PAIRS


def test_read_captions_returns_manifest_column(create_library, drawing_directory, tmp_path):
    manifest_path = tmp_path / "manifest.csv"
    manifest_path.write_text(
        f"path,id,Title,Remark,tags\n{drawing_directory / '00.png'},card,A red card.,Seen from above,red\n"
    )
    library = create_library()
    library.index_manifest(manifest_path, allow_folders=[str(drawing_directory)])
    assert read_captions(library.store) == {"card": ["a red card"]}
    assert read_captions(library.store, field="Remark") == {"card": ["seen from above"]}
    assert read_captions(library.store, field="Title") == {"card": ["a red card"]}
    assert read_captions(library.store, field="tags") == {"card": ["red"]}


def test_read_captions_covers_each_document_of_attached_index(create_library, engine, drawing_directory, tmp_path):
    library = create_library()
    index = f"{library.name}-docs"
    document = {"image": str(drawing_directory / "00.png"), "about": {"alt": ["Red", "A dot"]}}
    engine.send_request("PUT", f"/{index}/_doc/1", document, {"refresh": True})
    library.sync_listing(list_attached_index(library.store, index, "image", allow_folders=[str(drawing_directory)]))
    assert list(read_captions(library.store, field="about.alt").values()) == [["a dot", "red"]]

    engine.send_request("PUT", f"/{index}/_doc/2", document, {"refresh": True})
    library.sync_listing(list_attached_index(library.store, index, None))
    (tmp_path / "c.csv").write_text("path,caption\n00.png,Red\n")
    assert list(read_captions(library.store, tmp_path / "c.csv").values()) == [["red"]] * 2
    engine.send_request("DELETE", f"/{index}")


def test_read_captions_resolves_relative_symlink_and_home_paths(
    drawing_library, drawing_directory, tmp_path, monkeypatch
):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "link").symlink_to(drawing_directory)
    (tmp_path / "c.csv").write_text(
        f"path,caption\n../{drawing_directory.name}/00.png,x\nlink/01.png,y\n~/link/02.png,z\n"
    )
    captions_by_file_name = {
        Path(drawing_library.get_asset(asset_id).source).name: captions
        for asset_id, captions in read_captions(drawing_library.store, "~/c.csv").items()
    }
    assert captions_by_file_name == {"00.png": ["x"], "01.png": ["y"], "02.png": ["z"]}
