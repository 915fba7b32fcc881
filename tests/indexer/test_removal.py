"""The mass removal limit, and the retention of the labels and features of removed assets."""

import shutil

import pytest

from scenefind.indexer.sources.directory import list_directories
from scenefind.schemas.search import Filters
from tests.indexer.helpers import get_nonzero_counts, list_indexed_names, read_documents, write_photo


def index_rows(library, directory, paths):
    (directory / "list.csv").write_text("\n".join(["path", *paths, ""]))
    return library.index_manifest(directory / "list.csv")


def write_photos(directory, count):
    return [write_photo(directory / f"{number}.jpg", number % 3).name for number in range(count)]


def find_labeled_names(library):
    hits = library.search("a photo", all=True, filters=Filters(metadata={"scene": "a cat"})).hits
    return [hit.path.rpartition("/")[2] for hit in hits]


def test_index_manifest_withholds_only_mass_removal(create_preloaded_library, tmp_path):
    library = create_preloaded_library()
    names = write_photos(tmp_path, 12)
    index_rows(library, tmp_path, names)
    assert get_nonzero_counts(index_rows(library, tmp_path, names[:2])) == {"unchanged": 2, "warnings": 1}
    report = index_rows(library, tmp_path, [f"missing-{name}" for name in names])
    assert (report.removed, len(list_indexed_names(library))) == (0, 12)
    assert "--allow-mass-removal" in report.warnings[-1]
    assert get_nonzero_counts(index_rows(library, tmp_path, names[:6])) == {"unchanged": 6, "removed": 12 + 6}


def test_index_manifest_removes_assets_that_new_paths_replace(create_preloaded_library, tmp_path):
    library = create_preloaded_library()
    names = write_photos(tmp_path / "old", 8)
    index_rows(library, tmp_path, [f"old/{name}" for name in names])
    shutil.copytree(tmp_path / "old", tmp_path / "new")
    assert get_nonzero_counts(index_rows(library, tmp_path, [f"new/{name}" for name in names[1:]])) == {
        "added": 7,
        "removed": 8,
    }


@pytest.mark.parametrize(("was_mounted", "expected"), [(False, {"removed": 7}), (True, {"warnings": 1})])
def test_index_removes_most_of_directory_unless_unmounted(create_preloaded_library, tmp_path, was_mounted, expected):
    library = create_preloaded_library()
    names = write_photos(tmp_path, 8)
    listing = list_directories([tmp_path])
    if was_mounted:
        listing.entries = [entry._replace(mount=f"{tmp_path}/") for entry in listing.entries]
    library.sync_listing(listing)
    for name in names[1:]:
        (tmp_path / name).unlink()
    assert get_nonzero_counts(library.index(tmp_path)) == {"unchanged": 1} | expected


def test_labels_survive_removal_until_forget(create_preloaded_library, directory):
    library = create_preloaded_library()
    paths = ["trip/b.jpg", "a.jpg"]
    index_rows(library, directory, paths)
    library.classify(["a cat", "a rocket"], store="scene")
    assert index_rows(library, directory, paths[:1]).removed == 1
    index_rows(library, directory, paths)
    assert find_labeled_names(library) == ["a.jpg"]

    index_rows(library, directory, paths[:1])
    library.forget(str(directory / "list.csv"))
    assert "a cat" not in str(read_documents(library, library.store.assets.index))
    index_rows(library, directory, paths)
    assert [asset.labels for asset in library.store.assets.scan_assets()] == [{}, {}]


def test_labels_expire_with_features(create_preloaded_library, directory):
    library = create_preloaded_library(keep_features_hours=0)
    index_rows(library, directory, ["trip/b.jpg", "a.jpg"])
    library.classify(["a cat", "a rocket"], store="scene")
    index_rows(library, directory, ["trip/b.jpg"])
    index_rows(library, directory, ["trip/b.jpg", "a.jpg"])
    assert (list_indexed_names(library), find_labeled_names(library)) == (["a.jpg", "b.jpg"], [])


def test_forget_deletes_features_of_previously_removed_file(create_preloaded_library, directory):
    library = create_preloaded_library()
    library.index(directory)
    (content_hash,) = (
        asset.content_hash for asset in library.store.assets.scan_assets() if asset.source.endswith("a.jpg")
    )
    (directory / "a.jpg").unlink()
    library.index(directory)
    assert library.forget(str(directory / "a.jpg")) == 0
    assert content_hash not in {blob["content"] for blob in read_documents(library, library.store.blobs.index).values()}


def test_labels_survive_change_of_every_path(create_preloaded_library, directory):
    library = create_preloaded_library()
    index_rows(library, directory, ["a.jpg", "trip/b.jpg"])
    library.classify(["a cat", "a rocket"], store="scene")
    shutil.copytree(directory, directory.with_name("copy"))
    report = index_rows(library, directory, ["../copy/a.jpg", "../copy/trip/b.jpg"])
    assert (get_nonzero_counts(report), find_labeled_names(library)) == ({"added": 2, "removed": 2}, ["a.jpg"])


@pytest.mark.parametrize("is_intended", [True, False])
def test_index_manifest_withholds_removal_despite_added_files(create_preloaded_library, tmp_path, is_intended):
    library = create_preloaded_library()
    old_names = [write_photo(tmp_path / f"old-{number}.jpg", 0).name for number in range(5)]
    new_names = [write_photo(tmp_path / f"new-{number}.jpg", 1).name for number in range(5)]
    index_rows(library, tmp_path, old_names)
    assert get_nonzero_counts(index_rows(library, tmp_path, new_names)) == {"added": 5, "warnings": 1}
    assert get_nonzero_counts(index_rows(library, tmp_path, new_names)) == {"unchanged": 5, "warnings": 1}
    if is_intended:
        report = library.index_manifest(tmp_path / "list.csv", allow_mass_removal=True)
    else:
        report = index_rows(library, tmp_path, old_names)
    assert get_nonzero_counts(report) == {"unchanged": 5, "removed": 5}
    assert list_indexed_names(library) == (new_names if is_intended else old_names)
