"""Pins the score formula on seeded arrays. No model and no engine take part, so the values hold on every CPU."""

import numpy as np
import pytest

from scenefind.encoders.phrase_bank import load_bank, load_phrases
from scenefind.encoders.siglip_encoder import SiglipEncoder
from scenefind.encoders.space import EmbeddingSpace
from scenefind.linalg import normalize_vectors
from scenefind.plugin_config.profiles import DEFAULT_PROFILE
from scenefind.plugin_config.settings import Settings
from scenefind.query.concept_query import build_concept_query
from scenefind.query.encoding import encode_image_embedding
from scenefind.query.explanation import explain_hits
from scenefind.query.rerank import Candidate, score_candidates
from scenefind.query.text_encoding import encode_parsed_query
from scenefind.ranking.concept_tags import compute_shot_tags
from scenefind.ranking.segments import SegmentFeatures
from scenefind.schemas.features import Features
from scenefind.schemas.parsed_query import ParsedQuery

SCENE = "a dog chases a ball"
QUERIES = {
    "one concept": ParsedQuery("a dog", ("a dog",), (), True),
    "list": ParsedQuery("a dog and a ball", ("a dog", "a ball"), (), True),
    "list with negation": ParsedQuery("a dog", ("a dog",), ("a cat",), True),
    "negation only": ParsedQuery("", (), ("a cat",), False),
    "scene": ParsedQuery(SCENE, ("a dog", SCENE, "a ball"), (), False),
    "scene with negation": ParsedQuery(SCENE, ("a dog", SCENE, "a ball"), ("a cat",), False),
}


def get_concept_vector(name):
    return load_bank(DEFAULT_PROFILE.phrase_bank_file).concept_vectors[load_phrases()["things"].index(name)]


class ConceptMeanEncoder(SiglipEncoder):
    """Embeds `SCENE` as the mean of its two concepts, in place of the text tower, whose output depends on the CPU."""

    def embed_texts(self, texts):
        assert texts == [SCENE]
        return (get_concept_vector("a dog") + get_concept_vector("a ball"))[None]


@pytest.fixture(scope="module")
def space():
    return EmbeddingSpace(ConceptMeanEncoder(Settings.load(runtime="onnx")))


def generate_frame(space, seed, strengths, times=(0, 0, 0)):
    """Return 16 noise regions. Each concept of `strengths` is added to two of them, and to the global embedding."""
    noise = normalize_vectors(np.random.RandomState(seed).standard_normal((17, 768))).astype(np.float32)
    global_embedding, regions = noise[0], noise[1:]
    for index, (name, strength) in enumerate(strengths.items()):
        regions[2 * index : 2 * index + 2] += strength * space.center_phrases(get_concept_vector(name))
        global_embedding += strength / 3 * get_concept_vector(name)
    corners = np.stack([np.arange(16) % 4, np.arange(16) // 4], 1) / 4
    return Features.from_frame(
        normalize_vectors(global_embedding), normalize_vectors(regions), np.hstack([corners, corners + 0.25]), times
    )


@pytest.fixture(scope="module")
def candidates(space):
    photos = {
        "dog": {"a dog": 0.35},
        "faint dog": {"a dog": 0.2},
        "dog and ball": {"a dog": 0.35, "a ball": 0.3},
        "dog and cat": {"a dog": 0.35, "a cat": 0.3},
        "empty": {},
        "caption": {},
    }
    shots = [{}, {"a dog": 0.3}, {"a dog": 0.35, "a ball": 0.3}, *[{}] * 6, {"a dog": 0.3, "a cat": 0.3}]
    frames = [generate_frame(space, 10 + n, shot, (5 * n + 2, 5 * n, 5 * n + 5)) for n, shot in enumerate(shots)]
    items = [(name, "photo", generate_frame(space, seed, photos[name])) for seed, name in enumerate(photos)]
    items += [("film", "video", Features.concatenate_frames(segment)) for segment in (frames[:6], frames[6:])]
    return [
        Candidate(
            name,
            name,
            kind,
            SegmentFeatures.from_features(features, space),
            frozenset(["dog"] if name == "caption" else []),
        )
        for name, kind, features in items
    ]


def describe_hits(candidates, query, space):
    """Return one flat list of numbers for each hit, in rank order."""
    rows = []
    for hit in explain_hits(score_candidates(candidates, query, space.ranking)):
        evidence = [value for match in hit.fragments for value in (match.score, match.time, *(match.box or ()))]
        rows.append([hit.id, hit.score, hit.start, hit.end, hit.time, *evidence])
    return rows


def test_scores_and_evidence_match_golden_file(space, candidates, load_golden):
    queries = {name: encode_parsed_query(parsed, space) for name, parsed in QUERIES.items()}
    queries["image"] = encode_image_embedding(
        candidates[0].segment.features.global_embeddings[0].astype(np.float32), space
    )
    actual = {name: describe_hits(candidates, query, space) for name, query in queries.items()}
    expected = load_golden("formula_scores", actual)
    assert actual == {name: [pytest.approx(row, abs=2e-4) for row in rows] for name, rows in expected.items()}


def test_concept_tags_and_their_query_weights_match_golden_file(space, candidates, load_golden):
    """Tags are stored in rows, so a change here needs a new format."""
    clause = build_concept_query(space, encode_parsed_query(QUERIES["list with negation"], space)).clause["bool"]
    weights = [item["constant_score"]["boost"] for item in (*clause["must"]["bool"]["should"], *clause["should"])]
    tags = [row[:3] for item in (candidates[2], candidates[6]) for row in compute_shot_tags(item.segment, space)[:3]]
    expected = load_golden("concept_tags", {"tags": tags, "weights": weights})
    assert tags == expected["tags"]
    assert weights == pytest.approx(expected["weights"], abs=2e-6)
