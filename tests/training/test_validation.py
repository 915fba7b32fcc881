"""Training and validation on synthetic arrays, whose true W is known."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from scenefind.encoders.projection import IMAGE_FAMILY, deserialize_projections, serialize_projections
from scenefind.encoders.space import EmbeddingSpace
from scenefind.errors import InputError
from scenefind.linalg import normalize_vectors
from scenefind.plugin_config.profiles import PROFILES
from scenefind.training.dataset import PairDataset, compute_metrics
from scenefind.training.validation import TrainingMethod, score_pairs, split_dataset, train_and_validate

ITEM_COUNT = 200


@pytest.fixture(autouse=True, scope="module")
def use_single_thread():
    """Limit torch to one thread. On a busy CPU, thread synchronization dominates the time for such small matrices."""
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(thread_count)


def create_method(image_dim=24, text_dim=12, pooling="average", loss="contrastive", seed=0):
    """Return a training method for a stub encoder of the classic profile."""
    encoder = SimpleNamespace(
        profile=PROFILES["classic"], phrase_bank=None, text_dim=text_dim, model=SimpleNamespace(dim=image_dim)
    )
    return TrainingMethod(encoder, pooling, loss, seed)


def generate_linear_pairs(*, shuffle_captions=False, encode_in_frame_order=False):
    """Return two-frame items that are a noisy linear map of their texts.

    With `encode_in_frame_order`, the signals of the two frames cancel, so only their order determines the text.
    """
    rng = np.random.default_rng(1)
    texts = rng.normal(size=(ITEM_COUNT, 12))
    signal = texts @ rng.normal(size=(12, 24)) + rng.normal(size=(ITEM_COUNT, 24))
    second_signal = -signal if encode_in_frame_order else signal
    frames = normalize_vectors(10 + np.stack([signal, second_signal], axis=1)).astype(np.float32)
    text_indices = rng.permutation(ITEM_COUNT) if shuffle_captions else range(ITEM_COUNT)
    text_vectors = normalize_vectors(texts + 1).astype(np.float32)
    return PairDataset.from_captions(list(frames), text_vectors, [[index] for index in text_indices])


def generate_random_pairs(item_count):
    """Return pairs with no signal, in enough dimensions (64) for W to memorize the first 24."""
    images, texts = (np.random.default_rng(seed).normal(size=(item_count, 64)) for seed in (2, 3))
    frames = list(normalize_vectors(images)[:, None].astype(np.float32))
    text_vectors = normalize_vectors(texts).astype(np.float32)
    return PairDataset.from_captions(frames, text_vectors, [[index] for index in range(item_count)])


def run_training(method, pairs, active_projection=None, active_checkpoint=None):
    content_hashes = [str(index) for index in range(len(pairs.frames))]
    active_space = EmbeddingSpace(method.encoder, active_projection)
    return train_and_validate(method, pairs, content_hashes, active_space, active_checkpoint)


@pytest.mark.integration
@pytest.mark.parametrize("loss", ["margin", "contrastive"])
def test_training_recovers_linear_map(loss):
    report = run_training(create_method(loss=loss), generate_linear_pairs()).report
    assert (report["assets"], report["held_out"], report["improved"]) == (200, 40, True)
    for direction in ("text_to_media", "media_to_text"):
        assert report["before"][direction]["r@1"] < 15
        assert report["after"][direction]["r@1"] > 70


@pytest.mark.integration
def test_training_on_shuffled_captions_reports_no_improvement():
    assert not run_training(create_method(), generate_linear_pairs(shuffle_captions=True)).report["improved"]


@pytest.mark.integration
def test_training_learns_frame_order_only_with_pyramid_pooling():
    pairs = generate_linear_pairs(encode_in_frame_order=True)
    assert run_training(create_method(), pairs).report["after"]["text_to_media"]["r@1"] < 15
    result = run_training(create_method(pooling="pyramid"), pairs)
    assert result.report["after"]["text_to_media"]["r@1"] > 70
    assert result.projection.w.shape == (72, 12)


@pytest.mark.integration
def test_w_file_is_deterministic_and_requires_its_signature():
    def build_w_file(seed):
        projection = run_training(create_method(seed=seed), generate_linear_pairs()).projection
        return serialize_projections({IMAGE_FAMILY: projection}, "vgg")

    data = build_w_file(seed=0)
    assert data == build_w_file(seed=0)
    assert data != build_w_file(seed=1)
    assert deserialize_projections(data, "vgg")[IMAGE_FAMILY].w.shape == (24, 12)
    with pytest.raises(InputError, match="learned for vgg, and this library has siglip"):
        deserialize_projections(data, "siglip")
    with pytest.raises(InputError, match="damaged"):
        deserialize_projections(data[:-5], "vgg")


@pytest.mark.integration
def test_training_on_identical_images_gives_finite_w_and_no_improvement():
    pairs = generate_linear_pairs()
    result = run_training(create_method(), replace(pairs, frames=[pairs.frames[0]] * ITEM_COUNT))
    assert np.isfinite(result.projection.w).all()
    assert not result.report["improved"]


@given(st.integers(10, 300), st.integers(0, 9))
def test_split_dataset_partitions_items_regardless_of_order(item_count, seed):
    content_hashes = [str(index) for index in range(item_count)]
    train_indices, validation_indices = split_dataset(content_hashes, seed)
    assert sorted([*train_indices, *validation_indices]) == list(range(item_count))
    _, reversed_validation_indices = split_dataset(content_hashes[::-1], seed)
    assert {item_count - 1 - index for index in reversed_validation_indices} == set(validation_indices)


@pytest.mark.integration
@pytest.mark.parametrize(
    ("seed", "item_count", "has_checkpoint"), [(0, 24, True), (5, 24, True), (0, 40, True), (0, 24, False)]
)
def test_validation_measures_baseline_outside_its_training_set(seed, item_count, has_checkpoint):
    method = create_method(image_dim=64, text_dim=64)
    first_pairs = generate_random_pairs(24)
    first_result = run_training(method, first_pairs)
    train_scores = score_pairs(EmbeddingSpace(method.encoder, first_result.projection), first_pairs)
    assert compute_metrics(train_scores, first_pairs)["text_to_media"]["r@1"] > 90

    checkpoint = first_result.checkpoint if has_checkpoint else None
    result = run_training(
        replace(method, seed=seed), generate_random_pairs(item_count), first_result.projection, checkpoint
    )
    assert result.report["before"]["text_to_media"]["r@1"] <= 40
    assert result.report["held_out"] == round(item_count / 5)
    assert result.report["baseline"] == ("active_w" if has_checkpoint else "no_w")
    if has_checkpoint:
        assert checkpoint.train_digests.isdisjoint(result.checkpoint.validation_digests)


@pytest.mark.integration
@pytest.mark.parametrize("has_checkpoint", [True, False])
def test_validation_accepts_w_better_than_active_w(has_checkpoint):
    first_result = run_training(create_method(), generate_linear_pairs(shuffle_captions=True))
    checkpoint = first_result.checkpoint if has_checkpoint else None
    result = run_training(create_method(seed=1), generate_linear_pairs(), first_result.projection, checkpoint)
    assert result.report["improved"]


def test_learn_projection_stores_no_single_caption_vector():
    pairs = generate_random_pairs(40)
    scene_vectors = create_method(image_dim=64, text_dim=64).learn_projection(pairs).scene_vectors
    assert len(scene_vectors) == 5
    assert (scene_vectors @ pairs.texts.T).max() < 0.8
