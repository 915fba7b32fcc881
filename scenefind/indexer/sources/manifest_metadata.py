"""Reads the captions, keywords, capture time and fields of manifest rows."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import datetime
from typing import Any

from dateutil.parser import parse as parse_date

from scenefind.media.metadata import MetadataEntry, merge_metadata
from scenefind.schemas.json_types import Json
from scenefind.text.tables import TableRow, format_cell

_MAX_FIELD_NAME_LENGTH = 100
_MAX_DATE_LENGTH = 99


def read_listing_metadata(rows: list[TableRow], warnings: list[str]) -> Json:
    """Return the merged metadata of the `rows` of one file. Raise `InputError` for an invalid or ambiguous date.

    Captions and keywords that exceed a limit are reported in `warnings`. The number of captions has no limit.
    """
    entries = [entry for row in rows for entry in _read_entries(row)]  # `merge_metadata` would suppress the error.
    return merge_metadata([lambda: entries], warnings, max_caption_count=None).to_json()


def _read_entries(row: TableRow) -> Iterator[MetadataEntry]:
    for caption in row.get_texts("caption"):
        yield "caption", caption
    for cell in row.get_texts("keyword"):
        for keyword in re.split(r"[,;|]", cell):
            yield "keyword", keyword
    if capture_time := row.get_text("taken"):
        yield "taken", _parse_capture_time(row, capture_time)
    for value in row.values.get("metadata", []):
        yield from _read_fields(value if isinstance(value, dict) else {"metadata": value})
    yield from _read_fields(row.extra_values)


def _read_fields(values: Mapping[str, Any]) -> Iterator[MetadataEntry]:
    for header, value in values.items():
        name = header.strip().lower()[:_MAX_FIELD_NAME_LENGTH].encode(errors="replace").decode()
        if name and value is not None:
            yield name, ", ".join(map(format_cell, value)) if isinstance(value, list) else format_cell(value)


def _parse_capture_time(row: TableRow, text: str) -> str:
    """Return `text` in ISO 8601. Any unambiguous format is accepted: 01/02/2024 can be in January or February."""
    with suppress(ValueError):
        return datetime.fromisoformat(text).isoformat()
    if re.match(r"\d{4}\b", text):
        day_first_options = [False]
    elif re.match(r"\d+\.", text):
        day_first_options = [True]
    else:
        day_first_options = [True, False]
    times = set()
    if len(text) <= _MAX_DATE_LENGTH and re.search(r"\b\d{4}\b", text):
        normalized_text = re.sub(r"^(\d{4}):(\d\d):", r"\1-\2-", text)  # EXIF separates the date with colons.
        with suppress(ValueError, OverflowError):
            for day_first in day_first_options:
                times.add(parse_date(normalized_text, default=datetime.min, dayfirst=day_first, ignoretz=True))
    if len(times) != 1:
        raise row.create_error(
            f"{text!r} is an invalid or ambiguous date. Write the year first: 2024-06-30, or 2024-06-30 18:05"
        )
    return times.pop().isoformat()
