"""Each stored or transmitted shape against a literal example of what version 0.2.0 reads and writes."""

import json

import numpy as np
from safetensors.numpy import load

from scenefind.encoders import projection
from scenefind.engine.local.node_directory import NodeDirectory, NodeRun
from scenefind.indexer.sources.manifest import list_manifest
from scenefind.indexer.worker import IndexJob
from scenefind.media.remote import AccessPolicy
from scenefind.plugin_config.generation import Generation
from scenefind.schemas.assets import Asset, IndexFailure, IndexReport
from scenefind.schemas.features import Features
from scenefind.schemas.fragment_set import FragmentSet
from scenefind.schemas.search import Hit, Match, Result
from scenefind.storage import serializers
from scenefind.storage.attachments import Attachment


def test_asset_round_trips_literal_document():
    document = {
        "id": "a1",
        "source": "/photos/caf\U0010fee9.mp4",
        "origin": "index:shop",
        "version": "10:20",
        "state": "failed",
        "owner": "doc-7",
        "given": {"captions": ["A cafe"]},
        "sidecars": ["/photos/caf\U0010fee9.xmp"],
        "root": "/photos",
        "mount": "/photos/",
        "inode": 5,
        "size": 10,
        "content": "c0ffee",
        "kind": "video",
        "width": 640,
        "height": 480,
        "duration": 1.5,
        "captions": ["A cafe", "Lisbon"],
        "keywords": ["trip"],
        "taken": "2024-06-30T12:00:00",
        "fields": {"make": "Canon"},
        "labels": {"scene": "street"},
        "attempts": 3,
        "reason": "the decoder crashed",
        "stale": True,
    }
    asset = serializers.deserialize_asset(document | {"bucket": 1, "stamp": 2}, (4, 1))
    assert (asset.source, asset.sidecars) == ("/photos/caf\udce9.mp4", ["/photos/caf\udce9.xmp"])
    assert (asset.content_hash, asset.listing_metadata) == ("c0ffee", {"captions": ["A cafe"]})
    assert (asset.has_stale_rows, asset.sequence_number) == (True, 4)
    assert serializers.serialize_asset(asset) == document


def test_new_asset_omits_empty_values_and_stores_complete_url():
    asset = Asset("a1", "https://me:pw@host/a.jpg")
    document = serializers.serialize_asset(asset)
    assert document == {
        "id": "a1",
        "source": "https://me:pw@host/a.jpg",
        "origin": "folder",
        "version": "",
        "state": "pending",
        "sidecars": [],
        "attempts": 0,
        "stale": False,
    }
    assert serializers.deserialize_asset(document, None) == asset


def test_generation_round_trips_literal_document():
    document = {"profile": "classic", "pooling": "pyramid", "text": "words", "layer": "fc6", "proposals": 4}
    document |= {"c3d": "abc", "encoder": "vgg", "dim": 300, "w": "w:12", "number": 3, "format": 1}
    document |= {"video_dim": 4096, "build": "0a1b2c3d"}
    generation = Generation.from_json(document)
    assert (generation.text_representation, generation.c3d_digest) == ("words", "abc")
    assert (generation.projection_key, generation.build_id) == ("w:12", "0a1b2c3d")
    assert generation.to_json() == document


def test_features_blob_has_frozen_tensor_names():
    features = Features.from_frame(np.ones(8), np.eye(8)[:2], np.array([[0, 0, 1, 1], [0, 0, 0.2, 0.4]]), (1, 0, 5))
    tensors = load(features.to_bytes())
    assert {name: (str(array.dtype), array.shape) for name, array in tensors.items()} == {
        "wholes": ("float16", (1, 8)),
        "means": ("float16", (1, 8)),
        "codes": ("uint8", (1, 2, 2)),
        "steps": ("float16", (1, 2)),
        "gains": ("float16", (1, 2)),
        "boxes": ("uint8", (1, 2, 4)),
        "times": ("float32", (1, 3)),
    }
    assert (tensors["wholes"].tolist(), tensors["boxes"][0, 1].tolist()) == ([[1] * 8], [0, 0, 51, 102])
    assert Features.from_bytes(features.to_bytes()).to_bytes() == features.to_bytes()


def test_projection_file_has_frozen_tensor_names():
    learned_projection = projection.Projection(np.eye(2), np.ones((1, 2)), np.array([0.5]))
    data = projection.serialize_projections(
        {projection.IMAGE_FAMILY: learned_projection, projection.MOTION_FAMILY: learned_projection}, "ab"
    )
    arrays = {"w": ("float32", [[1, 0], [0, 1]]), "scenes": ("float16", [[1, 1]]), "shift": ("float32", [0.5])}
    expected = {f"{family}.{name}": array for family in ("pictures", "motion") for name, array in arrays.items()}
    actual = {name: (str(array.dtype), array.tolist()) for name, array in load(data).items()}
    assert actual == expected | {"made_for": ("uint8", [97, 98])}
    assert projection.serialize_projections(projection.deserialize_projections(data, "ab"), "ab") == data


def test_fragment_set_round_trips_literal_document():
    document = {"phrase": "rex", "source": "examples", "quality": 0.5, "good": True, "built": 1700000000.5}
    document |= {"members": "ADwAAA==", "densities": "ADg=", "whole": "AAAAPA==", "pictures": [{"label": "a.jpg"}]}
    fragment_set = FragmentSet.from_state_document(document)
    arrays = (fragment_set.members, fragment_set.densities, fragment_set.global_embedding)
    assert [array.tolist() for array in arrays] == [[[1, 0]], [0.5], [0, 1]]
    assert fragment_set.to_state_document() == document


def test_attachment_round_trips_literal_document():
    document = {"library": "shop", "index": "products", "field": "images.url", "url_prefix": "https://cdn.test/"}
    document |= {"hosts": ["a.test"], "folders": ["/media"], "follow": False}
    attachment = Attachment.from_state_document(document, "shop")
    assert attachment == Attachment(
        library="shop",
        index="products",
        field="images.url",
        url_prefix="https://cdn.test/",
        hosts=("a.test",),
        directories=("/media",),
        follow=False,
    )
    assert attachment.to_state_document() == document


def test_access_policy_round_trips_literal_document():
    document = {"hosts": ["a.test"], "folders": ["/media"]}
    assert serializers.deserialize_access_policy(document) == AccessPolicy(("a.test",), ("/media",))
    assert serializers.serialize_access_policy(AccessPolicy(("a.test",), ("/media",))) == document


def test_job_round_trips_literal_message():
    message = {"assets": ["a1"], "content": "c0ffee", "version": "10:20|1", "stamp": "10:20", "stretches": [4, 5]}
    job = IndexJob.from_message(message)
    assert job == IndexJob(["a1"], content_hash="c0ffee", version="10:20|1", fingerprint="10:20", segments=[4, 5])
    assert job.to_message() == message


def test_manifest_entry_version_hashes_frozen_keys(tmp_path):
    path = tmp_path / "a.csv"
    path.write_text("url,id,caption,tags,taken,shop\nhttp://h/a.jpg,7,A cat,pet,2024-06-30,N\n")
    (entry,) = list_manifest(path).entries
    assert entry.version == "690a8335ed823e33"


def test_node_run_round_trips_literal_file(tmp_path):
    directory = NodeDirectory(tmp_path)
    document = {"name": "n", "version": "3.5.0", "password": "p", "port": 9200}
    directory.path.mkdir()
    directory.write_run(NodeRun("n", "3.5.0", "p", 9200))
    assert json.loads(directory.run_file.read_text()) == document
    assert directory.read_run() == NodeRun("n", "3.5.0", "p", 9200)


def test_result_json_omits_keys_that_do_not_apply():
    fragments = (Match("a dog", 0.9, (0, 0, 0.5, 1), 0.0), Match("a cat", 0.8, negated=True))
    hits = [Hit("v", "/v.mp4", "video", 0.7, 0.0, 5.0, 2.5, fragments, "doc-7"), Hit("p", "/p.jpg", "photo", 0.0)]
    assert json.dumps(Result("a dog", hits).to_json()) == (
        '{"query": "a dog", "hits": [{"id": "v", "path": "/v.mp4", "kind": "video", "score": 0.7, "start": 0.0, '
        '"end": 5.0, "time": 2.5, "fragments": [{"text": "a dog", "score": 0.9, "box": [0, 0, 0.5, 1], "time": 0.0}, '
        '{"text": "a cat", "score": 0.8, "negated": true}], "owner": "doc-7"}, '
        '{"id": "p", "path": "/p.jpg", "kind": "photo", "score": 0.0, "fragments": []}]}'
    )


def test_index_report_json_has_documented_keys():
    assert json.dumps(IndexReport(1, 2, 3, 4, 5, 6, [IndexFailure("/a.jpg", "empty")], ["offline"]).to_json()) == (
        '{"added": 1, "updated": 2, "moved": 3, "removed": 4, "unchanged": 5, "skipped": 6, '
        '"failed": [{"path": "/a.jpg", "reason": "empty"}], "warnings": ["offline"]}'
    )
