"""Listing and indexing manifests of local files."""

import json
from pathlib import Path

import pytest

from scenefind.errors import InputError
from scenefind.indexer.sources.manifest import list_manifest
from scenefind.schemas.assets import FileWarning
from scenefind.schemas.search import Filters
from tests.indexer.helpers import (
    get_assets_by_name,
    get_embedded_count,
    get_nonzero_counts,
    get_top_file_name,
    list_indexed_names,
    write_photo,
)
from tests.indexer.invalid_sources import INVALID_SOURCES

CSV_MANIFEST = (
    'path,id,caption,tags,date,shop\na.jpg,cat-1,Ziggy at home,"pet, tabby",2024-06-30,North\ntrip/b.jpg,7,,,,\n'
)
JSON_ROWS = [
    {"url": "a.jpg", "id": "cat-1", "captions": ["Ziggy at home"], "tags": ["pet", "tabby"], "taken": "June 30, 2024"}
    | {"metadata": {"Shop": "North"}},
    {"path": "./trip/b.jpg", "id": 7, "caption": None},
]


def write_manifest(directory, text, name="list.csv"):
    (directory / name).write_bytes(text.encode())
    return directory / name


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffPhotos\r\n\r\n Image Path ;ID;Caption 1;Keywords;Date-Taken;SHOP;\r\n;;;\r\n"
        'a.jpg; cat-1 ;"Ziggy\r\nat home";pet|tabby;30.06.2024;North;\r\ntrip\\b.jpg;7\r\n',
        "id\tfile\ttext\ttag\ttaken\tshop\ncat-1\ta.jpg\tZiggy at home\tpet\t2024:06:30 00:00:00\n"
        "\ta.jpg\t\ttabby\t\tNorth\n7\ttrip/b.jpg",
        "\n\n".join(map(json.dumps, JSON_ROWS)),
        json.dumps(JSON_ROWS, indent=2),
    ],
)
def test_list_manifest_returns_same_entries_for_every_format(directory, text):
    expected = list_manifest(write_manifest(directory, CSV_MANIFEST)).entries
    assert expected[0].listing_metadata == {
        "captions": ("Ziggy at home",),
        "keywords": ("pet", "tabby"),
        "taken": "2024-06-30T00:00:00",
        "fields": {"shop": "North"},
    }
    assert (
        list_manifest(write_manifest(directory, text, "list.json" if text[0] == "[" else "list.txt")).entries
        == expected
    )


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("a.jpg,a cat\n", "needs a header row with `path`"),
        ("path,id\na.jpg,1\n\nb.jpg,1\n", "line 4: the id '1' is that of another file, on line 2"),
        ("path,id\na.jpg,1\na.jpg,2\n", "line 3: this file has the id '2', but '1' on line 2"),
        ("path,id\n,1\n", "line 2: there is no value for `path`"),
        ("path,date\na.jpg,01/02/2024\n", "line 2: '01/02/2024' is an invalid or ambiguous date"),
        ("path,caption\na.jpg,a cat, asleep\n", "line 2: it has more cells than the header"),
        ('path,caption\na.jpg,"a cat\nb.jpg,a dog\n', "line 2: a quote is not closed"),
        ("id,path\n1,a.jpg\n2,b.jp", "line 3: .* appears truncated"),
        ('{"path": "a.jpg"}\n{"path": "b.jpg\n', "line 2: it is not valid JSON"),
        ("location,kind\na.jpg,photo\n", "needs a header row with `path`"),
        ('{"path": ' + "[" * 100_000, "line 1: it is not valid JSON"),
    ],
    ids=range(11),
)
def test_list_manifest_rejects_malformed_row_with_line_number(directory, text, expected_message):
    with pytest.raises(InputError, match=expected_message):
        list_manifest(write_manifest(directory, text))


def test_index_manifest_applies_row_changes(create_preloaded_library, directory):
    library = create_preloaded_library()
    assert get_nonzero_counts(library.index_manifest(write_manifest(directory, CSV_MANIFEST))) == {"added": 2}
    assert get_nonzero_counts(library.index_manifest(directory / "list.csv")) == {"unchanged": 2}
    (hit,) = library.search("a rocket", all=True, filters=Filters(metadata={"shop": "north"}, after="2024")).hits
    assert (hit.id, get_top_file_name(library, "ziggy")) == ("cat-1", "a.jpg")

    embedded_count = get_embedded_count(library)
    (directory / "trip/b.jpg").rename(directory / "c.jpg")
    report = library.index_manifest(
        write_manifest(directory, "path,id,caption\na.jpg,cat-1,Quux\nc.jpg,7,\nmissing.jpg,8,\n")
    )
    assert get_nonzero_counts(report) == {"updated": 1, "moved": 1, "failed": 1}
    assert get_assets_by_name(library)["a.jpg"].captions == ["Quux"]
    library.index_manifest(write_manifest(directory, "path,id\na.jpg,7\nc.jpg,new\n"))
    assert {name: asset.id for name, asset in get_assets_by_name(library).items()} == {"a.jpg": "7", "c.jpg": "new"}
    assert (list_indexed_names(library), get_embedded_count(library)) == (["a.jpg", "c.jpg"], embedded_count)
    assert get_nonzero_counts(library.index_manifest(write_manifest(directory, "path,id\n"))) == {"warnings": 1}
    assert library.forget(str(directory / "list.csv")) == 2


def test_index_stores_file_of_directory_and_manifest_once(create_preloaded_library, directory):
    library = create_preloaded_library()
    library.index(directory)
    asset_id = get_assets_by_name(library)["a.jpg"].id
    assert get_nonzero_counts(library.index_manifest(write_manifest(directory, "path,caption\na.jpg,Ziggy\n"))) == {
        "updated": 1
    }
    assert get_nonzero_counts(library.index(directory)) == {"unchanged": 1, "skipped": 1}
    assert (list_indexed_names(library), library.get_asset(asset_id).captions) == (["a.jpg", "b.jpg"], ["Ziggy"])


def test_index_manifest_keeps_ids_after_move(create_preloaded_library, directory, tmp_path):
    library = create_preloaded_library()
    library.index_manifest(write_manifest(directory, "path,id\na.jpg,1\ntrip/b.jpg,\n"))
    original_ids = {asset.id for asset in get_assets_by_name(library).values()}
    assert get_nonzero_counts(library.index_manifest(directory.rename(tmp_path / "moved") / "list.csv")) == {"moved": 2}
    assert {asset.id for asset in get_assets_by_name(library).values()} == original_ids
    with pytest.raises(InputError, match="The id '1' already belongs to"):
        library.index_manifest(write_manifest(write_photo(tmp_path / "other/c.jpg").parent, "path,id\nc.jpg,1\n"))


def test_index_manifest_reads_only_allowed_directories(create_preloaded_library, directory):
    report = create_preloaded_library().index_manifest(
        write_manifest(directory, CSV_MANIFEST), allow_folders=[str(directory / "trip")]
    )
    assert (report.added, report.failed[0].path) == (1, str(directory / "a.jpg"))
    assert "--allow-folder" in report.failed[0].reason


def test_index_manifest_fails_only_invalid_values(create_preloaded_library, directory):
    rows = [{"path": value} for value in INVALID_SOURCES]
    rows += [{"path": "ftp://host/a.jpg"}, {"path": "trip/b.jpg", "id": "x" * 600}, {"path": "a.jpg", "\ud800": "x"}]
    library = create_preloaded_library()
    manifest = write_manifest(directory, "\n".join(map(json.dumps, rows)), "list.jsonl")
    report = library.index_manifest(manifest)
    assert get_nonzero_counts(report) == {"added": 1, "failed": len(rows) - 1}
    assert all(len(failure.path + failure.reason) < 250 for failure in report.failed)
    assert "line 1: data URIs are not supported: use a path or a URL" in {failure.reason for failure in report.failed}
    assert get_nonzero_counts(library.index_manifest(manifest, retry_failed=True)) == {
        "unchanged": 1,
        "failed": len(rows) - 1,
    }


def test_list_manifest_accepts_oversized_csv_cell(directory):
    entries = list_manifest(
        write_manifest(directory, f'path\n"data:image/png;base64,{"A" * 200_000}"\na.jpg\n')
    ).entries
    assert [bool(entry.reason) for entry in entries] == [False, True]


@pytest.mark.parametrize(
    ("text", "expected_ids"),
    [
        ("id,image 1,image 2\n7,a.jpg,b.jpg\n", {"a.jpg": "7", "b.jpg": "7~2"}),
        ("id,image,image\n7,a.jpg,b.jpg\n8,c.jpg,b.jpg\n", {"a.jpg": "7", "b.jpg": "7~2", "c.jpg": "8"}),
        ("id,image,video\n7,a.jpg,https://cdn.example/b\n", {"a.jpg": "7", "b": "7~2"}),
        ('{"id": 7, "path": ["a.jpg", "b.jpg"]}\n{"id": 8, "path": "b.jpg"}', {"a.jpg": "7", "b.jpg": "8"}),
        ("id,url,path\n7,https://cdn.example/1.jpg,a.jpg\n", {"a.jpg": "7"}),
        ("id,path,image_url\n7,a.jpg,https://cdn.example/1.jpg\n", {"a.jpg": "7"}),
        ("path 1,url 1,path 2,url 2\na.jpg,s3://b/1.jpg,,s3://b/2.jpg\n", {"a.jpg": None, "2.jpg": None}),
    ],
)
def test_list_manifest_lists_each_file_of_row_once(directory, text, expected_ids):
    entries = list_manifest(write_manifest(directory, text)).entries
    assert {Path(entry.source).name: entry.id for entry in entries} == expected_ids


def test_list_manifest_reports_unread_image_column(directory):
    (warning,) = list_manifest(write_manifest(directory, "image,back,thumbnail\na.jpg,trip/b.jpg,small.jpg\n")).warnings
    assert "column 'back' names media" in warning


def test_list_manifest_keeps_every_caption(directory):
    captions = tuple(f"caption {number}" for number in range(20))
    listing = list_manifest(write_manifest(directory, "path,text\n" + "".join(f"a.jpg,{text}\n" for text in captions)))
    (entry,) = listing.entries
    assert entry.listing_metadata["captions"] == captions
    assert listing.warnings == []


def test_list_manifest_warns_once_per_exceeded_metadata_limit(directory):
    keywords = [f"keyword {number}" for number in range(201)]
    rows = [
        {"path": "a.jpg", "caption": "a" * 2000, "tags": keywords[:200]},
        {"path": "b.jpg", "caption": "b" * 2001, "tags": keywords},
        {"path": "c.jpg", "caption": "c" * 2001, "tags": ["k" * 101]},
    ]
    manifest_path = write_manifest(directory, "\n".join(map(json.dumps, rows)), "list.jsonl")
    listing = list_manifest(manifest_path)
    assert listing.entries[1].listing_metadata == {"captions": ("b" * 2000,), "keywords": tuple(keywords[:200])}
    assert [warning.removeprefix(f"{manifest_path}, ") for warning in listing.warnings] == [
        "line 2: only the first 2,000 characters of a longer caption are indexed (files affected: 2)",
        "line 2: only the first 200 of 201 keywords are indexed (files affected: 1)",
        "line 3: only the first 100 characters of a longer keyword are indexed (files affected: 1)",
    ]
    assert all(isinstance(warning, FileWarning) for warning in listing.warnings)


def test_metadata_filter_matches_decomposed_accents(create_preloaded_library, directory):
    library = create_preloaded_library()
    library.index_manifest(write_manifest(directory, "path,id,shop\na.jpg,1,Cafe\u0301\ntrip/b.jpg,2,Cafe\n"))
    hits = library.search("a cat", all=True, filters=Filters(metadata={"shop": "caf\u00e9"})).hits
    assert [hit.id for hit in hits] == ["1"]


@pytest.mark.parametrize(
    ("text", "expected_headers"),
    [
        ("id,image,image url\n1,a.jpg,b.jpg\n", ["image"]),
        ("url,file\nhttps://cdn.example/a.jpg,b.jpg\n", ["file"]),
        ("path,url\ntrip/b.jpg,https://cdn.example/b.jpg?w=1\n", []),
    ],
)
def test_list_manifest_reports_dropped_path_column(directory, text, expected_headers):
    warnings = list_manifest(write_manifest(directory, text)).warnings
    assert [warning.split("'")[1] for warning in warnings if "names media" in warning] == expected_headers


@pytest.mark.parametrize(
    ("text", "expected_names"),
    [
        ("id,image 1,image 2\n1,a.jpg,N/A\n", ["a.jpg"]),
        ("id,path,photo 2019\n1,a.jpg,yes\n", ["a.jpg"]),
        ("image 1,image 2,image 3\na.jpg,blob,missing.jpg\n", ["a.jpg", "blob", "missing.jpg"]),
        ("image 1,image 2\noffline/1,offline/2\n", ["1", "2"]),
    ],
)
def test_list_manifest_skips_non_path_value_in_numbered_column(directory, text, expected_names):
    write_photo(directory / "blob")
    assert [
        Path(entry.source).name for entry in list_manifest(write_manifest(directory, text)).entries
    ] == expected_names
