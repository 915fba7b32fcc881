"""Compares the SigLIP encoder with the transformers implementation, and every runtime with fp32."""

import gc
import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import pytest
import torch
from PIL import ImageOps

from scenefind.encoders.runtimes.loader import ensure_compiled_model
from scenefind.encoders.runtimes.torch_backend import TorchTower
from scenefind.encoders.siglip.preprocessing import TokenEmbedder, resize_to_pixels
from scenefind.encoders.siglip_encoder import SiglipEncoder
from scenefind.linalg import normalize_vectors
from scenefind.plugin_config.profiles import DEFAULT_PROFILE, SIGLIP2
from scenefind.plugin_config.settings import Settings
from tests.sample_media import create_collage, load_sample_photo

pytestmark = pytest.mark.integration

TEXTS = ["A tabby cat", "three sailors repair a torn net on the harbour wall", "ein rotes Motorrad"]
INT8_RUNTIMES = ["onnx", *(["openvino"] if find_spec("openvino") else [])]


@pytest.fixture(scope="module")
def images():
    """Images that differ from those of the int8 calibration."""
    return [
        ImageOps.mirror(load_sample_photo("chelsea")).crop((60, 20, 380, 280)),
        create_collage("rocket", "coffee"),
        load_sample_photo("astronaut").crop((100, 0, 400, 300)),
    ]


@pytest.fixture(scope="module")
def outputs(images):
    """By runtime: global embeddings, patch embeddings and text embeddings."""
    embeddings = {}
    for runtime in ["torch", *INT8_RUNTIMES]:
        encoder = SiglipEncoder(Settings.load(runtime=runtime))
        embeddings[runtime] = (*encoder.embed_images(images), encoder.encode_texts(TEXTS))
    return embeddings


def compute_mean_cosine(first, second):
    return float((normalize_vectors(first) * normalize_vectors(second)).sum(-1).mean())


def test_fp32_towers_match_transformers(images, outputs):
    from transformers import AutoModel, AutoProcessor

    model = AutoModel.from_pretrained(SIGLIP2.repo, revision=SIGLIP2.revision)
    processor = AutoProcessor.from_pretrained(SIGLIP2.repo, revision=SIGLIP2.revision)
    texts = [text.lower() for text in TEXTS]
    with torch.no_grad():
        expected = model(
            **processor(images=images, text=texts, padding="max_length", max_length=64, return_tensors="pt")
        )
    global_embeddings, _, text_embeddings = outputs["torch"]
    assert compute_mean_cosine(global_embeddings, expected.image_embeds.numpy()) > 0.9995
    assert compute_mean_cosine(text_embeddings, expected.text_embeds.numpy()) > 0.9995
    del model
    gc.collect()


@pytest.mark.parametrize("runtime", INT8_RUNTIMES)
def test_int8_embeddings_match_fp32_and_the_other_runtime(outputs, runtime):
    for other_runtime in outputs:
        global_cosine, patch_cosine, text_cosine = map(compute_mean_cosine, outputs[runtime], outputs[other_runtime])
        assert global_cosine >= 0.99, other_runtime
        assert text_cosine >= 0.99, other_runtime
        assert patch_cosine >= 0.9, other_runtime  # Merged patches share a vector.


@pytest.mark.parametrize("runtime", INT8_RUNTIMES)
def test_embed_images_does_not_merge_tokens_of_video_frames(images, outputs, runtime):
    global_embeddings, patches = SiglipEncoder(Settings.load(runtime=runtime)).embed_images(images, is_video=True)
    assert compute_mean_cosine(global_embeddings, outputs["torch"][0]) >= 0.995
    assert compute_mean_cosine(patches, outputs["torch"][1]) >= 0.98


def test_embed_images_does_not_merge_tokens_of_a_small_object(outputs):
    wall = load_sample_photo("brick").resize((448, 448))
    wall.paste(load_sample_photo("coffee").resize((64, 64)), (320, 64))
    for runtime in INT8_RUNTIMES:
        patches = SiglipEncoder(Settings.load(runtime=runtime)).embed_images([wall])[1][0]
        _, token_indices, patch_counts = np.unique(patches, axis=0, return_inverse=True, return_counts=True)
        assert len(patch_counts) == min(DEFAULT_PROFILE.merged_token_counts.values())
        assert patch_counts[token_indices].reshape(14, 14)[2:4, 10:12].tolist() == [[1, 1], [1, 1]]


def test_fp16_towers_match_fp32(images, outputs):
    settings = Settings.load()
    directory = ensure_compiled_model(settings, DEFAULT_PROFILE, "torch")
    token_embedder = TokenEmbedder(ensure_compiled_model(settings, DEFAULT_PROFILE, "words"), SIGLIP2.max_tokens)
    pixels = resize_to_pixels(images[0], SIGLIP2.image_size)[None]
    global_embeddings, patches = TorchTower(directory / "vision.safetensors", torch.float16)(pixels)
    (text_embeddings,) = TorchTower(directory / "text.safetensors", torch.float16)(
        token_embedder.embed_tokens(TEXTS[:1])
    )
    for fp16_output, fp32_output in zip((global_embeddings, patches, text_embeddings), outputs["torch"], strict=True):
        assert compute_mean_cosine(fp16_output, fp32_output[:1]) > 0.999


@pytest.mark.parametrize("runtime", INT8_RUNTIMES)
def test_cpu_runtime_loads_neither_torch_nor_telemetry(outputs, runtime, tmp_path):
    script = f"""
import sys
events = []
sys.addaudithook(lambda event, _: event in ("socket.connect", "socket.getaddrinfo") and events.append(event))
from PIL import Image
from scenefind.encoders.siglip_encoder import get_default_encoder
from scenefind.plugin_config.settings import Settings
encoder = get_default_encoder(Settings.load(runtime={runtime!r}, cache={str(Settings.load().cache)!r}))
encoder.extract_features(Image.new("RGB", (64, 64)))
encoder.encode_texts(["a dog"])
print(events, [name for name in ("torch", "openvino_telemetry") if sys.modules.get(name)])
"""
    environment = {"HOME": str(tmp_path)}
    process = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert process.stdout.strip() == "[] []", process.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("runtime", INT8_RUNTIMES)
def test_encode_texts_is_independent_of_the_batch(outputs, runtime):
    unbatched = SiglipEncoder(Settings.load(runtime=runtime)).encode_texts(TEXTS[1:2])
    np.testing.assert_allclose(unbatched[0], outputs[runtime][2][1], atol=1e-6)
