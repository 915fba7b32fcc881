"""Reads CSV, TSV and JSON Lines files, including the variants that users and spreadsheets produce."""

import csv
import io
import json
import mimetypes
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from scenefind.errors import InputError
from scenefind.text.text_files import read_text

type ColumnAliases = Mapping[str, Sequence[str]]
"""The caller's name for each column, and the other headers that it may have."""
type RawRow = tuple[int, list[tuple[str, Any]]]
"""The number of a row's first line, and its (header, value) pairs."""

TRUNCATED_ROW = "the file ends inside this row and appears truncated. If the row is complete, end it with a line break"

_SEPARATORS = "\t,;|"
_MAX_HEADER_LINE = 50
_MAX_HEADER_LENGTH = 100_000
_MAX_CELL_LENGTH = 2**31 - 1
_OBJECT_SEPARATOR = re.compile(r"(?:[\s,\[\]]+|(?:#|//).*)*+")
_COMMENT = re.compile(r"(?:#|//).*")
_CODE_FENCE = re.compile(r"^```\w*$", re.MULTILINE)


@dataclass(frozen=True)
class TableRow:
    """One row of a table. Empty cells are omitted, and text is stripped of surrounding whitespace."""

    path: Path
    line: int
    values: dict[str, list[Any]]
    """The values by the caller's column names, in the order of their aliases. A JSON list adds each of its items."""
    extra_values: dict[str, Any]
    """The values of the other columns, by lowercase header."""
    headers: dict[str, list[str]] = field(default_factory=dict)
    """The header of each item of `values`, as the file spells it."""
    is_unterminated: bool = False
    """Whether this is the last row of a CSV file and has no line break, so that its last cell may be truncated."""

    def get_text(self, name: str) -> str | None:
        """Return the first value of the column `name`, or None."""
        return next(iter(self.get_texts(name)), None)

    def get_texts(self, name: str) -> list[str]:
        """Return every value of the column `name`: a table may have `caption`, `caption 2` and `description`."""
        values = self.values.get(name, [])
        if any(isinstance(value, dict | list) for value in values):
            raise self.create_error(f"{name} must be a string or a list of strings")
        return [format_cell(value) for value in values]

    def create_error(self, problem: str) -> InputError:
        """Return an error that names the file, the line and `problem`."""
        return _create_line_error(self.path, self.line, problem)


class _ColumnAlias(NamedTuple):
    rank: int
    """The alias's position among all aliases. A row's values are ordered by it."""
    column_name: str


def format_cell(value: Any) -> str:
    """Return a CSV cell or a JSON value as text that is the same for both formats.

    >>> [format_cell(value) for value in (" a ", 7, 7.0, 2.5, True)]
    ['a', '7', '7', '2.5', 'true']
    """
    if isinstance(value, str):
        return value.strip()
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return json.dumps(value, ensure_ascii=False)


def read_table(path: Path, columns: ColumnAliases, required: Sequence[str]) -> Iterator[TableRow]:
    """Yield the non-empty rows of `path`. Raise `InputError` if one is malformed or lacks a `required` column.

    Headers match regardless of case, spaces and punctuation, and may end in a number: `Image-URL`, `Caption 2`.
    """
    aliases = _index_aliases(columns)
    text = _CODE_FENCE.sub("", read_text(path))
    unterminated_line = None
    if path.suffix.lower() in (".json", ".jsonl", ".ndjson") or text.lstrip().startswith("{"):
        raw_rows = _read_json_rows(path, text)
    elif header := _find_header(text, aliases, required):
        header_line, separator = header
        raw_rows = _read_csv_rows(path, text, header_line, separator)
        unterminated_line = text.count("\n") + 1
    else:
        descriptions = " and ".join(_describe_column(name, columns) for name in required)
        raise InputError(f"{path} needs a header row with {descriptions}.")
    for line, cells in raw_rows:
        row = TableRow(path, line, values={}, extra_values={}, is_unterminated=line == unterminated_line)
        _add_cells(row, cells, aliases)
        if row.values or row.extra_values:
            if missing_names := [name for name in required if name not in row.values]:
                raise row.create_error(f"there is no value for {_describe_column(missing_names[0], columns)}")
            yield row


def resolve_column(header: str, columns: ColumnAliases) -> str | None:
    """Return the name of the one of `columns` that `header` matches, or None."""
    alias = _index_aliases(columns).get(_normalize_header(header))
    return alias.column_name if alias else None


def _index_aliases(columns: ColumnAliases) -> dict[str, _ColumnAlias]:
    """Return the aliases of `columns` by normalized header. Of two equal aliases, the first is used."""
    aliases: dict[str, _ColumnAlias] = {}
    for name, headers in columns.items():
        for header in (name, *headers):
            aliases.setdefault(_normalize_header(header), _ColumnAlias(rank=len(aliases), column_name=name))
    return aliases


def _add_cells(row: TableRow, cells: list[tuple[str, Any]], aliases: Mapping[str, _ColumnAlias]) -> None:
    """Add the non-empty (header, value) pairs of `cells` to `row`."""
    column_cells = []
    for header, value in cells:
        items = [item for item in (value if isinstance(value, list) else [value]) if not _is_empty(item)]
        if not items:
            continue
        if alias := aliases.get(_normalize_header(header)):
            column_cells.append((alias, header, items))
        elif header.strip():
            row.extra_values[" ".join(header.lower().split())] = value.strip() if isinstance(value, str) else value
    for alias, header, items in sorted(column_cells, key=lambda cell: cell[0].rank):
        row.values.setdefault(alias.column_name, []).extend(items)
        row.headers.setdefault(alias.column_name, []).extend([header] * len(items))


def _create_line_error(path: Path, line: int, problem: str) -> InputError:
    return InputError(f"{path}, line {line}: {problem}.")


def _describe_column(name: str, columns: ColumnAliases) -> str:
    return f"`{name}` (or {', '.join(columns[name][:4])})" if columns[name] else f"`{name}`"


def _is_empty(value: Any) -> bool:
    is_nan = value != value
    return value is None or is_nan or (isinstance(value, str) and not value.strip())


@lru_cache(maxsize=1024)
def _normalize_header(header: str) -> str:
    return re.sub(r"[\W_]", "", header.casefold()).rstrip("0123456789")


def _find_header(text: str, aliases: Mapping[str, _ColumnAlias], required: Sequence[str]) -> tuple[int, str] | None:
    """Return the header's line number and separator, or None if no line above the data has the `required` columns.

    A data row can contain a column's alias, such as `photo`. So a line counts as the header only if it names no file,
    and either the lines above it are titles (they have fewer cells) or `_confirm_header` accepts it.
    """
    lines = [line[:_MAX_HEADER_LENGTH] for line in islice(io.StringIO(text), _MAX_HEADER_LINE + 1)]
    rows_by_separator = {
        separator: [[cell.strip() for cell in next(_create_csv_reader([line], separator), [])] for line in lines]
        for separator in _SEPARATORS
    }
    header = None
    header_width = 0
    for index in range(min(len(lines), _MAX_HEADER_LINE)):
        scores = {}
        for separator, rows in rows_by_separator.items():
            names = {aliases[key].column_name for key in map(_normalize_header, rows[index]) if key in aliases}
            if names and names.issuperset(required) and not any(map(_is_media_reference, rows[index])):
                scores[separator] = (len(names), _count_values(rows[index]))
        if scores:
            separator = max(scores, key=scores.__getitem__)
            rows = rows_by_separator[separator]
            width = _count_values(rows[index])
            follows_titles = not header and all(_count_values(row) < width for row in rows[:index])
            if width > header_width and (follows_titles or _confirm_header(rows, index, aliases, required)):
                header = (index + 1, separator)
                header_width = width
        elif any(
            _is_media_name(cell) and " " not in cell for rows in rows_by_separator.values() for cell in rows[index]
        ):
            break  # This is the first data row.
    return header


def _confirm_header(
    rows: list[list[str]], index: int, aliases: Mapping[str, _ColumnAlias], required: Sequence[str]
) -> bool:
    """Return whether `rows[index]` is a header, although a line above it could be one too."""
    keys = [_normalize_header(cell) for cell in rows[index] if cell]
    column_names = required or [alias.column_name for alias in aliases.values()]
    next_row = rows[index + 1] if index + 1 < len(rows) else []
    next_values = [
        value for cell, value in zip(rows[index], next_row, strict=False) if _normalize_header(cell) in aliases
    ]
    has_column_name = any(_normalize_header(name) in keys for name in column_names)
    has_only_aliases = len(keys) > 1 and all(key in aliases for key in keys)
    precedes_media = any(map(_is_media_reference, next_values))
    follows_title_and_blank_line = sum(map(any, rows[:index])) == 1 and not any(rows[index - 1]) and any(next_row)
    return has_column_name or has_only_aliases or precedes_media or follows_title_and_blank_line


def _count_values(cells: Sequence[str]) -> int:
    return sum(1 for cell in cells if cell)


def _is_media_name(cell: str) -> bool:
    return (mimetypes.guess_file_type(cell)[0] or "").startswith(("image/", "video/"))


def _is_media_reference(cell: str) -> bool:
    return "://" in cell or _is_media_name(cell)


def _create_csv_reader(lines: Iterable[str], separator: str, *, strict: bool = False) -> Any:
    csv.field_size_limit(_MAX_CELL_LENGTH)  # The caller handles an oversized value, such as a data URI.
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _read_csv_rows(path: Path, text: str, header_line: int, separator: str) -> Iterator[RawRow]:
    """Yield the rows below line `header_line`, except repetitions of the header."""
    lines = io.StringIO(text).readlines()[header_line - 1 :]
    reader = _create_csv_reader(lines, separator)
    line = header_line
    try:
        header = next(reader)
        line = header_line + reader.line_num
        row_widths: set[int] = set()
        for cells in reader:
            last_line = lines[reader.line_num - 1]
            if any("\n" in cell for cell in cells):
                # An unclosed quote would consume the following rows. Strict parsing raises `csv.Error` for it.
                list(_create_csv_reader(lines[line - header_line : reader.line_num], separator, strict=True))
            elif not last_line.endswith("\n") and any(map(str.strip, cells)):
                has_open_quote = next(_create_csv_reader([last_line + "\n"], separator)) != cells
                if has_open_quote or (row_widths == {len(header)} and len(cells) < len(header)):
                    raise _create_line_error(path, line, TRUNCATED_ROW)
            if cells:
                row_widths.add(len(cells))
            if any(cell.strip() for cell in cells[len(header) :]):
                problem = f"it has more cells than the header. Put quotes around a value that contains {separator!r}"
                raise _create_line_error(path, line, problem)
            if cells != header:
                yield line, list(zip(header, cells, strict=False))
            line = header_line + reader.line_num
    except csv.Error as error:
        raise _create_line_error(path, line, f"a quote is not closed ({error})") from None


def _read_json_rows(path: Path, text: str) -> Iterator[RawRow]:
    """Yield consecutive JSON objects: one per line, over several lines, or in an array. Comment lines are skipped."""
    decoder = json.JSONDecoder()
    start = end = 0
    line = 1
    while (gap := _OBJECT_SEPARATOR.match(text, end)) and gap.end() < len(text):
        line += text.count("\n", start, gap.end())
        start = gap.end()
        try:
            value, end = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            raise _create_line_error(path, line, f"it is not valid JSON ({getattr(error, 'msg', error)})") from None
        if not isinstance(value, dict):
            raise _create_line_error(path, line, "each line must be a JSON object, in braces")
        yield line, list(value.items())
    if text.lstrip().startswith("[") and "]" not in _COMMENT.sub("", text[end:]):
        raise _create_line_error(path, line, "the JSON array has no closing bracket, so the file appears truncated")
