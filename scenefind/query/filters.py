"""Converts `Filters` to clauses for the `vectors` index."""

import re
import unicodedata
from collections.abc import Sequence
from datetime import date, datetime, timedelta

from scenefind.errors import InputError
from scenefind.redaction import redact_url
from scenefind.schemas.json_types import Json
from scenefind.schemas.search import Filters
from scenefind.storage.serializers import encode_path
from scenefind.storage.store import Store
from scenefind.storage.symlinks import expand_path, load_symlinks

_PERIOD_PATTERN = re.compile(r"(\d{4})(?:[-/.](\d\d?)(?:[-/.](\d\d?))?)?")
# The engine's default `index.max_terms_count` is 65,536.
_MAX_TERMS_PER_CLAUSE = 60_000


def build_filter_clauses(filters: Filters, store: Store) -> list[Json]:
    """Return a clause for every filter except `kind`, which selects the k-NN field."""
    clauses: list[Json] = [
        {"terms": {"metadata": _list_unicode_forms(format_metadata_term(name, value))}}
        for name, value in filters.list_metadata_pairs()
    ]
    if filters.folder:
        prefixes = _list_directory_prefixes(str(filters.folder), store)
        clauses.append({"terms": {"folders": [encode_path(prefix.rstrip("/")) for prefix in prefixes]}})
    if filters.after:
        period_start, _ = _parse_period(filters.after)
        clauses.append({"range": {"taken": {"gte": period_start.isoformat()}}})
    if filters.before:
        _, period_end = _parse_period(filters.before)
        clauses.append({"range": {"taken": {"lt": period_end.isoformat()}}})
    if filters.owners is not None:
        clauses.append(_build_owners_clause(list(filters.owners)))
    return clauses


def resolve_media_kinds(filters: Filters) -> tuple[str, ...]:
    """Return the media kinds that `filters` allows. Raises `InputError` for an unknown kind."""
    kind = (filters.kind or "").lower().removesuffix("s")
    if kind not in ("", "photo", "video"):
        raise InputError(f'The kind must be "photo" or "video", not {filters.kind!r}.')
    return (kind,) if kind else ("photo", "video")


def format_metadata_term(name: str, value: str) -> str:
    """Return the term under which a row stores one metadata value."""
    return f"{name.strip()}={str(value).strip()}".casefold()


def _list_unicode_forms(text: str) -> list[str]:
    """Return `text` with composed and decomposed accents: metadata is stored as its source spells it."""
    return sorted({text, unicodedata.normalize("NFC", text), unicodedata.normalize("NFD", text)})


def _list_directory_prefixes(directory: str, store: Store) -> list[str]:
    """Return the spellings under which rows may store `directory`, including those through indexed symlinks."""
    if "://" in directory:
        return [directory, redact_url(directory)]
    return expand_path(directory, load_symlinks(store), include_targets=True)


def _build_owners_clause(owners: Sequence[str]) -> Json:
    # An empty list must produce one `terms` clause, because an empty `should` matches every row.
    offsets = range(0, len(owners) or 1, _MAX_TERMS_PER_CLAUSE)
    return {"bool": {"should": [{"terms": {"owner": owners[i : i + _MAX_TERMS_PER_CLAUSE]}} for i in offsets]}}


def _parse_period(value: str | date) -> tuple[datetime, datetime]:
    """Return the start and the exclusive end of the year, month, day or second that `value` names.

    >>> [boundary.isoformat() for boundary in _parse_period("2024-12")]
    ['2024-12-01T00:00:00', '2025-01-01T00:00:00']
    """
    text = str(value).strip()
    try:
        match = _PERIOD_PATTERN.fullmatch(text)
        if not match:
            start = datetime.fromisoformat(text).replace(tzinfo=None, microsecond=0)
            return start, start + (timedelta(seconds=1) if ":" in text else timedelta(days=1))
        year, month, day = match.groups()
        start = datetime(int(year), int(month or 1), int(day or 1))
        if day:
            return start, start + timedelta(days=1)
        return start, (start + timedelta(days=31 if month else 366)).replace(day=1)
    except ValueError, OverflowError:
        raise InputError(f"{text!r} is not a date. Write the year first: 2024, 2024-06 or 2024-06-30.") from None
