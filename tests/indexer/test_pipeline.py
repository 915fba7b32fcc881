"""Indexing runs that add, update, move and remove the files of a directory."""

import os
import random
import shutil
from hashlib import sha256

import pytest
from PIL import ExifTags, Image

from scenefind.errors import NotFoundError
from scenefind.indexer import inodes, worker
from scenefind.indexer.sources.directory import list_directories
from scenefind.schemas.search import Filters
from tests.indexer.helpers import (
    get_assets_by_name,
    get_embedded_count,
    get_nonzero_counts,
    get_top_file_name,
    list_indexed_names,
    read_documents,
    write_photo,
)


def get_ids_by_name(library):
    return {name: asset.id for name, asset in get_assets_by_name(library).items()}


def test_index_embeds_only_changed_files(library, directory):
    (directory / "notes.pdf").touch()
    assert get_nonzero_counts(library.index(directory)) == {"added": 2, "skipped": 1}
    embedded_count = get_embedded_count(library)
    original_ids = get_ids_by_name(library)
    assert get_nonzero_counts(library.index(directory)) == {"unchanged": 2, "skipped": 1}
    os.utime(directory / "trip/b.jpg", (1, 1))
    assert get_nonzero_counts(library.index(directory)) == {"updated": 1, "unchanged": 1, "skipped": 1}
    assert get_embedded_count(library) == embedded_count

    write_photo(directory / "a.jpg", 2)
    assert get_nonzero_counts(library.index(directory)) == {"updated": 1, "unchanged": 1, "skipped": 1}
    assert (get_embedded_count(library) - embedded_count, get_ids_by_name(library)) == (1, original_ids)
    assert (list_indexed_names(library), get_top_file_name(library, "a cup of coffee")) == (["a.jpg", "b.jpg"], "a.jpg")


def test_index_reports_failed_files_until_repaired(library, directory):
    (directory / "empty.png").touch()
    (directory / "text.mp4").write_text("not a video")
    for report in (library.index(directory), library.index(directory)):
        assert [failure.path for failure in report.failed] == [
            str(directory / "empty.png"),
            str(directory / "text.mp4"),
        ]
        assert report.failed[0].reason == "the file is empty"
    assert (library.status()["indexed"], len(library.status()["failed"])) == (2, 2)
    write_photo(directory / "empty.png", 0)
    (directory / "a.jpg").write_bytes(b"damaged")
    assert get_nonzero_counts(library.index(directory)) == {"added": 1, "unchanged": 1, "failed": 2}
    assert list_indexed_names(library) == ["b.jpg", "empty.png"]


def test_index_updates_metadata_from_file_and_sidecar(library, directory):
    exif = Image.Exif()
    exif[ExifTags.Base.ImageDescription] = "Ziggy at home"
    exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = "2019:05:04 10:20:30"
    Image.open(directory / "a.jpg").copy().save(directory / "a.jpg", exif=exif)
    library.index(directory)
    asset = get_assets_by_name(library)["a.jpg"]
    assert (asset.captions, asset.taken) == (["Ziggy at home"], "2019-05-04T10:20:30")
    hits = library.search("a rocket", all=True, filters=Filters(after="2019", before="2019")).hits
    assert [hit.path for hit in hits] == [str(directory / "a.jpg")]

    embedded_count = get_embedded_count(library)
    (directory / "trip/b.txt").write_text("Quuxville")
    assert get_nonzero_counts(library.index(directory)) == {"updated": 1, "unchanged": 1, "skipped": 1}
    assert get_top_file_name(library, "quuxville") == "b.jpg"
    (directory / "trip/b.txt").unlink()
    library.index(directory)
    assert (get_assets_by_name(library)["b.jpg"].captions, get_embedded_count(library)) == ([], embedded_count)


def test_index_keeps_ids_and_features_of_moved_files(library, directory, tmp_path):
    library.index(directory)
    embedded_count = get_embedded_count(library)
    original_ids = get_ids_by_name(library)
    (directory / "a.jpg").rename(directory / "trip/renamed.jpg")
    assert get_nonzero_counts(library.index(directory)) == {"moved": 1, "unchanged": 1}
    renamed = directory.rename(tmp_path / "renamed")
    assert get_nonzero_counts(library.index(renamed)) == {"moved": 2}
    # To another disk: new inodes and new mtimes.
    copied = shutil.copytree(renamed, tmp_path / "copied", copy_function=shutil.copy)
    shutil.rmtree(renamed)
    assert get_nonzero_counts(library.index(copied)) == {"moved": 2}
    assert get_ids_by_name(library) == {"renamed.jpg": original_ids["a.jpg"], "b.jpg": original_ids["b.jpg"]}
    assert get_embedded_count(library) == embedded_count
    assert library.search("a cat", 1).hits[0].path == str(copied / "trip/renamed.jpg")


def test_index_keeps_features_until_last_duplicate_is_deleted(create_library, directory):
    library = create_library(keep_features_hours=0)
    library.index(directory)
    embedded_count = get_embedded_count(library)
    shutil.copy(directory / "a.jpg", directory / "copy.jpg")
    assert get_nonzero_counts(library.index(directory)) == {"added": 1, "unchanged": 2}
    (directory / "a.jpg").unlink()
    assert get_nonzero_counts(library.index(directory)) == {"removed": 1, "unchanged": 2}
    assert (get_top_file_name(library, "a cat"), get_embedded_count(library)) == ("copy.jpg", embedded_count)
    (directory / "copy.jpg").unlink()
    library.index(directory)
    content_hashes = {blob["content"] for blob in read_documents(library, library.store.blobs.index).values()}
    assert get_assets_by_name(library)["b.jpg"].content_hash in content_hashes
    assert len([content_hash for content_hash in content_hashes if len(content_hash) == 64]) == 1
    assert list_indexed_names(library) == ["b.jpg"]


def test_index_retries_file_that_changed_while_read(library, directory, monkeypatch):
    data = write_photo(directory / "c.jpg", 2).read_bytes()
    inspect_file = worker.inspect_file
    (directory / "c.jpg").write_bytes(data[:-500])

    def inspect_growing_file(asset, path, decoders):
        if path.name == "c.jpg":
            path.write_bytes(data)
        return inspect_file(asset, path, decoders)

    with monkeypatch.context() as patch:
        patch.setattr(worker, "inspect_file", inspect_growing_file)
        (failure,) = library.index(directory).failed
    assert "still being copied" in failure.reason
    assert get_nonzero_counts(library.index(directory)) == {"added": 1, "unchanged": 2}


def test_index_keeps_assets_of_other_directories(create_preloaded_library, directory, tmp_path):
    library = create_preloaded_library()
    other_paths = [
        write_photo(tmp_path / "photos2/c.jpg").parent,
        write_photo(directory / ".hidden/d.jpg").parent,
        write_photo(tmp_path / "e.jpg"),
    ]
    library.index(*other_paths)
    assert get_nonzero_counts(library.index(directory)) == {"added": 2}
    assert get_nonzero_counts(library.index(directory / "trip")) == {"unchanged": 1}
    assert get_nonzero_counts(library.index(directory / "a.jpg", directory / "trip", directory)) == {"unchanged": 2}
    assert list_indexed_names(library) == ["a.jpg", "b.jpg", "c.jpg", "d.jpg", "e.jpg"]


def test_sync_of_stale_listing_keeps_newer_assets(create_preloaded_library, directory):
    library = create_preloaded_library()
    stale_listing = list_directories([directory])
    write_photo(directory / "c.jpg", 2)
    library.index(directory)
    assert get_nonzero_counts(library.sync_listing(stale_listing)) == {"unchanged": 2}
    assert list_indexed_names(library) == ["a.jpg", "b.jpg", "c.jpg"]


def test_forget_removes_directory_and_its_thumbnails(library, directory):
    library.index(directory)
    with pytest.raises(NotFoundError, match="nothing from"):
        library.forget(str(directory / "trip"), str(directory / "tri"))
    assert library.forget(str(directory / "trip")) == 1
    assert (list_indexed_names(library), len(read_documents(library, library.store.blobs.index))) == (["a.jpg"], 2)
    assert (directory / "trip/b.jpg").exists()


def test_index_matches_directory_after_random_changes(create_preloaded_library, directory):
    library = create_preloaded_library()
    rng = random.Random(7)
    write_photo(directory / "stays.jpg")
    for _ in range(6):
        for _ in range(4):
            path, other_path = (directory / f"{rng.randrange(5)}.jpg" for _ in range(2))
            if not path.exists():
                write_photo(path, rng.randrange(3))
            else:
                match rng.choice(["delete", "rename", "overwrite"]):
                    case "delete":
                        path.unlink()
                    case "rename":
                        path.rename(other_path)
                    case "overwrite":
                        write_photo(path, rng.randrange(3))
        assert not library.index(directory).failed
        rows = read_documents(library, library.store.vectors.alias).values()
        files = [(str(path), sha256(path.read_bytes()).hexdigest()) for path in directory.rglob("*.jpg")]
        assert sorted((row["source"], row["content"]) for row in rows) == sorted(files)
        assert library.status()["indexed"] == len(files)


def test_index_updates_inode_of_large_file_after_copy(create_preloaded_library, directory, tmp_path, monkeypatch):
    monkeypatch.setattr(inodes, "MAX_ALWAYS_HASHED_BYTES", 0)
    monkeypatch.setattr(inodes, "_SAMPLE_SIZE", 1)
    library = create_preloaded_library()
    library.index(directory)
    shutil.copytree(directory.rename(tmp_path / "original"), directory)
    assert get_nonzero_counts(library.index(directory)) == {"unchanged": 2}
    expected_inodes = {path.name: path.stat().st_ino for path in directory.rglob("*.jpg")}
    assert {name: asset.inode for name, asset in get_assets_by_name(library).items()} == expected_inodes
    assert get_top_file_name(library, "a cat") == "a.jpg"
