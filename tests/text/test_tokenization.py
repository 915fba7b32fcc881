"""Lexical matches: plurals, generated identifiers, and libraries that version 0.2.0 indexed."""

from dataclasses import replace
from pathlib import Path

import pytest

from scenefind import Library
from scenefind.encoders.phrase_bank import canonicalize_concept
from scenefind.indexer import migration, row_builder
from scenefind.indexer.rebuild import write_rows
from scenefind.schemas.fragment_set import FragmentSet
from scenefind.text.tokenization import extract_index_terms, tokenize_text
from tests.sample_media import load_sample_photo

# The `words` that version 0.2.0 stored for each file name.
LEGACY_WORDS = {
    "new_york": "new york",
    "evening_news": "evening new",
    "wine_glass": "glass wine",
    "dog": "dog",
    "3f9bed41c07e2a58": "07 2 3 41 58 9 bed c e f",
    "dQw4w9WgXcQ": "4 9 d dqw q qw w wg wgxcq xc",
    "550e8400-face-41d4-a716-446655440000": "4 41 446655440000 550 716 8400 d e face",
}
EXPECTED_MATCHES = {
    "news": ["evening_news"],
    "new": ["new_york"],
    "glasses": [],
    "wine glasses": ["wine_glass"],
    "the dogs": ["dog"],
    "a bed": [],
    "a face": [],
    **{stem: [stem] for stem in list(LEGACY_WORDS)[-3:]},
}


def list_lexical_matches(library):
    """Every file shows a brick wall, so only a lexical match reaches a score of 0.7."""
    results = {query: library.search(query, all=True) for query in EXPECTED_MATCHES}
    return {
        query: [Path(hit.path).stem for hit in result.hits if hit.score >= 0.7] for query, result in results.items()
    }


@pytest.mark.parametrize("plural", ["boxers", "pumps", "greens", "blues", "news", "glasses", "shorts", "woods"])
def test_tokenize_text_preserves_a_lexical_plural(plural):
    assert tokenize_text(plural) == [plural]
    assert canonicalize_concept(plural) == plural


@pytest.mark.parametrize(
    ("plural", "expected"),
    [("the dogs", "a dog"), ("eggs", "an egg"), ("shoes", "a shoe"), ("wine glasses", "a wine glass")],
)
def test_canonicalize_concept_singularizes_a_regular_plural(plural, expected):
    assert canonicalize_concept(plural) == expected
    assert tokenize_text(plural) == tokenize_text(expected)


@pytest.mark.parametrize(
    "identifier", ["3f9bed41", "3F9BED41C07E2A58", "aB3bedX9kLm2", "Bed9x_Qp9ZkL2mN", "k7bed2x9qz4m", "x4Bed-Zq81LpWv"]
)
def test_extract_index_terms_does_not_split_an_identifier(identifier):
    assert {word for word in extract_index_terms(f"pizza_{identifier}") if not word.startswith("#")} == {"pizza"}


@pytest.mark.parametrize(
    ("stem", "query"),
    [
        ("IMG_2041", "img 2041"),
        ("beach2019", "beach 2019"),
        ("RedBicycle", "red bicycle"),
        ("cafe2019", "cafe"),
        ("S01E02Beach", "beach"),
        ("Day1Cat2", "cat"),
        ("dog1920x1080p60v2", "dog"),
        ("BMW_X5_M50d", "bmw x5"),
    ],
)
def test_extract_index_terms_splits_a_written_name(stem, query):
    assert set(tokenize_text(query)) <= extract_index_terms(stem)


def test_search_matches_the_same_words_in_new_legacy_and_rewritten_rows(create_library, engine, tmp_path, monkeypatch):
    for stem in LEGACY_WORDS:
        load_sample_photo("brick").resize((96, 96)).save(tmp_path / f"{stem}.jpg")
    library = create_library()
    library.index(tmp_path)
    assert list_lexical_matches(library) == EXPECTED_MATCHES

    store = library.store
    context = library.searcher.get_context()
    with monkeypatch.context() as patch:
        patch.setattr(row_builder, "build_asset_terms", lambda asset: LEGACY_WORDS[Path(asset.source).stem].split())
        write_rows(store, context.space, context.generation, list(store.assets.scan_assets()), {})
    store.vectors.refresh(context.generation)
    store.open_state_store("words").delete_documents(["words"])
    library = Library(library.name, library.settings, engine)
    assert list_lexical_matches(library) == EXPECTED_MATCHES

    rewritten_stems = []

    def record_write(store, space, generation, assets, *arguments):
        rewritten_stems.extend(Path(asset.source).stem for asset in assets)
        write_rows(store, space, generation, assets, *arguments)

    monkeypatch.setattr(migration, "write_rows", record_write)
    library.index(tmp_path)
    assert sorted(rewritten_stems) == sorted(["evening_news", *list(LEGACY_WORDS)[-3:]])
    assert library.searcher.get_context().row_terms_version.is_current()
    assert list_lexical_matches(library) == EXPECTED_MATCHES


def test_taught_name_with_a_legacy_key_is_searchable_and_removable(create_library, engine, tmp_path):
    for index, name in enumerate(("chelsea", "rocket", "brick")):
        load_sample_photo(name).resize((128, 96)).save(tmp_path / f"{index}.jpg")
    library = create_library()
    library.index(tmp_path)
    library.teach("glass", tmp_path / "0.jpg")
    # Version 0.2.0 stored "glasses" under the key "glass".
    stored_sets = library.searcher.get_context().set_cache.set_store
    taught_set = FragmentSet.from_state_document(stored_sets.get_document("glass"))
    stored_sets.put_documents({"glass": replace(taught_set, phrase="glasses").to_state_document()}, refresh=True)

    library = Library(library.name, library.settings, engine)
    assert list(library.searcher.get_context().set_cache.get_taught_sets()) == ["glasses"]
    assert Path(library.search("glasses").hits[0].path).stem == "0"
    library.teach("glass", tmp_path / "1.jpg")
    assert [Path(library.search(name).hits[0].path).stem for name in ("glasses", "glass")] == ["0", "1"]
    library.unteach("glasses")
    assert list(library.searcher.get_context().set_cache.get_taught_sets()) == ["glass"]
