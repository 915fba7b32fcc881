"""The columns of the labeled queries of `eval`."""

import pytest

from scenefind.errors import InputError


@pytest.fixture
def asset_id(drawing_library):
    """The id of the top hit for "a red square"."""
    return drawing_library.search("a red square", 1, all=True).hits[0].id


@pytest.mark.parametrize("table", ["id,query,relevant\n1,a red square,{}\n", "query,id\na red square,{}\n"])
def test_evaluate_reads_id_as_asset_only_without_file_column(drawing_library, asset_id, tmp_path, table):
    (tmp_path / "q.csv").write_text(table.format(asset_id))
    assert drawing_library.evaluate(tmp_path / "q.csv")["reranked"]["r@1"] == 100


def test_evaluate_rejects_asset_under_unrecognized_header(drawing_library, asset_id, tmp_path):
    (tmp_path / "q.csv").write_text(f"query,answer\na red square,{asset_id}\n")
    with pytest.raises(InputError, match="`answer` names an indexed file"):
        drawing_library.evaluate(tmp_path / "q.csv")


def test_evaluate_warns_if_no_query_has_relevant_file(drawing_library, tmp_path, capsys):
    (tmp_path / "q.csv").write_text("query,topic\na red square,shapes\n")
    assert drawing_library.evaluate(tmp_path / "q.csv")["absent"] == 1
    assert "no file under `relevant`" in capsys.readouterr().err
