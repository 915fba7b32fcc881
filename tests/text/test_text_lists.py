"""Parsing of the files for `--queries`, `--labels` and `--sentences`."""

import pytest

from scenefind.cli.application_commands import collect_texts
from scenefind.cli.search_commands import read_queries
from scenefind.errors import InputError

EXPECTED_TEXTS = ["a pizza", "text, logo, sign"]
SUFFIXES_AND_CONTENTS = [
    (".txt", "a pizza\n\ntext, logo, sign\n"),
    (".txt", "{column}\na pizza\ntext, logo, sign\n"),
    (".csv", '{column},relevant\na pizza,a.jpg\n"text, logo, sign",b.jpg\n'),
    (".txt", '{column},relevant\na pizza,a.jpg\n"text, logo, sign",b.jpg\n'),
    (".csv", "text;{column}\nignored;a pizza\nignored;text, logo, sign\n"),
    (".tsv", "id\t{column}\n1\ta pizza\n2\ttext, logo, sign\n"),
    ("", "id\ttext\n1\ta pizza\n2\ttext, logo, sign\n"),
    (".json", '["a pizza", "text, logo, sign"]'),
    (".txt", '[\n  "a pizza",\n  "text, logo, sign"\n]\n'),
    (".json", '[\n {\n  "{column}": "a pizza"\n },\n {"{column}": "text, logo, sign", "text": "ignored"}\n]'),
    (".jsonl", '{"{column}": "a pizza"}\n"text, logo, sign"\n'),
]


@pytest.mark.parametrize("column", ["query", "label", "sentence"])
@pytest.mark.parametrize(("suffix", "content"), SUFFIXES_AND_CONTENTS)
def test_read_text_list_returns_the_same_texts_for_every_format(tmp_path, column, suffix, content):
    path = tmp_path / f"texts{suffix}"
    path.write_text(content.replace("{column}", column))
    assert (read_queries(path) if column == "query" else collect_texts(None, path, column)) == EXPECTED_TEXTS


@pytest.mark.parametrize("lines", [["text, logo, sign", "a, b, c"], ["[draft] a dog"], ["text", "a dog"]])
def test_read_queries_keeps_plain_lines(tmp_path, lines):
    path = tmp_path / "queries.txt"
    path.write_text("\n".join(lines))
    assert read_queries(path) == lines


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("q.csv", "prompt,file\na pizza,a.jpg\n", "needs a header row with `query`"),
        ("q.txt", "1\ta pizza\n2\ta bus\n", "Add a header row"),
        ("q.txt", '["a pizza",\n"a bus"', "line 2: it is not valid JSON"),
        ("q.json", '[{"prompt": "a pizza"}]', 'under "query"'),
        ("q.json", '["a pizza", null]', "expected a string"),
        ("q.csv", "query\na pizza\n?\n", "line 3: The query is empty"),
    ],
)
def test_read_queries_rejects_an_ambiguous_file(tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=message):
        read_queries(tmp_path / name)
