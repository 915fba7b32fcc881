"""The table of profiles, and the resolution of a record to its encoder. No test loads a model."""

import runpy
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from scenefind.encoders import phrase_bank
from scenefind.encoders.projection import Projection
from scenefind.encoders.registry import build_initial_generation, get_encoder
from scenefind.encoders.siglip_encoder import SiglipEncoder, get_default_encoder
from scenefind.encoders.space import EmbeddingSpace
from scenefind.errors import InputError
from scenefind.plugin_config.profiles import DEFAULT_PROFILE, PROFILES, ModelCheckpoint, ProfileConfig
from scenefind.plugin_config.settings import Settings

BANK_SCRIPT = Path(__file__).parents[2] / "scripts" / "build_phrase_bank.py"
LARGE_PROFILE = replace(
    DEFAULT_PROFILE,
    default_config=ProfileConfig("large"),
    checkpoint=ModelCheckpoint(
        repo="example/siglip-large", revision="0123456789", dim=32, download_size="1 MB", image_size=384, max_tokens=16
    ),
    phrase_bank_file="large.safetensors",
    merged_token_counts={},
    ranking=replace(DEFAULT_PROFILE.ranking, presence_threshold=0.5),
)


@pytest.fixture
def model_settings(tmp_path):
    return Settings.load(cache=tmp_path / "cache", runtime="onnx")


@pytest.fixture
def large_encoder(model_settings, monkeypatch):
    monkeypatch.setitem(PROFILES, "large", LARGE_PROFILE)
    return get_encoder(model_settings, ProfileConfig("large"))


def test_new_siglip_record_resolves_to_its_encoder_and_generation(large_encoder, model_settings):
    generation = build_initial_generation(model_settings, profile="large")
    assert (generation.profile, generation.encoder, generation.dim) == ("large", "siglip-large-01234567-r1", 32)
    assert get_encoder(model_settings, generation) is large_encoder is not get_default_encoder(model_settings)
    assert (large_encoder.profile, large_encoder.photo_decode_size) == (LARGE_PROFILE, 576)
    assert EmbeddingSpace(large_encoder).ranking.presence_threshold == 0.5


def test_new_siglip_record_uses_the_bank_that_the_script_writes(large_encoder, tmp_path, monkeypatch):
    concepts = phrase_bank.load_phrases()["things"]
    generator = np.random.default_rng(0)
    monkeypatch.setattr(phrase_bank, "BANK_DIRECTORY", tmp_path)
    monkeypatch.setattr(SiglipEncoder, "embed_texts", lambda _, texts: generator.normal(size=(len(texts), 32)))
    runpy.run_path(str(BANK_SCRIPT))["build_phrase_banks"](["large"])

    assert [path.name for path in tmp_path.iterdir()] == ["large.safetensors"]
    space = EmbeddingSpace(large_encoder)
    assert space.concept_vectors.shape == (len(concepts), 32)
    np.testing.assert_array_equal(space.encode_texts(concepts[:2]), space.phrase_bank.concept_vectors[:2])


def test_compile_models_passes_the_profile_to_the_compiler(large_encoder, model_settings, monkeypatch):
    compiler_arguments = []

    def record_command(command, **_):
        compiler_arguments.append(command[-3:])
        return subprocess.CompletedProcess(command, 0)

    monkeypatch.setattr(subprocess, "run", record_command)
    large_encoder.compile_models()
    directory = model_settings.cache / "models" / "siglip-large-01234567-c2"
    assert compiler_arguments == [["large", target, str(directory / target)] for target in ("words", "onnx")]


@pytest.mark.parametrize(
    ("flags", "expected_id"),
    [
        ({}, "siglip2-base-patch16-224-75de2d55-r1"),
        ({"profile": "classic"}, "vgg16.tv_in1k-b8d8aa2d-fc7_relu-p19"),
        ({"profile": "classic", "layer": "fc6", "proposals": 0}, "vgg16.tv_in1k-b8d8aa2d-fc6-p0"),
    ],
)
def test_build_initial_generation_records_the_stored_encoder_id(model_settings, flags, expected_id):
    assert build_initial_generation(model_settings, **flags).encoder == expected_id


def test_unaccepted_option_is_ignored_as_variable_and_rejected_as_flag(model_settings, monkeypatch):
    monkeypatch.setenv("SCENEFIND_LAYER", "fc6")
    assert build_initial_generation(model_settings).layer is None
    with pytest.raises(InputError, match="layer belongs to the classic profile"):
        build_initial_generation(model_settings, layer="fc6")


def test_unknown_profile_name_is_rejected(model_settings):
    with pytest.raises(InputError, match=r"'default' or 'classic'.*not 'tiny'"):
        build_initial_generation(model_settings, profile="tiny")
    with pytest.raises(InputError, match="newer scenefind"):
        get_encoder(model_settings, ProfileConfig("tiny"))


@pytest.mark.parametrize(
    ("name", "expected_midpoints", "expected_fragment"),
    [("default", (0.56, 0.0035), "a dog"), ("classic", (0.5, 0.5), "the dogs")],
)
def test_space_with_projection_applies_its_profile(model_settings, name, expected_midpoints, expected_fragment):
    encoder = get_encoder(model_settings, PROFILES[name].default_config)
    projection = Projection(np.zeros((encoder.model.dim, encoder.text_dim)), np.zeros((0, 0)), np.array([0.5]))
    space = EmbeddingSpace(encoder, projection)
    midpoints = (space.ranking.scene_weights.midpoint, space.ranking.list_weights.midpoint)
    assert midpoints == pytest.approx(expected_midpoints)
    assert space.ranking.scene_weights.video_hub == 0
    assert space.canonicalize_fragment("the dogs") == expected_fragment
