"""Relevance grades in the tables of `eval` and `train`."""

from pathlib import Path

import pytest

from scenefind.errors import InputError
from scenefind.training.asset_resolver import AssetResolver
from scenefind.training.captions import read_pairs
from scenefind.training.evaluation import read_labeled_queries

GRADED_TABLES = [
    "query,path,relevance\nred,00.png,2\nred,01.png,0\nblue,02.png,0\n",
    "Query;File;Grade\nred;00.png;1,0\nred;01.png;0,0\nred;02.png;-1\n",
    "query,path,label\nred,00.png,Yes\nred,01.png,no\n",
    "query,path,relevant\nred,00.png,1\nred,01.png,0\n",
    "query,relevant,image\nred,TRUE,00.png\nred,FALSE,01.png\n",
    "query,relevant,score\nred,00.png,3\nred,01.png,0\n",
    '{"query": "red", "path": "00.png", "is_relevant": true}\n{"query": "red", "path": "01.png", "is_relevant": false}',
    '{"query": "red", "path": "00.png", "relevant": true}\n{"query": "red", "path": "01.png", "relevant": false}',
]


def read_relevant_names(library, path, table):
    path.write_text(table)
    return {
        query.text: sorted(Path(library.get_asset(asset_id).source).name for asset_id in query.relevant_ids)
        for query in read_labeled_queries(path, AssetResolver(library.store, path))
    }


@pytest.mark.parametrize(
    "table",
    [
        *GRADED_TABLES,
        '{"query": "red", "relevant": ["00.png", "01.png"], "relevance": [1, 0]}',
        "query,id,relevant\nred,{id},1\nred,unindexed,0\n",
        "query,path,label\nred,00.png,colors\n",
    ],
)
def test_read_labeled_queries_keeps_only_positive_grades(drawing_library, tmp_path, table):
    (asset_id,) = AssetResolver(drawing_library.store, tmp_path).resolve_ids("00.png")
    assert read_relevant_names(drawing_library, tmp_path / "q.txt", table.replace("{id}", asset_id)) == {
        "red": ["00.png"]
    }


@pytest.mark.parametrize(
    ("grade", "expected_message"), [("maybe", "line 3: `relevance` is 'maybe'"), ("", "line 3: .* a grade")]
)
def test_read_labeled_queries_rejects_an_invalid_grade(drawing_library, tmp_path, grade, expected_message):
    with pytest.raises(InputError, match=expected_message):
        read_relevant_names(
            drawing_library, tmp_path / "q.csv", f"query,path,relevance\nred,00.png,1\nred,01.png,{grade}\n"
        )


@pytest.mark.parametrize("table", [*GRADED_TABLES, "path,caption,label\n00.png,red,1\n01.png,red,0\n"])
def test_read_pairs_keeps_only_positive_grades(tmp_path, table):
    (tmp_path / "c.txt").write_text(table)
    assert list(read_pairs(tmp_path / "c.txt")) == [("00.png", "red")]


@pytest.mark.parametrize(
    ("table", "caption"), [("path,caption,rating\n00.png,red,0\n", "red"), ("path,label\n00.png,0\n", "0")]
)
def test_read_pairs_keeps_star_ratings_and_class_labels(tmp_path, table, caption):
    (tmp_path / "c.csv").write_text(table)
    assert list(read_pairs(tmp_path / "c.csv")) == [("00.png", caption)]
