"""The retrieval stage, on a library that is much larger than the number of candidates."""

from dataclasses import dataclass

import numpy as np
import pytest

from scenefind import Library
from scenefind.encoders.phrase_bank import load_phrases
from scenefind.encoders.registry import build_initial_generation
from scenefind.indexer.row_builder import build_features_keys, build_rows
from scenefind.linalg import normalize_vectors
from scenefind.query.explanation import explain_hits
from scenefind.query.rerank import Candidate, score_candidates
from scenefind.ranking.segments import SegmentFeatures
from scenefind.schemas.assets import Asset
from scenefind.schemas.features import Features
from scenefind.schemas.search import SearchRequest, TextQuery

CONCEPTS = ["a dog", "a kettle", "an umbrella", "a tractor", "a violin", "a pumpkin"]
PHOTO_COUNT = 1500


@dataclass
class SyntheticLibrary:
    library: Library
    candidates: list[Candidate]
    strengths: np.ndarray
    """(photos, concepts): the weight of each concept in the regions of each photo. It is 0 for an absent concept."""

    def get_strengths(self, hits, concept):
        return self.strengths[[int(hit.id) for hit in hits], CONCEPTS.index(concept)]


@pytest.fixture(scope="module")
def synthetic(settings, engine):
    """Photos whose regions contain three of `CONCEPTS`, and whose global embeddings are noise."""
    library = Library("synthetic", settings, engine)
    generation = library.store.ensure_generation(build_initial_generation(settings))
    space = library.searcher.get_context().space
    concept_vectors = space.center_phrases(space.encode_texts(CONCEPTS))
    generator = np.random.default_rng(0)
    strengths = np.zeros((PHOTO_COUNT, len(CONCEPTS)))
    blobs, rows, candidates = {}, [], []
    for index in range(PHOTO_COUNT):
        weights = generator.uniform(0.05, 0.3, 3)
        concept_indices = generator.permutation(len(CONCEPTS))[:3]
        strengths[index, concept_indices] = weights
        vectors = normalize_vectors(generator.normal(size=(13, 768)))
        vectors[1:] += np.tile(weights[:, None] * concept_vectors[concept_indices], (4, 1))
        vectors = normalize_vectors(vectors)
        features = Features.from_frame(vectors[0], vectors[1:], np.zeros((12, 4)), (0, 0, 0))
        asset = Asset(str(index), f"/{index}.jpg", "folder", content_hash=str(index), kind="photo")
        blobs[build_features_keys(asset, generation.encoder)[0]] = features.to_bytes()
        rows += [(row, 0) for row in build_rows(library.store, space, asset, blobs)]
        candidates.append(Candidate(asset.id, asset.source, "photo", SegmentFeatures.from_features(features, space)))
    library.store.blobs.put_blobs(blobs)
    library.store.vectors.write_rows(generation, rows)
    library.store.vectors.refresh(generation)
    yield SyntheticLibrary(library, candidates, strengths)
    library.delete()


@pytest.mark.parametrize(
    ("text", "present_concepts", "absent_concepts"),
    [
        ("a kettle", ["a kettle"], []),
        ("a dog and a violin", ["a dog", "a violin"], []),
        ("pumpkins, an umbrella and the tractor", ["a pumpkin", "an umbrella", "a tractor"], []),
        ("a dog without an umbrella", ["a dog"], ["an umbrella"]),
        ("a green tractor and an old violin", ["a tractor", "a violin"], []),
    ],
)
def test_search_equals_exhaustive_scoring_and_ground_truth(synthetic, text, present_concepts, absent_concepts):
    searcher = synthetic.library.searcher
    hits = synthetic.library.search(text, all=True).hits

    query = TextQuery(text)
    ranking = searcher.get_context().space.ranking
    assert hits == explain_hits(score_candidates(synthetic.candidates, searcher.encode_query(query), ranking)[:10])
    assert len(searcher.rank_candidates(SearchRequest(query))) <= 250

    # The generated strengths do not depend on the reranker. A random photo has a mean strength of 0.09.
    assert len(hits) == 10
    for concept in present_concepts:
        assert synthetic.get_strengths(hits, concept).min() > 0.1
        assert synthetic.get_strengths(hits, concept).mean() > 0.2
    for concept in absent_concepts:
        assert synthetic.get_strengths(hits, concept).max() < 0.15
        assert synthetic.get_strengths(hits, concept).mean() < 0.05


@pytest.mark.parametrize("template", ["{}", "a nice {}"])
def test_search_with_long_list_stays_within_engine_clause_limit(synthetic, template):
    phrases = [template.format(concept.split()[-1]) for concept in load_phrases()["things"][200:260]]
    text = f"a dog and {' and '.join(phrases[:30])} without {' or '.join(phrases[30:])}"
    hits = synthetic.library.search(text, all=True).hits

    assert len(hits) == 10
    assert [hit.score for hit in hits] == sorted((hit.score for hit in hits), reverse=True)
    positive_text = ", ".join(match.text for match in hits[0].fragments if not match.negated)
    negated_text = ", ".join(match.text for match in hits[0].fragments if match.negated)
    assert all(phrase in positive_text for phrase in ("a dog", phrases[0], phrases[29]))
    assert all(phrase in negated_text for phrase in (phrases[30], phrases[59]))


def test_search_ignores_article_and_grammatical_number(synthetic):
    expected_hits = synthetic.library.search("a pumpkin", all=True).hits
    assert len(expected_hits) == 10
    assert synthetic.get_strengths(expected_hits, "a pumpkin").min() > 0.2
    for text in ("pumpkin", "the pumpkins"):
        hits = synthetic.library.search(text, all=True).hits
        assert [(hit.id, hit.score) for hit in hits] == [(hit.id, hit.score) for hit in expected_hits]


def test_phrase_bank_matches_text_encoder(synthetic):
    space = synthetic.library.searcher.get_context().space
    sample = slice(None, None, 400)
    vectors_by_section = {"things": space.phrase_bank.concept_vectors, "scenes": space.phrase_bank.scene_vectors}
    for section, texts in load_phrases().items():
        vectors = vectors_by_section[section]
        assert len(vectors) == len(texts)
        cosines = (normalize_vectors(space.encoder.embed_texts(texts[sample])) * vectors[sample]).sum(1)
        assert cosines.min() > 0.99
