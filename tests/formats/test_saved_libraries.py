"""Backups that released versions wrote. Never regenerate one: add a file for each new format.

- `library-N.jsonl.gz` (format N) holds two sample photos, one with a caption, a video and an empty file.
- `library-2-state.jsonl.gz` (version 0.2.0) holds a cat and a rocket from a manifest and a cup of coffee from an
  attached index, with stored labels, the taught name "zorblat" (the cat), a diagonal W and the rollback state.
"""

import hashlib
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from scenefind import Filters
from scenefind.encoders.phrase_bank import load_phrases
from scenefind.encoders.projection import IMAGE_FAMILY
from scenefind.indexer import migration, row_builder
from scenefind.indexer.embedding import load_access_policy
from scenefind.indexer.rebuild import synchronize_rows, write_rows
from scenefind.media.remote import AccessPolicy
from scenefind.plugin_config.generation import FORMAT_VERSION
from scenefind.plugin_config.samples import list_sample_photos
from scenefind.storage.attachments import Attachment, load_attachment
from scenefind.storage.space_loader import load_projections
from tests.indexer.helpers import get_assets_by_name, get_embedded_count, get_nonzero_counts, get_top_file_name


def get_backup_path(suffix):
    return Path(__file__).with_name(f"library-{suffix}.jsonl.gz")


def search_file_names(library, query, **options):
    return [Path(hit.path).name for hit in library.search(query, **options).hits]


@pytest.fixture
def restored_library(create_library):
    library = create_library()
    assert library.restore(get_backup_path("2-state")) == {"assets": 3, "notes": 6, "features": 10}
    return library


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_restore_recovers_assets_features_and_thumbnails(create_library, tmp_path, version):
    library = create_library()
    initial_embedded_count = get_embedded_count(library)
    library.restore(get_backup_path(version))
    status = library.status()
    assets = get_assets_by_name(library)
    assert (status["photos"], status["videos"], status["pending"], status["format"]) == (2, 1, 0, FORMAT_VERSION)
    assert [failure["reason"] for failure in status["failed"]] == ["the file is empty"]
    assert (assets["1.png"].captions, assets["1.png"].width, assets["3.mp4"].duration) == (["Ziggy"], 451, 8)

    top_names = [get_top_file_name(library, query) for query in ("a cat", "ziggy", "a rocket")]
    assert top_names == ["1.png", "1.png", "2.jpg"]
    (moment,) = library.search("an astronaut", 1, all=True).hits
    assert (moment.id, moment.end) == (assets["3.mp4"].id, pytest.approx(8))
    assert moment.time >= 4
    assert all(library.get_thumbnail(assets[name].id).startswith(b"\xff\xd8") for name in ("1.png", "2.jpg", "3.mp4"))

    shutil.copy(next(path for path in list_sample_photos() if path.stem == "rocket"), tmp_path)
    assert get_nonzero_counts(library.index(tmp_path)) == {"moved": 1}
    assert get_assets_by_name(library)["rocket.jpg"].id == assets["2.jpg"].id
    assert get_embedded_count(library) == initial_embedded_count


def test_restore_recovers_manifest_metadata_and_labels(restored_library):
    assert restored_library.get_asset("first").listing_metadata == {
        "keywords": ["pet"],
        "taken": "2024-06-30T00:00:00",
        "fields": {"shop": "north"},
    }
    assert search_file_names(restored_library, "falcon") == ["2.jpg"]  # The caption from the manifest.
    for filters, expected_name in [
        (Filters(metadata={"keyword": "pet"}), "1.jpg"),
        (Filters(metadata={"shop": "south"}), "2.jpg"),
        (Filters(before="2020"), "2.jpg"),
        (Filters(metadata={"subject": "an animal"}), "1.jpg"),
        (Filters(metadata={"subject": "a drink"}), "3.jpg"),
    ]:
        assert search_file_names(restored_library, "a tree", all=True, filters=filters) == [expected_name], filters


def test_restore_recovers_attachment_owner_and_access_policy(restored_library):
    store = restored_library.store
    directory = "/tmp/saved-library/attached"
    assert load_attachment(store) == Attachment(store.name, index="products", field="image", url_prefix=directory)
    (hit,) = restored_library.search("a tree", all=True, filters=Filters(owners=["sku-7"])).hits
    assert (hit.path, hit.owner) == (f"{directory}/3.jpg", "sku-7")
    assert load_access_policy(store, restored_library.get_asset(hit.id)) == AccessPolicy((), (directory,))


def test_restore_recovers_taught_name(restored_library):
    assert search_file_names(restored_library, "zorblat") == ["1.jpg"]
    (fragment,) = restored_library.fragments("zorblat")["fragments"]
    expected_set = {"source": "examples", "quality": 0.94, "used": True, "pictures": ["0.jpg", "1.jpg", "2.jpg"]}
    assert fragment["set"] == expected_set
    restored_library.unteach("zorblat")
    assert search_file_names(restored_library, "zorblat") == []


def test_restore_recovers_projection_and_rollback_state(restored_library):
    store = restored_library.store
    assert restored_library.status()["w"] == "w:13450b39d9a4317b"
    projection = load_projections(store, store.get_generation())[IMAGE_FAMILY]
    np.testing.assert_array_equal(projection.w, np.diag(np.linspace(0.875, 1.125, 768)).astype(np.float32))
    assert (projection.scene_vectors.shape, projection.score_shift.tolist()) == ((8, 768), [2**-7])
    (projected_hit,) = restored_library.search("a cup of coffee").hits
    assert projected_hit.owner == "sku-7"

    assert restored_library.rebuild(back=True)["w"] is None
    (identity_hit,) = restored_library.search("a cup of coffee").hits
    assert identity_hit.id == projected_hit.id
    assert identity_hit.score != projected_hit.score


def test_index_migrates_format_1_rows_without_changing_results(create_library, tmp_path, monkeypatch):
    library = create_library()
    library.restore(get_backup_path(1))
    store = library.store
    initial_embedded_count = get_embedded_count(library)
    live_generation = store.get_generation()
    legacy_generation = replace(live_generation, format=1, number=7)
    store.vectors.create_generation(legacy_generation, live=False)

    def compute_legacy_tags(segment, space):
        return [["114.0", "114.1"]] * len(segment.context_embeddings)

    with monkeypatch.context() as patch:
        patch.setattr(row_builder, "compute_shot_tags", compute_legacy_tags)
        synchronize_rows(store, library.searcher.get_context().space, legacy_generation)
    store.vectors.switch_alias(live_generation, legacy_generation)
    assert library.searcher.get_context(fresh=True).generation.format == 1
    queries = ("a cat", "a rocket without a cat", "an astronaut and a flag", "ziggy")
    expected_results = [library.search(query, all=True) for query in queries]
    expected_assets = get_assets_by_name(library)
    assert [Path(result.hits[0].path).name for result in expected_results] == ["1.png", "2.jpg", "3.mp4", "1.png"]

    def write_rows_and_interrupt(*arguments):
        write_rows(*arguments)
        raise KeyboardInterrupt

    monkeypatch.setattr(migration, "_BATCH_SIZE", 1)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(migration, "write_rows", write_rows_and_interrupt)
        library.index(tmp_path)
    assert library.status()["format"] == 1
    assert [library.search(query, all=True) for query in queries] == expected_results

    library.index(tmp_path)
    assert library.status()["format"] == FORMAT_VERSION
    assert get_embedded_count(library) == initial_embedded_count
    assert get_assets_by_name(library) == expected_assets
    assert [library.search(query, all=True) for query in queries] == expected_results
    assert store.vectors.search_rows(store.get_generation(), [{"query": {"term": {"concepts": "114.0"}}}]) == [[]]


def test_phrase_bank_preserves_concept_order():
    """A stored tag is the index of a concept in the phrase bank, so a change to that list requires a new format."""
    assert hashlib.sha256(",".join(load_phrases()["things"]).encode()).hexdigest()[:12] == "7e30ec243bd8"
