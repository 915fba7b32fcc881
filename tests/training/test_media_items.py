"""Loading the stored embeddings of videos that have unreadable or missing segments."""

from dataclasses import replace

import numpy as np

from scenefind.indexer.row_builder import build_features_keys
from scenefind.media.decoder_pool import get_shared_decoder_pool
from scenefind.schemas.features import Features
from scenefind.training.media_items import embed_file, load_stored_items
from tests.media.synthetic_media import generate_noisy_clock, write_video, zero_bytes


def test_load_stored_items_includes_video_with_unreadable_first_segment(create_library, tmp_path):
    path = write_video(tmp_path / "a.mp4", generate_noisy_clock(70))
    data = path.read_bytes()
    first_frame_offset = data.index(b"mdat") + len(b"mdat")
    path.write_bytes(zero_bytes(data, first_frame_offset / len(data), 0.5))
    library = create_library()
    library.index(path)
    (hit,) = library.search("a gray wall", 1, all=True).hits
    asset = library.get_asset(hit.id)
    encoder_id = library.store.get_generation().encoder
    keys = build_features_keys(asset, encoder_id)
    blobs = library.store.blobs.get_blobs(keys)
    assert [bool(blobs[key]) for key in keys] == [False, True, True]

    ((_, item),) = load_stored_items(library.store, encoder_id, [asset])
    expected_embeddings = np.concatenate([Features.from_bytes(blobs[key]).global_embeddings for key in keys[1:]])
    np.testing.assert_array_equal(item.global_embeddings, expected_embeddings)
    assert [result["id"] for result in library.classify(["a wall", "a cat"])] == [asset.id]

    first_segment_only = replace(asset, duration=10)
    assert list(load_stored_items(library.store, encoder_id, [first_segment_only])) == []
    assert list(load_stored_items(library.store, "other-encoder", [asset])) == []


def test_embed_file_does_not_reuse_partially_stored_video(create_library, tmp_path):
    path = write_video(tmp_path / "a.mp4", generate_noisy_clock(40))
    library = create_library()
    library.index(path)
    store, encoder = library.store, library.searcher.get_context().space.encoder
    (asset,) = store.assets.scan_assets()
    ((_, expected_item),) = load_stored_items(store, encoder.id, [asset])
    _, last_key = build_features_keys(asset, encoder.id)
    store.engine.write_bulk([({"delete": {"_index": store.blobs.index, "_id": last_key}}, None)], refresh=True)

    item = embed_file(path, encoder, get_shared_decoder_pool(library.settings.decode_timeout), store)
    np.testing.assert_allclose(item.global_embeddings, expected_item.global_embeddings, atol=1e-3)
