"""Pins the hits of whole searches on the stored features of a released backup."""

from pathlib import Path

import pytest

BACKUP_PATH = Path(__file__).parents[1] / "formats/library-2.jsonl.gz"
# A list of bank concepts needs no text tower. The others do, and its int8 output differs between runtimes.
TOLERANCES = {
    "a cat": 0.001,
    "an astronaut and a flag": 0.001,
    "a rocket without a cat": 0.001,
    "no cats": 0.001,
    "ziggy": 0.05,
    "a rocket stands on a launch pad at dusk": 0.05,
}


def test_search_scores_match_golden_file(create_library, load_golden):
    library = create_library()
    library.restore(BACKUP_PATH)
    actual = {
        query: {Path(hit.path).name: hit.score for hit in library.search(query, all=True).hits} for query in TOLERANCES
    }
    expected = load_golden("search_scores", actual)
    assert actual == {query: pytest.approx(expected[query], abs=tolerance) for query, tolerance in TOLERANCES.items()}
