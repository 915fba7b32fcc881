"""Indexing directories that are offline or unreadable, or contain ignored and unusual names."""

import os
import shutil
import sys
import tempfile
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import pytest

from scenefind.errors import InputError
from scenefind.indexer.sources.directory import list_directories
from scenefind.storage.mappings import list_library_names
from tests.indexer.helpers import get_assets_by_name, get_nonzero_counts, list_indexed_names, write_photo


def test_index_of_missing_path_raises_and_creates_no_library(library, directory):
    for profile in (None, "default"):
        with pytest.raises(InputError, match="typo does not exist"):
            library.index(directory, directory.with_name("typo"), profile=profile)
    with pytest.raises(InputError, match="--manifest"):
        library.index(Path("https://photos.example/a.jpg"))
    assert library.name not in list_library_names(library.store.engine)


@pytest.mark.parametrize(("is_empty", "expected_reason"), [(False, "does not exist"), (True, "contains no photos")])
def test_index_keeps_assets_of_offline_root(create_preloaded_library, directory, tmp_path, is_empty, expected_reason):
    library = create_preloaded_library()
    library.index(directory)
    directory.rename(tmp_path / "offline")
    if is_empty:
        directory.mkdir()
    report = library.index(directory)
    assert (get_nonzero_counts(report), list_indexed_names(library)) == ({"warnings": 1}, ["a.jpg", "b.jpg"])
    assert all(
        phrase in report.warnings[0] for phrase in (f"{directory} {expected_reason}", "is it mounted?", "kept: 2")
    )
    (tmp_path / "offline").rename(directory)
    assert get_nonzero_counts(library.index(directory)) == {"unchanged": 2}


def test_index_keeps_assets_of_dangling_link_until_deleted(create_preloaded_library, directory, tmp_path):
    library = create_preloaded_library()
    drive = write_photo(tmp_path / "drive/c.jpg", 2).parent
    (directory / "nas").symlink_to(drive)
    library.index(directory)
    shutil.rmtree(drive)
    report = library.index(directory)
    assert get_nonzero_counts(report) == {"unchanged": 2, "warnings": 1}
    assert report.warnings[0].startswith(f"{directory}/nas is empty or unreachable")
    (directory / "nas").unlink()
    assert get_nonzero_counts(library.index(directory)) == {"unchanged": 2, "removed": 1}


@pytest.mark.parametrize("keeps_mount_point", [True, False])
def test_index_keeps_assets_of_offline_nested_mount(create_preloaded_library, directory, keeps_mount_point):
    library = create_preloaded_library()
    listing = list_directories([directory])
    # A test cannot mount a device, so set the `mount` that the walk would.
    listing.entries = [
        entry._replace(mount=f"{directory}/trip/") if "/trip/" in entry.source else entry for entry in listing.entries
    ]
    library.sync_listing(listing)
    if keeps_mount_point:
        (directory / "trip/b.jpg").unlink()
    else:
        shutil.rmtree(directory / "trip")
    report = library.index(directory)
    assert get_nonzero_counts(report) == {"unchanged": 1, "warnings": 1}
    assert list_indexed_names(library) == ["a.jpg", "b.jpg"]
    assert "is it mounted?" in report.warnings[0]


def test_index_keeps_assets_of_empty_nested_root(create_preloaded_library, directory):
    library = create_preloaded_library()
    library.index(directory / "trip")
    (directory / "trip/b.jpg").unlink()
    assert get_nonzero_counts(library.index(directory)) == {"added": 1, "warnings": 1}


@contextmanager
def drop_privileges():
    user_id = os.geteuid()
    os.seteuid(user_id or 65534)
    try:
        yield
    finally:
        os.seteuid(user_id)


def test_index_keeps_assets_of_unreadable_directory(create_preloaded_library, directory):
    with tempfile.TemporaryDirectory() as temporary_directory:
        library = create_preloaded_library()
        root = shutil.copytree(directory, Path(temporary_directory).resolve(), dirs_exist_ok=True)
        root.chmod(0o755)
        library.index(root)
        (root / "trip").chmod(0)
        with drop_privileges():
            listing = list_directories([root])
        report = library.sync_listing(listing)
    assert report.warnings == [f"{root}/trip cannot be read: Permission denied (indexed files kept: 1)"]
    assert list_indexed_names(library) == ["a.jpg", "b.jpg"]


def test_index_skips_loops_and_accepts_unusual_names(create_preloaded_library, directory, tmp_path, capfd):
    library = create_preloaded_library()
    write_photo(tmp_path / "sibling/private.jpg")
    for link, target in {
        "trip/loop": directory,
        "up": tmp_path,
        "again": "trip",
        "self.jpg": "self.jpg",
        "x.jpg": "y",
    }.items():
        (directory / link).symlink_to(target)
    for ignored_path in (
        "@eaDir/a.jpg/SYNOFILE_THUMB_M.jpg",
        "._a.jpg",
        ".thumbnails/a.jpg",
        "#recycle/old.jpg",
        "Thumbs.db",
    ):
        write_photo(directory / ignored_path)
    os.mkfifo(directory / "pipe.jpg")
    unusual_names = ["line\nbreak.jpg", 'quote" *?#%20.JPG', "日本語 🐈.jpg", "back\\slash.jpg"]
    if sys.platform == "linux":
        unusual_names.append(os.fsdecode(b"caf\xe9.jpg"))
    for name in unusual_names:
        write_photo(directory / name)
    capfd.readouterr()
    assert get_nonzero_counts(library.index(directory)) == {"added": 2 + len(unusual_names), "warnings": 4}
    assert get_nonzero_counts(library.index(directory)) == {"unchanged": 2 + len(unusual_names), "warnings": 4}
    assert set(get_assets_by_name(library)) == {"a.jpg", "b.jpg", *unusual_names}
    assert capfd.readouterr() == ("", "")
    assert all(Path(hit.path).is_file() for hit in library.search("a cat", all=True).hits)


def test_index_removes_duplicate_asset_of_file(create_preloaded_library, directory):
    library = create_preloaded_library()
    library.index(directory)
    library.store.assets.save_assets([replace(get_assets_by_name(library)["a.jpg"], id="duplicate", revision=None)])
    assert get_nonzero_counts(library.index(directory)) == {"unchanged": 2, "removed": 1}
    assert (library.status()["indexed"], list_indexed_names(library)) == (2, ["a.jpg", "b.jpg"])
