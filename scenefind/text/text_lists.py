"""Reads a file of queries, labels or sentences: plain lines, JSON, JSON Lines, CSV or TSV."""

import csv
import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from scenefind.errors import InputError
from scenefind.text.tables import format_cell, read_table, resolve_column
from scenefind.text.text_files import read_text

_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
_TABLE_SUFFIXES = (".csv", ".tsv")
_JSON_LINE = re.compile(r'^\s*(?:\{\s*(?:["\'}]|$)|\[\s*(?:["\'{\[\]]|$))', re.MULTILINE)
_MARKDOWN_FENCE = re.compile(r"^```\w*$", re.MULTILINE)
_JSON_SEPARATORS = re.compile(r"(?:[\s,]+|(?:#|//).*)*+")
_MAX_TITLE_LINE_COUNT = 5
_MAX_HEADER_LENGTH = 100_000


def read_text_list(path: Path, column: str, aliases: Sequence[str]) -> list[tuple[int, str]]:
    """Return the line number and value of each text in `path`.

    A table or JSON object supplies them under `column`, or else under the first of `aliases` that the file has.
    `aliases[0]` is the plural of `column`. Raises `InputError` if the structure of the file is ambiguous.
    """
    text = _MARKDOWN_FENCE.sub("", read_text(path))
    lines = [(number, line.strip()) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    suffix = path.suffix.lower()
    if not lines:
        return []
    if suffix in _JSON_SUFFIXES or (suffix not in _TABLE_SUFFIXES and _JSON_LINE.search(text)):
        return list(_read_json(path, text, [column, *aliases]))
    if suffix in _TABLE_SUFFIXES or _detect_header([line for _, line in lines], column, aliases):
        return _read_column(path, column, aliases)
    if all("\t" in line for _, line in lines):
        raise InputError(f"{path} has tab-separated columns. Add a header row that names the `{column}` column.")
    return lines


def _detect_header(lines: list[str], column: str, aliases: Sequence[str]) -> bool:
    """Return whether `lines` start with a table's header. Prose has a space after its commas, and a header has none."""
    if lines[0].strip('"').casefold() in (column, aliases[0]):
        return True
    first_lines = [line[:_MAX_HEADER_LENGTH] for line in lines[: _MAX_TITLE_LINE_COUNT + 1]]
    for separator in "\t,;|":
        rows = [next(csv.reader([line], delimiter=separator)) for line in first_lines]
        for index, cells in enumerate(rows):
            if len(cells) < 2:
                continue
            is_prose = separator != "\t" and cells[1].startswith(" ")
            is_rectangular = len({len(row) for row in rows[index:]}) == 1 and len(rows) > index + 1
            has_column = any(_matches_column(cell, column, aliases[:1]) for cell in cells)
            has_alias = any(_matches_column(cell, column, aliases) for cell in cells)
            if has_column and (not is_prose or (is_rectangular and index == 0)):
                return True
            if has_alias and is_rectangular and not is_prose:
                return True
    return False


def _matches_column(header: str, name: str, aliases: Sequence[str] = ()) -> bool:
    return bool(resolve_column(header, {name: aliases}))


def _read_column(path: Path, column: str, aliases: Sequence[str]) -> list[tuple[int, str]]:
    rows = list(read_table(path, {column: aliases}, [column]))
    headers = {header for row in rows for header in row.headers[column]}
    present_names = (name for name in (column, *aliases) if any(_matches_column(header, name) for header in headers))
    selected_name = next(present_names, column)
    texts = []
    for row in rows:
        cells = zip(row.headers[column], row.get_texts(column), strict=True)
        values = [value for header, value in cells if _matches_column(header, selected_name)]
        if not values:
            raise row.create_error(f"there is no value for `{selected_name}`")
        texts += [(row.line, value) for value in values]
    return texts


def _read_json(path: Path, text: str, names: Sequence[str]) -> Iterator[tuple[int, str]]:
    """Yield the texts of consecutive JSON values in `text`, each with the line number at which its value starts."""
    decoder = json.JSONDecoder()
    start = end = 0
    line_number = 1
    while (separator := _JSON_SEPARATORS.match(text, end)) and separator.end() < len(text):
        line_number += text.count("\n", start, separator.end())
        start = separator.end()
        try:
            value, end = decoder.raw_decode(text, start)
            yield from ((line_number, item) for item in _extract_texts(value, names))
        except json.JSONDecodeError as error:
            raise InputError(f"{path}, line {error.lineno}: it is not valid JSON ({error.msg}).") from None
        except (ValueError, RecursionError):
            expected = f'a string, an object with a string under "{names[0]}", or an array of those'
            raise InputError(f"{path}, line {line_number}: expected {expected}.") from None


def _extract_texts(value: object, names: Sequence[str]) -> Iterator[str]:
    """Yield the texts of a JSON `value`. Raises `ValueError` if it has another structure."""
    for item in value if isinstance(value, list) else [value]:
        if isinstance(item, dict):
            for key in _select_keys(item, names):
                yield from _extract_texts(item[key], names)
        elif isinstance(item, str | int | float) and not isinstance(item, bool):
            yield format_cell(item)
        else:
            raise ValueError(item)


def _select_keys(json_object: dict[str, object], names: Sequence[str]) -> list[str]:
    """Return the keys that match the first of `names` that has a match. Raises `ValueError` if none has."""
    for name in names:
        if keys := [key for key in json_object if _matches_column(key, name)]:
            return keys
    raise ValueError(json_object)
