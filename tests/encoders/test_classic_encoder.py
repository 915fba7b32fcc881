"""The classic encoder: VGG-16, object proposals and text representations."""

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw
from safetensors import safe_open

from scenefind.encoders.classic import text_encoders
from scenefind.encoders.classic.classic_encoder import select_layer
from scenefind.encoders.classic.proposals import propose_boxes
from scenefind.encoders.classic.vgg import VggEncoder, load_float_network
from scenefind.encoders.registry import get_encoder
from scenefind.linalg import normalize_vectors
from scenefind.plugin_config.profiles import PROFILES
from scenefind.plugin_config.settings import Settings
from tests.sample_media import create_collage, load_sample_photo

FULL_IMAGE_BOXES = np.array([[0, 0, 1, 1]], np.float32)


@pytest.fixture(scope="module")
def encoder():
    return get_encoder(Settings.load(runtime="onnx"), PROFILES["classic"].default_config)


@pytest.mark.integration
def test_vgg_full_image_box_matches_the_original_network_in_fp32_and_int8(encoder):
    from torchvision.transforms.functional import normalize, to_tensor

    from scenefind.encoders.runtimes.compiler import download_model_file

    image = load_sample_photo("coffee").resize((224, 224))
    trunk, head = load_float_network()
    with torch.no_grad():
        feature_maps = trunk(normalize(to_tensor(image), [0.485, 0.456, 0.406], [0.229, 0.224, 0.225])[None])
        expected = torch.stack(head(torch.nn.functional.max_pool2d(feature_maps, 2).flatten(1))).numpy()
    actual = VggEncoder(Settings.load(), "torch").compute_activations(image, FULL_IMAGE_BOXES)
    np.testing.assert_allclose(actual, expected, atol=0.02)
    with safe_open(download_model_file(encoder.model, "model.safetensors"), "np") as file:
        class_logits = file.get_tensor("head.fc.weight") @ expected[1, 0].clip(0) + file.get_tensor("head.fc.bias")
    assert class_logits.argmax() == 967  # ImageNet's espresso
    assert encoder.extract_features(image).global_embeddings[0] @ select_layer(expected, "fc7_relu")[0] > 0.99


@pytest.mark.integration
def test_extract_features_returns_the_full_image_and_19_proposals(encoder):
    features = encoder.extract_features(create_collage("chelsea", "motorcycle_left"))
    assert features.codes.shape == (1, 20, 1024)
    assert features.boxes[0, 0].tolist() == [0, 0, 255, 255]
    assert len(np.unique(features.boxes[0], axis=0)) >= 18
    photos = [load_sample_photo(name) for name in ("chelsea", "motorcycle_left")]
    embeddings = np.concatenate([encoder.extract_features(photo).global_embeddings for photo in photos])
    scores = features.score_regions(normalize_vectors(embeddings - embeddings[::-1]).astype(np.float32))[0]
    cat_x, motorcycle_x = features.boxes[0, scores.argmax(0)][:, ::2].mean(1)
    assert cat_x < 128 < motorcycle_x


def test_propose_boxes_locates_an_object_deterministically():
    image = Image.new("RGB", (400, 400), "white")
    ImageDraw.Draw(image).ellipse((200, 40, 360, 200), "black")
    np.testing.assert_allclose(propose_boxes(image, 5)[1], [0.5, 0.1, 0.9, 0.5], atol=0.07)
    assert (propose_boxes(load_sample_photo("rocket"), 19) == propose_boxes(load_sample_photo("rocket"), 19)).all()


@pytest.mark.parametrize("size", [(1, 1), (800, 3)])
def test_propose_boxes_returns_only_the_full_image_for_a_blank_image(size):
    assert (propose_boxes(Image.new("RGB", size), 19) == FULL_IMAGE_BOXES).all()


@pytest.mark.parametrize(
    ("layer", "expected"), [("fc6", [0.6, -0.8]), ("fc6_relu", [1, 0]), ("fc7", [-0.8, 0.6]), ("fc7_relu", [0, 1])]
)
def test_select_layer_returns_normalized_activations(layer, expected):
    np.testing.assert_allclose(select_layer(np.array([[3, -4], [-4, 3]]), layer), expected, atol=1e-6)


@pytest.mark.integration
def test_text_embedders_capture_semantics_except_the_baselines(encoder):
    sentences = ["a puppy runs on the lawn", "a dog sprints across grass", "a machine runs on the desk"]
    settings = Settings.load()
    sentence_vectors = encoder.encode_texts(sentences)
    assert sentence_vectors[0] @ sentence_vectors[1] > sentence_vectors[0] @ sentence_vectors[2]
    dog, puppy, desk = normalize_vectors(text_encoders.load_word_embedder(settings)(["dog", "puppy", "desk"]))
    assert dog @ puppy > dog @ desk + 0.2
    verb_vectors = text_encoders.load_verb_embedder(settings)(
        ["a man is cutting an onion", "the girl is cutting paper", "a red door"]
    )
    assert verb_vectors[0].any()
    assert (verb_vectors[0] == verb_vectors[1]).all()
    assert not verb_vectors[2].any()
    word_counts = text_encoders.load_bag_of_words_embedder(settings)(sentences)
    assert (word_counts @ word_counts[0]).tolist() == [3, 0, 1]
