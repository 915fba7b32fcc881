"""Header detection and truncation checks of the table reader."""

import pytest

from scenefind.errors import InputError
from scenefind.text.tables import read_table

COLUMNS = {"path": ["photo", "video", "image"], "keyword": ["tag"], "id": []}


def read_paths(directory, text, name="table.csv"):
    (directory / name).write_text(text)
    return [row.get_text("path") for row in read_table(directory / name, COLUMNS, ["path"])]


@pytest.mark.parametrize(
    "text",
    [
        "location,kind,shop\na.jpg,photo,North\nb.jpg,photo,South\n",
        "location,kind,shop\n17,photo,North\n18,video,South\n",
        "location,kind,shop\n\n17,photo,North\n\n18,video,South\n",
        "Catalogue\n\nlocation;kind\nhttps://cdn.example/17;photo\nhttps://cdn.example/18;video\n",
        "a.jpg,photo,North\nb.jpg,photo,South\n",
        "location\na.jpg\nphoto\nb.jpg\n",
    ],
)
def test_read_table_rejects_data_row_as_header(tmp_path, text):
    with pytest.raises(InputError, match="needs a header row"):
        read_paths(tmp_path, text)


@pytest.mark.parametrize("first_path", ["a.jpg", "17"])
def test_read_table_prefers_header_to_data_row_with_more_aliases(tmp_path, first_path):
    assert read_paths(tmp_path, f"path,kind,shop\n{first_path},photo,tag1\nb.jpg,video,x\n") == [first_path, "b.jpg"]


@pytest.mark.parametrize("title", ["Catalogue", "Photo 2024", "Shop photos, June\n", "Exported by,Ann,today", "sep=,"])
@pytest.mark.parametrize("header", ["path,shop", "image,shop"])
def test_read_table_skips_title_lines(tmp_path, title, header):
    assert read_paths(tmp_path, f"{title}\n{header}\na.jpg,North\nb.jpg,South") == ["a.jpg", "b.jpg"]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("table.csv", "path,id,shop\na.jpg,1,North\nb.jpg,2"),
        ("table.csv", 'path,shop\na.jpg,North\nb.jpg,"South, upp'),
        ("table.json", '[{"path": "a.jpg"},\n{"path": "b.jpg", "tag": []},'),
    ],
)
def test_read_table_rejects_truncated_file(tmp_path, name, text):
    with pytest.raises(InputError, match="appears truncated"):
        read_paths(tmp_path, text, name)
