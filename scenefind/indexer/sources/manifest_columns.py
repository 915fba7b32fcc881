"""Decides which path columns of a manifest row name different files, and which name one file twice."""

import re
from typing import NamedTuple
from urllib.parse import unquote

from scenefind.media.file_types import guess_media_kind
from scenefind.media.remote import is_url
from scenefind.system.paths import expand_user_path
from scenefind.text.tables import TableRow

_MEDIA_WORD_PATTERN = re.compile("image|photo|video|media", re.IGNORECASE)
_DERIVED_HEADER_PATTERN = re.compile("thumb|poster|preview|original")


class _PathCell(NamedTuple):
    header: str
    value: str
    number: int
    """The header's trailing number, or 1."""
    media_word: str | None
    """The media type that the header contains, such as "image"."""


def select_paths(row: TableRow) -> list[str]:
    """Return one value for each file that `row` names, in order of column number."""
    values = row.get_texts("path")
    if len(values) == 1:
        return values
    selected_cells: list[_PathCell] = []
    for header, value in zip(row.headers["path"], values, strict=True):
        cell = _parse_cell(header, value)
        if not any(_is_same_file(other, cell) for other in selected_cells):
            selected_cells.append(cell)
    first_path, *other_paths = (cell.value for cell in sorted(selected_cells, key=lambda cell: cell.number))
    # If even the first file is not recognizable, the files may have no extension and be on an offline drive.
    if _is_file_reference(row, first_path):
        other_paths = [path for path in other_paths if _is_file_reference(row, path)]
    return [first_path, *other_paths]


def find_unread_columns(row: TableRow, selected_paths: list[str]) -> set[str]:
    """Return the headers of the cells of `row` that name a photo or video other than `selected_paths`."""
    cells = [
        cell for cell in zip(row.headers["path"], row.values["path"], strict=True) if cell[1] not in selected_paths
    ]
    for header, values in row.extra_values.items():
        cells += [(header, value) for value in (values if isinstance(values, list) else [values])]
    headers = set()
    for header, value in cells:
        if isinstance(value, str) and "." in value and not _DERIVED_HEADER_PATTERN.search(header):
            file_name = _get_file_name(value.strip())
            if guess_media_kind(file_name) and file_name not in map(_get_file_name, selected_paths):
                headers.add(header)
    return headers


def _parse_cell(header: str, value: str) -> _PathCell:
    number_match = re.search(r"(\d{1,9})\W*$", header)
    word_match = _MEDIA_WORD_PATTERN.search(header)
    return _PathCell(
        header,
        value,
        number=int(number_match[1]) if number_match else 1,
        media_word=word_match[0].lower() if word_match else None,
    )


def _is_file_reference(row: TableRow, value: str) -> bool:
    """Return whether `value` is a URI, a media file name or an existing file, unlike `N/A` or `yes`."""
    if "://" in value or value.startswith("data:") or guess_media_kind(_get_file_name(value)):
        return True
    return "\0" not in value and any(
        (row.path.parent / expand_user_path(path)).is_file() for path in (value, value.replace("\\", "/"))
    )


def _is_same_file(first: _PathCell, second: _PathCell) -> bool:
    """Return whether `second` is another location of the file in `first`, as `url` is of `path`."""
    if first.header == second.header or first.number != second.number:
        return False
    if second.media_word in (None, first.media_word):
        return True
    first_name, second_name = _get_file_name(first.value), _get_file_name(second.value)
    if not (guess_media_kind(second_name) or is_url(second.value)):
        return True
    if _is_video(first) != _is_video(second):
        return False
    return is_url(first.value) != is_url(second.value) or first_name == second_name


def _is_video(cell: _PathCell) -> bool:
    return (guess_media_kind(_get_file_name(cell.value)) or cell.media_word) == "video"


def _get_file_name(value: str) -> str:
    return re.split(r"[/\\]", unquote(value.partition("?")[0]) if is_url(value) else value)[-1]
