"""Paths through symlinked directories."""

from dataclasses import replace

import pytest

from scenefind.indexer.sources.directory import list_directories
from scenefind.schemas.search import Filters
from tests.indexer.helpers import get_assets_by_name, get_nonzero_counts, list_indexed_names, write_photo


@pytest.fixture
def link_tree(tmp_path):
    """A directory with root/a.jpg, else/b.jpg, and the symlinks root/linked and other/linked to else."""
    write_photo(tmp_path / "root/a.jpg", 0)
    write_photo(tmp_path / "else/b.jpg", 1)
    (tmp_path / "other").mkdir()
    for name in ("root", "other"):
        (tmp_path / name / "linked").symlink_to("../else")
    return tmp_path


def search_directory(library, directory):
    hits = library.search("a photo", all=True, filters=Filters(folder=directory)).hits
    return sorted(hit.path.rpartition("/")[2] for hit in hits)


@pytest.mark.parametrize(
    "runs",
    [["root", "root/linked"], ["root", "else"], ["else", "root"], ["root", "other"], ["root else"]],
    ids="+".join,
)
def test_index_stores_linked_file_once(create_preloaded_library, link_tree, runs):
    library = create_preloaded_library()
    asset_ids = set()
    for paths in runs:
        library.index(*(link_tree / path for path in paths.split()))
        asset_ids.add(get_assets_by_name(library)["b.jpg"].id)
    assert (list_indexed_names(library), len(asset_ids)) == (["a.jpg", "b.jpg"], 1)
    for paths in runs:
        assert list(get_nonzero_counts(library.index(*(link_tree / path for path in paths.split())))) == ["unchanged"]
    assert search_directory(library, link_tree / "root") == ["a.jpg", "b.jpg"]
    assert (
        search_directory(library, link_tree / "root/linked")
        == search_directory(library, link_tree / "else")
        == ["b.jpg"]
    )
    assert library.forget(str(link_tree / "root/linked")) == 1


def test_link_paths_match_in_library_without_link_records(create_preloaded_library, link_tree):
    library = create_preloaded_library()
    library.sync_listing(replace(list_directories([link_tree / "root"]), links={}))
    assert search_directory(library, link_tree / "root/linked") == ["b.jpg"]
    write_photo(link_tree / "else/c.jpg", 2)
    assert get_nonzero_counts(library.index(link_tree / "root/linked")) == {"added": 1, "unchanged": 1}
    (link_tree / "else/b.jpg").unlink()
    assert get_nonzero_counts(library.index(link_tree / "root/linked")) == {"removed": 1, "unchanged": 1}
    assert library.forget(str(link_tree / "root")) == 2


def test_index_merges_existing_duplicates(create_preloaded_library, link_tree):
    library = create_preloaded_library()
    library.index(link_tree / "else")
    original = get_assets_by_name(library)["b.jpg"]
    library.store.assets.save_assets(
        [replace(original, id="0", source=f"{link_tree}/root/linked/b.jpg", revision=None)]
    )
    assert get_nonzero_counts(library.index(link_tree / "root")) == {"added": 1, "removed": 1, "unchanged": 1}
    assert get_assets_by_name(library)["b.jpg"].id == original.id


def test_index_manifest_takes_over_linked_file(create_preloaded_library, link_tree):
    library = create_preloaded_library()
    library.index(link_tree / "root")
    (link_tree / "list.csv").write_text("path,id\nroot/linked/b.jpg,rocket\n")
    library.index_manifest(link_tree / "list.csv")
    library.index(link_tree / "root")
    assert (list_indexed_names(library), get_assets_by_name(library)["b.jpg"].id) == (["a.jpg", "b.jpg"], "rocket")


def test_index_keeps_files_of_offline_link_target(create_preloaded_library, link_tree):
    library = create_preloaded_library()
    library.index(link_tree / "root")
    (link_tree / "else").rename(link_tree / "offline")
    assert "kept: 1" in library.index(link_tree / "root/linked").warnings[0]


def test_list_directories_warns_about_dangling_and_ancestor_links(link_tree):
    (link_tree / "root/dangling").symlink_to("missing")
    (link_tree / "root/up").symlink_to("..")
    dangling, ancestor = sorted(list_directories([link_tree / "root"]).warnings)
    assert dangling.startswith(f"{link_tree}/root/dangling is empty or unreachable")
    assert ancestor == f"{link_tree}/root/up links to its ancestor {link_tree}, and was not followed"


def test_dangling_link_is_source_warning_only_if_it_has_assets(create_preloaded_library, link_tree):
    library = create_preloaded_library()
    (link_tree / "root/notes.txt").symlink_to("missing")
    report = library.index(link_tree / "root")
    assert (len(report.warnings), report.has_source_warnings()) == (1, False)
    (link_tree / "else").rename(link_tree / "offline")
    assert library.index(link_tree / "root").has_source_warnings()


def test_rescan_fetches_only_paths_of_shared_link_target(create_preloaded_library, link_tree, monkeypatch):
    library = create_preloaded_library()
    for name in ("root", "else"):
        library.index(link_tree / name)
    scan_hits = library.store.engine.scan_hits
    fetched_fields = set()

    def record_fetched_fields(*arguments):
        for hit in scan_hits(*arguments):
            if "source" in hit["_source"]:
                fetched_fields.update(hit["_source"])
            yield hit

    monkeypatch.setattr(library.store.engine, "scan_hits", record_fetched_fields)
    assert get_nonzero_counts(library.index(link_tree / "root")) == {"unchanged": 2}
    assert fetched_fields == {"source"}
