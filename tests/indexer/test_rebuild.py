"""Rebuilds for a new model, profile or W: search continues during them, and generations never mix."""

import threading
from dataclasses import replace
from pathlib import Path

import pytest

from scenefind import Library
from scenefind.errors import InputError
from scenefind.indexer import rebuild
from scenefind.storage.vector_index import VectorIndex
from tests.sample_media import load_sample_photo


@pytest.fixture
def directory(tmp_path):
    """A directory with 0.jpg (the cat), 1.jpg (the rocket) and 2.jpg (the coffee)."""
    directory = tmp_path / "photos"
    directory.mkdir()
    for index, name in enumerate(("chelsea", "rocket", "coffee")):
        load_sample_photo(name).save(directory / f"{index}.jpg")
    return directory


@pytest.fixture
def library(create_library, directory):
    library = create_library()
    library.index(directory)
    return library


def list_row_stems(library):
    """Return the file stem of each row of the live vector index."""
    (rows,) = library.store.vectors.search_rows(library.store.get_generation(), [{"size": 100}])
    return sorted(Path(row["source"]).stem for row in rows)


def get_top_stem(result):
    return Path(result.hits[0].path).stem


def run_before_alias_switch(monkeypatch, callback):
    """Call `callback` once, immediately before the next `VectorIndex.switch_alias`."""
    original_switch_alias = VectorIndex.switch_alias

    def switch_alias(*arguments):
        monkeypatch.setattr(VectorIndex, "switch_alias", original_switch_alias)
        callback()
        original_switch_alias(*arguments)

    monkeypatch.setattr(VectorIndex, "switch_alias", switch_alias)


def test_profile_change_allows_concurrent_search_and_indexing(library, directory, engine, monkeypatch):
    concurrent_library = Library(library.name, library.settings, engine)
    query_image = (directory / "1.jpg").read_bytes()
    search_outcomes = []
    stop_event = threading.Event()

    def search_until_stopped():
        while not stop_event.wait(0.5):
            try:
                result = concurrent_library.search_image(query_image)
                search_outcomes.append((get_top_stem(result), result.hits[0].score > 0.9))
            except Exception as error:
                search_outcomes.append(error)

    def replace_file():
        assert get_top_stem(concurrent_library.search("a cat")) == "0"
        (directory / "0.jpg").unlink()
        load_sample_photo("brick").save(directory / "3.jpg")
        concurrent_library.index(directory)

    run_before_alias_switch(monkeypatch, replace_file)
    thread = threading.Thread(target=search_until_stopped)
    thread.start()
    try:
        report = library.rebuild(profile="classic")
        # `concurrent_library` may still cache the previous generation, whose index is deleted.
        assert get_top_stem(concurrent_library.search_image(directory / "3.jpg")) == "3"
    finally:
        stop_event.set()
        thread.join()
    assert set(search_outcomes) == {("1", True)}
    assert report["previous"]["profile"] == "default"
    assert concurrent_library.searcher.get_context().generation.dim == 4096
    assert list_row_stems(library) == ["1", "2", "3"]
    assert len(library.store.vectors.list_indices()) == 1

    # A library is extended with its recorded profile, regardless of the settings.
    monkeypatch.setenv("SCENEFIND_PROFILE", "default")
    load_sample_photo("chelsea").save(directory / "4.jpg", quality=50)
    library.index(directory)
    assert library.status()["profile"] == "classic"
    assert list_row_stems(library) == ["1", "2", "3", "4"]
    library.rebuild(back=True)
    assert get_top_stem(library.search("a cat")) == "4"


def test_profile_change_fails_on_missing_file_unless_skip_unreadable(library, directory, tmp_path):
    (directory / "0.jpg").rename(tmp_path / "0.jpg")
    with pytest.raises(InputError, match=r"Nothing was changed: 1 files .*0\.jpg"):
        library.rebuild(profile="classic")
    assert library.status()["profile"] == "default"
    assert list_row_stems(library) == ["0", "1", "2"]

    assert len(library.rebuild(profile="classic", skip_unreadable=True)["skipped"]) == 1
    assert list_row_stems(library) == ["1", "2"]
    assert len(library.status()["failed"]) == 1

    (tmp_path / "0.jpg").rename(directory / "0.jpg")
    library.index(directory)
    assert list_row_stems(library) == ["0", "1", "2"]


def test_canceled_or_failed_rebuild_keeps_only_live_index(library, engine, monkeypatch):
    concurrent_library = Library(library.name, library.settings, engine)
    run_before_alias_switch(monkeypatch, lambda: concurrent_library.rebuild(pooling="pyramid"))
    with pytest.raises(InputError, match="Another rebuild"):
        library.rebuild()
    live_generation = library.store.get_generation()
    assert live_generation.pooling == "pyramid"

    monkeypatch.setattr(rebuild, "build_rows", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        library.rebuild()
    assert library.store.vectors.list_indices() == [library.store.vectors.get_index_name(live_generation)]
    assert list_row_stems(library) == ["0", "1", "2"]


def test_library_of_other_encoder_is_rejected_until_rebuild(library, directory):
    vectors = library.store.vectors
    live_generation = library.store.get_generation()
    successor = vectors.create_successor(live_generation, replace(live_generation, encoder="siglip-older"))
    vectors.switch_alias(live_generation, successor)
    with pytest.raises(InputError, match="embedded with siglip-older"):
        library.search("a cat")
    with pytest.raises(InputError, match="embedded with siglip-older"):
        library.index(directory)
    library.rebuild()
    assert get_top_stem(library.search("a cat")) == "0"


def test_rebuild_rejects_invalid_options(library):
    for options, expected_message in [
        ({"layer": "fc6"}, "classic profile"),
        ({"profile": "x"}, "profile"),
        ({"lyer": 1}, "lyer"),
        ({"w": ""}, "cannot be read"),
    ]:
        with pytest.raises(InputError, match=expected_message):
            library.rebuild(**options)
