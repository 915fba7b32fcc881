"""C3D on a random checkpoint with the layout of the public one. These tests do not measure accuracy."""

import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
import torch
from PIL import Image
from torch.nn import functional

from scenefind.encoders.classic.c3d import MotionEncoder, install_checkpoint
from scenefind.encoders.projection import MOTION_FAMILY, Projection, serialize_projections
from scenefind.encoders.registry import format_projection_signature
from scenefind.errors import InputError, SetupError
from scenefind.media import read_shots
from scenefind.media.clips import read_clip
from scenefind.plugin_config.settings import Settings
from tests.sample_media import load_sample_photo, write_video

CHANNEL_COUNTS = {"1a": (3, 64), "2a": (64, 128), "3a": (128, 256), "3b": (256, 256), "4a": (256, 512)}
CHANNEL_COUNTS |= dict.fromkeys(("4b", "5a", "5b"), (512, 512))


@pytest.fixture(scope="module")
def weights():
    shapes = {f"conv{name}.conv": (outputs, inputs, 3, 3, 3) for name, (inputs, outputs) in CHANNEL_COUNTS.items()}
    shapes |= {"fc6": (4096, 8192), "fc7": (4096, 4096), "fc8": (487, 4096)}
    generator = torch.Generator().manual_seed(0)
    tensors = {}
    for name, shape in shapes.items():
        tensors[f"{name}.weight"] = (torch.rand(shape, generator=generator) - 0.5) * (24 / np.prod(shape[1:])) ** 0.5
        tensors[f"{name}.bias"] = torch.rand(shape[0], generator=generator)
    return tensors


@pytest.fixture(scope="module")
def checkpoint(weights, tmp_path_factory):
    path = tmp_path_factory.mktemp("c3d") / "c3d.pth"
    torch.save(weights, path)
    yield path
    path.unlink()


@pytest.fixture
def isolated_settings(tmp_path):
    """Settings with a temporary cache, which has symlinks to the entries of the real one."""
    real_cache = Settings.load().cache
    (tmp_path / "cache" / "models").mkdir(parents=True)
    for model in real_cache.glob("models/*/"):
        (tmp_path / "cache" / "models" / model.name).symlink_to(model)
    for entry in {*real_cache.glob("*")} - {real_cache / "models"}:
        (tmp_path / "cache" / entry.name).symlink_to(entry)
    yield Settings.load(cache=tmp_path / "cache")
    for weights_file in tmp_path.glob("cache/models/c3d-*/*.safetensors"):
        weights_file.unlink()


@pytest.mark.integration
def test_compute_fc7_matches_the_published_network_for_a_checkpoint_url(weights, checkpoint, isolated_settings):
    handler = partial(SimpleHTTPRequestHandler, directory=checkpoint.parent)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        digest = install_checkpoint(isolated_settings, f"http://127.0.0.1:{server.server_port}/c3d.pth")
        with pytest.raises(InputError, match="404"):
            install_checkpoint(isolated_settings, f"http://127.0.0.1:{server.server_port}/other.pth")
        server.shutdown()
    clip = np.random.default_rng(0).integers(0, 256, (16, 112, 112, 3), np.uint8)
    activations = torch.from_numpy(clip - np.array([104, 117, 128], np.float32)).permute(3, 0, 1, 2)[None]
    for name in CHANNEL_COUNTS:
        kernel, bias = weights[f"conv{name}.conv.weight"], weights[f"conv{name}.conv.bias"]
        activations = functional.conv3d(activations, kernel, bias, padding=1).relu()
        if name in ("1a", "2a", "3b", "4b", "5b"):
            kernel_size = (1, 2, 2) if name == "1a" else 2
            activations = functional.max_pool3d(activations, kernel_size, padding=(0, 1, 1) if name == "5b" else 0)
    assert activations.shape == (1, 512, 1, 4, 4)
    for name in ("fc6", "fc7"):
        activations = functional.linear(
            activations.flatten(1), weights[f"{name}.weight"], weights[f"{name}.bias"]
        ).relu()
    actual = MotionEncoder(isolated_settings, digest).compute_fc7(Image.fromarray(clip.reshape(-1, 112, 3)))
    assert actual.any()
    np.testing.assert_allclose(actual, activations.numpy(), atol=activations.max().item() / 100)


class FileCreatingPickle:
    """Creates the file `path` if it is unpickled without restrictions."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_install_checkpoint_rejects_invalid_files_without_running_code(isolated_settings, tmp_path):
    torch.save({"conv1a.conv.weight": torch.zeros(2)}, tmp_path / "small.pth")
    torch.save({"weight": FileCreatingPickle(tmp_path / "marker")}, tmp_path / "code.pth")
    messages = {"small.pth": "no conv1a.conv.weight", "code.pth": "more than tensors", "missing": "No such"}
    for name, expected_message in messages.items():
        with pytest.raises(InputError, match=expected_message):
            install_checkpoint(isolated_settings, str(tmp_path / name))
    assert not (tmp_path / "marker").exists()
    with pytest.raises(SetupError, match="SCENEFIND_C3D_CHECKPOINT"):
        MotionEncoder(isolated_settings, "0123456789ab")


def test_read_clip_returns_16_consecutive_frames(tmp_path):
    gray_frames = [(Image.new("RGB", (8, 8), (60 + 2 * step,) * 3), 0.04) for step in range(50)]
    write_video(tmp_path / "ramp.mp4", gray_frames, rate=25)
    (shot,) = read_shots(tmp_path / "ramp.mp4")
    frames = np.asarray(read_clip(tmp_path / "ramp.mp4", shot, shot.frames[0])).reshape(16, 112, 112, 3)
    np.testing.assert_allclose(frames.mean((1, 2, 3)), 60 + 2 * np.arange(17, 33), atol=2.5)


def test_rebuild_with_c3d_uses_a_separate_space_and_projection_for_video(
    create_library, checkpoint, isolated_settings, tmp_path, capsys
):
    directory = tmp_path / "media"
    directory.mkdir()
    write_video(directory / "clip.mp4", [(load_sample_photo("rocket"), 2)])
    for name in ("chelsea", "coffee"):
        load_sample_photo(name).save(directory / f"{name[:2]}.jpg")
    library = create_library(cache=isolated_settings.cache)
    library.index(directory, profile="classic")
    assert "video uses VGG-16 on frames" in capsys.readouterr().err
    assert len(library.search_image(directory / "ch.jpg", all=True).hits) == 3

    report = library.rebuild(c3d_checkpoint=str(checkpoint))
    assert report["encoder"].endswith(f"-c3d-{report['c3d']}")
    # A photo cannot be compared with a clip any more, so each matches only assets of the same kind.
    assert [hit.kind for hit in library.search_image(directory / "ch.jpg", all=True).hits] == ["photo", "photo"]
    (video,) = (asset for asset in library.store.assets.scan_assets() if asset.kind == "video")
    assert [hit.id for hit in library.search_like(video.id).hits] == [video.id]

    text_vectors = library.searcher.get_context().space.encoder.encode_texts(["a launch", "a kitten"])
    clip_vector = library.open_applications().load_item(video.id).global_embeddings[0]
    w = np.outer(clip_vector, text_vectors[0] - text_vectors[1]) / 5
    data = serialize_projections(
        {MOTION_FAMILY: Projection(w, text_vectors[1:], np.zeros(1))},
        format_projection_signature(library.store.get_generation()),
    )
    (tmp_path / "w.safetensors").write_bytes(data)
    library.rebuild(w=tmp_path / "w.safetensors")
    assert (library.store.get_generation().dim, library.store.get_generation().video_dim) == (4096, 384)
    assert [hit.id for hit in library.search("a launch").hits] == [video.id]
    assert library.search("a kitten").hits == []
