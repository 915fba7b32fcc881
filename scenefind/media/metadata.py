"""Merging of metadata entries from several sources into one normalized record of bounded size."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import datetime

from scenefind.schemas.media_types import Metadata

type MetadataEntry = tuple[str, object]
"""A name ("caption", "keyword", "taken" or a field name) and its unvalidated value."""

type MetadataReader = Callable[[], Iterable[MetadataEntry]]

_MAX_LENGTHS = {"caption": 2000, "keyword": 100}
_MAX_FIELD_LENGTH = 200
_MAX_CAPTION_COUNT = 8
_MAX_KEYWORD_COUNT = 200

_SEPARATOR_CHARACTERS = r"\s\x00-\x1f\x7f-\x9f\ud800-\udfff\ufeff\ufffe\uffff"  # Whitespace and unprintable.
_SEPARATOR_PATTERN = re.compile(f"[{_SEPARATOR_CHARACTERS}]+")
_VISIBLE_CHARACTER_PATTERN = re.compile(f"[^{_SEPARATOR_CHARACTERS}]")
_BOILERPLATE_PATTERN = re.compile(
    r"(olympus |(konica )?minolta |kodak |sanyo |)digital (still )?camera"
    r"|sony dsc|samsung( camera pictures| csc)?|default|untitled|unknown|none"
    r"|exif_jpeg\w*|dcim[\\/].*|(img|dscn?|dscf|dji|pxl|mvi|vid)[_-]?[\d_]+(\.\w+)?|<.*(samsung|kenox|digimax).*>"
    r"|(created with gimp|processed with vsco|file written by|lavc\d|creator: gd-jpeg).*"
    r"|binary comment|user comments?|[\W_]*",
    re.IGNORECASE,
)
_TIME_PATTERN = re.compile(r"(\d{4})[-:/]?(\d\d)[-:/]?(\d\d)(?:[T ](\d\d):?(\d\d)(?::?(\d\d))?)?")
_EPOCHS = (datetime(1904, 1, 1), datetime(1970, 1, 1))  # QuickTime and Unix: the time of a clock that was never set.
_MIN_YEAR = 1800


def merge_metadata(
    readers: Iterable[MetadataReader],
    warnings: list[str] | None = None,
    *,
    max_caption_count: int | None = _MAX_CAPTION_COUNT,
) -> Metadata:
    """Merge the entries of `readers`, which are in order of precedence.

    Captions and keywords are concatenated without duplicates. For other names the first value is used. If a reader
    raises, its earlier entries are used. Captions and keywords that exceed a limit are reported in `warnings`.
    A `max_caption_count` of None keeps every caption.
    """
    unique_texts: dict[str, dict[str, str]] = {}  # By name, then by casefolded text.
    truncated_names = set()
    for read_entries in readers:
        with suppress(Exception):
            for name, value in read_entries():
                text, is_truncated = _normalize_value(name, value)
                if text:
                    unique_texts.setdefault(name, {}).setdefault(text.casefold(), text)
                    if is_truncated:
                        truncated_names.add(name)

    texts_by_name = {name: tuple(texts.values()) for name, texts in unique_texts.items()}
    if warnings is not None:
        warnings += _list_limit_warnings(texts_by_name, truncated_names, max_caption_count)
    return Metadata(
        captions=texts_by_name.pop("caption", ())[:max_caption_count],
        keywords=texts_by_name.pop("keyword", ())[:_MAX_KEYWORD_COUNT],
        taken=texts_by_name.pop("taken", (None,))[0],
        fields={name: texts[0] for name, texts in texts_by_name.items()},
    )


def decode_text(data: bytes) -> str:
    """Decode `data` as UTF-8, or if that fails as Windows-1252, which older software writes."""
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data.decode("cp1252", "ignore")


def _list_limit_warnings(
    texts_by_name: dict[str, tuple[str, ...]], truncated_names: set[str], max_caption_count: int | None
) -> list[str]:
    warnings = []
    for name, max_count in (("caption", max_caption_count), ("keyword", _MAX_KEYWORD_COUNT)):
        count = len(texts_by_name.get(name, ()))
        if max_count is not None and count > max_count:
            warnings.append(f"only the first {max_count} of {count:,} {name}s are indexed")
        if name in truncated_names:
            warnings.append(f"only the first {_MAX_LENGTHS[name]:,} characters of a longer {name} are indexed")
    return warnings


def _normalize_value(name: str, value: object) -> tuple[str | None, bool]:
    """Return the value as printable text on one line, or None to discard it, and whether it was truncated."""
    if isinstance(value, bytes):
        value = decode_text(value)
    if not isinstance(value, str | int):
        return None, False
    raw_text = str(value)
    max_length = _MAX_LENGTHS.get(name, _MAX_FIELD_LENGTH)
    prefix_length = 4 * max_length  # Bounds the cost of normalizing a long value.
    text = _SEPARATOR_PATTERN.sub(" ", raw_text[:prefix_length]).strip()
    is_truncated = len(text) > max_length or bool(_VISIBLE_CHARACTER_PATTERN.search(raw_text, prefix_length))
    text = text[:max_length].rstrip()
    if name == "taken":
        return _parse_capture_time(text), False
    if name == "caption" and _BOILERPLATE_PATTERN.fullmatch(text):
        return None, False
    return text, is_truncated


def _parse_capture_time(text: str) -> str | None:
    """Return an EXIF, IPTC or ISO 8601 time as YYYY-MM-DDTHH:MM:SS without its time zone, or None if it is invalid."""
    if match := _TIME_PATTERN.match(text):
        year, month, day, hour, minute, second = map(int, match.groups("0"))
        with suppress(ValueError):
            time = datetime(year, month, day, hour, minute, second)
            return None if time in _EPOCHS or year < _MIN_YEAR else time.isoformat()
    return None
