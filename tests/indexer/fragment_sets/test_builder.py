"""Fragment sets from captions and from taught examples."""

import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

from scenefind import Filters
from scenefind.errors import InputError
from tests.indexer.fragment_sets.set_helpers import reopen_library, wait_for_set
from tests.sample_media import create_crops


def get_hit_score(library, query, file_name):
    return next(hit.score for hit in library.search(query, 20, all=True).hits if Path(hit.path).name == file_name)


def test_background_set_improves_ranking_without_reordering_pages(captioned_library):
    first_result = captioned_library.search("tibbles", 20, all=True)
    score_without_set = get_hit_score(captioned_library, "tibbles", "x.jpg")
    wait_for_set(captioned_library, "tibble")
    assert captioned_library.search("tibbles", 20, all=True) == first_result

    library = reopen_library(captioned_library)
    score_with_set = get_hit_score(library, "tibbles", "x.jpg")
    assert score_with_set > score_without_set
    assert score_with_set > 2 * get_hit_score(library, "tibbles", "y.jpg")


def test_process_exit_stops_scheduler_and_postpones_phrases(captioned_library):
    program = f"""
import atexit, threading
from scenefind import Library
from scenefind.indexer.fragment_sets import scheduler
assert scheduler._POLL_INTERVAL_SECONDS
scheduler._POLL_INTERVAL_SECONDS = 3600
Library({captioned_library.name!r}).search("a zither")
library = Library({captioned_library.name!r})
library.search("a harp")
atexit.register(lambda: print([thread.name for thread in threading.enumerate()]))  # The first hook to run.
"""
    process = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=300)
    assert (process.returncode, process.stdout, process.stderr) == (0, "['MainThread']\n", "")
    postponed_store = captioned_library.store.open_state_store("wanted")
    assert sorted(postponed_store.get_documents(["zither", "harp"])) == ["harp", "zither"]
    postponed_store.delete_documents(["zither", "harp"])


def test_fragments_reports_incoherent_set_as_unused_and_draws_it(captioned_library, tmp_path):
    report = captioned_library.fragments("tibbles and a holiday without a zebra", tmp_path / "sheet.png")
    tibbles, holiday, zebra = report["fragments"]
    assert tibbles["set"]["used"]
    assert not holiday["set"]["used"]
    assert tibbles["set"]["quality"] > 0.5 > holiday["set"]["quality"]
    assert zebra == {"text": "a zebra", "negated": True, "set": None}
    assert Image.open(tmp_path / "sheet.png").size == (1280, 3 * 30 + 2 * 128)


@pytest.mark.parametrize("pooling", ["max", "T", "G", "P"])
def test_teach_makes_name_searchable_until_unteach(captioned_library, tmp_path, monkeypatch, pooling):
    monkeypatch.setenv("SCENEFIND_SET_POOLING", pooling)
    library = reopen_library(captioned_library)
    for index, image in enumerate(create_crops("motorcycle_left")):
        image.save(tmp_path / f"{index}.JPG")
    assert library.search("our snorlip").hits == []

    assert len(library.teach("Our Snorlip", tmp_path)["pictures"]) == 5
    first_hit, second_hit = library.search("our snorlip", 2, all=True).hits
    assert first_hit.path.endswith("y.jpg")
    assert first_hit.score > 100 * second_hit.score
    (hit,) = library.search("the snorlip next to some grass", filters=Filters(kind="photo")).hits
    assert hit.path.endswith("y.jpg")
    assert hit.fragments[0].box[2] >= 0.8
    assert not any(hit.path.endswith("y.jpg") for hit in library.search("grass without our snorlip").hits)

    library.unteach("our snorlip")
    assert library.search("our snorlip").hits == []


def test_teach_rejects_directory_without_photos(captioned_library, tmp_path):
    with pytest.raises(InputError, match="no photos"):
        captioned_library.teach("our mascot", tmp_path)
