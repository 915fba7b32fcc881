"""Lists the files and URLs of a CSV, TSV or JSON Lines manifest, with their ids and metadata."""

import json
import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from hashlib import sha256
from pathlib import Path
from stat import S_ISREG
from urllib.parse import unquote, urlsplit

from scenefind.errors import MediaError
from scenefind.indexer.sources.directory import attach_sidecars, resolve_path
from scenefind.indexer.sources.listing import Listing, ListingEntry, format_file_fingerprint
from scenefind.indexer.sources.manifest_columns import find_unread_columns, select_paths
from scenefind.indexer.sources.manifest_metadata import read_listing_metadata
from scenefind.media.file_types import find_sidecars, guess_media_kind
from scenefind.media.remote import AccessPolicy, get_host, is_url
from scenefind.redaction import redact_url
from scenefind.schemas.assets import MANIFEST_ORIGIN_PREFIX, FileWarning
from scenefind.schemas.json_types import Json
from scenefind.storage.query_clauses import build_term_clause
from scenefind.system.paths import expand_user_path
from scenefind.text.source_validation import abbreviate_source, find_source_error
from scenefind.text.tables import TRUNCATED_ROW, TableRow, read_table

_MEDIA_WORDS = ("image", "photo", "video", "media")
MANIFEST_COLUMNS = {
    "path": [
        *("url", "file", "filepath", "uri"),
        *(f"{word} {suffix}" for word in _MEDIA_WORDS for suffix in ("path", "url", "file")),
        *("filename", *_MEDIA_WORDS, "src"),
    ],
    "id": ["asset id", *(f"{word} id" for word in _MEDIA_WORDS)],
    "caption": ["captions", "description", "title", "text", "alt", "alt text"],
    "keyword": ["keywords", "tags", "tag"],
    "taken": ["date taken", "taken at", "capture date", "captured", "date"],
    "metadata": ["fields"],
}
_MAX_ID_BYTES = 200


@dataclass
class _ManifestRows:
    """The rows of a manifest, grouped by the path or URL that they reference."""

    by_source: dict[str, list[TableRow]] = field(default_factory=dict)
    by_primary_source: dict[str, list[TableRow]] = field(default_factory=dict)
    """Each row under its first file only, which gets the row's id."""
    derived_ids: dict[str, str] = field(default_factory=dict)
    """The id `ID~POSITION` of each other file of a row."""
    invalid_entries: dict[str, ListingEntry] = field(default_factory=dict)
    unread_columns: set[str] = field(default_factory=set)


def list_manifest(
    path: str | Path, allow_hosts: Sequence[str] = (), allow_folders: Sequence[str | Path] = ()
) -> Listing:
    """List the manifest at `path`, and raise `InputError` if it is malformed.

    Relative paths start at its directory. Workers may read every host and path in it, unless `allow_hosts` or
    `allow_folders` restrict that.
    """
    manifest_path = Path(resolve_path(path))
    rows = _read_rows(manifest_path)
    _validate_ids(rows.by_primary_source)
    ids = _assign_ids(rows.by_primary_source, rows.derived_ids)
    find_directory_sidecars = cache(_find_directory_sidecars)
    entries = []
    hosts = set()
    lines_by_warning = defaultdict(list)
    for source, source_rows in rows.by_source.items():
        limit_warnings: list[str] = []
        entry = _build_entry(source, read_listing_metadata(source_rows, limit_warnings), ids.get(source))
        for warning in limit_warnings:
            lines_by_warning[warning].append(source_rows[0].line)
        if is_url(source):
            with suppress(MediaError):
                hosts.add(get_host(source))
        elif entry.root:
            entry = attach_sidecars(entry, find_directory_sidecars(entry.root))
        entries.append(entry)

    origin = MANIFEST_ORIGIN_PREFIX + str(manifest_path)
    listing = Listing(
        origin,
        scope=build_term_clause("origin", origin),
        entries=[*entries, *rows.invalid_entries.values()],
        access_policy=AccessPolicy(
            hosts=tuple(allow_hosts or sorted(hosts)), directories=tuple(map(resolve_path, allow_folders or ["/"]))
        ),
    )
    for header in sorted(rows.unread_columns):
        problem = f"{manifest_path}: column {header!r} names media but is not indexed"
        listing.warnings.append(FileWarning(f"{problem}. Name it `image 2`, `image 3`... to index them"))
    for warning, lines in lines_by_warning.items():
        listing.warnings.append(
            FileWarning(f"{manifest_path}, line {lines[0]}: {warning} (files affected: {len(lines):,})")
        )
    if not listing.entries:
        listing.warnings.append(f"{manifest_path} has no entries")
    elif not hosts and all(entry.size is None for entry in entries):
        listing.warnings.append(
            f"no file listed in {manifest_path} exists: relative paths are resolved against its directory. "
            "Is their drive mounted?"
        )
    return listing


def _read_rows(manifest_path: Path) -> _ManifestRows:
    rows = _ManifestRows()
    resolve_directory = cache(resolve_path)
    for row in read_table(manifest_path, MANIFEST_COLUMNS, ["path"]):
        if (row.get_text("path") or "").lower() == "total":  # A spreadsheet's summary row.
            continue
        values = select_paths(row)
        rows.unread_columns |= find_unread_columns(row, values)
        for position, value in enumerate(values, start=1):
            try:
                source = _resolve_source(row, value, resolve_directory)
            except MediaError as error:
                preview = abbreviate_source(value)
                reason = f"line {row.line}: {error}"
                rows.invalid_entries.setdefault(preview, ListingEntry(preview, version=reason, reason=reason))
                continue
            _check_truncation(row, source, rows.by_source)
            rows.by_source.setdefault(source, []).append(row)
            if position == 1:
                rows.by_primary_source.setdefault(source, []).append(row)
            elif row_id := row.get_text("id"):
                rows.derived_ids.setdefault(source, f"{row_id}~{position}")
    return rows


def _resolve_source(row: TableRow, value: str, resolve_directory: Callable[[str], str]) -> str:
    """Return the absolute path or URL for `value`. Raise `MediaError` if it or the id of `row` is invalid."""
    if (row_id := row.get_text("id")) and not _is_valid_id(row_id):
        raise MediaError(f"an id is up to {_MAX_ID_BYTES} bytes of printable text, and cannot start with `note:`")
    if value.lower().startswith("file://") and not find_source_error(value):
        value = unquote(urlsplit(value).path, errors="surrogateescape")
    if reason := find_source_error(value):
        raise MediaError(reason)
    if is_url(value):
        return value
    if value.startswith("//") and redact_url(value) != value and not os.path.lexists(value):
        raise MediaError("the URL has no scheme. Start it with http:// or https://")
    if scheme := re.match(r"(\w+)://", value):
        raise MediaError(f"{scheme[1][:20]}:// cannot be read. Use a path, http://, https:// or s3://")
    path = row.path.parent / (expand_user_path(value) if value.startswith("~/") else value)
    if "\\" in value and not os.path.lexists(path):  # Written on Windows.
        path = row.path.parent / value.replace("\\", "/")
    return f"{resolve_directory(str(path.parent)).rstrip('/')}/{path.name}"


def _check_truncation(row: TableRow, source: str, earlier_sources: Collection[str]) -> None:
    """Raise if the manifest ends inside `source`: it alone has no media extension, and no such file exists."""
    if not row.is_unterminated or not earlier_sources or guess_media_kind(source.partition("?")[0]):
        return
    if not os.path.lexists(source) and all(map(guess_media_kind, earlier_sources)):
        raise row.create_error(TRUNCATED_ROW)


def _is_valid_id(asset_id: str) -> bool:
    return asset_id.isprintable() and len(asset_id.encode()) <= _MAX_ID_BYTES and not asset_id.startswith("note:")


def _validate_ids(rows_by_source: dict[str, list[TableRow]]) -> None:
    """Raise `InputError` if a file has two ids, or two files have the same id."""
    first_rows_by_id: dict[str, TableRow] = {}
    for rows in rows_by_source.values():
        identified_rows = [(row_id, row) for row in rows if (row_id := row.get_text("id"))]
        if not identified_rows:
            continue
        first_id, first_row = identified_rows[0]
        other_row = first_rows_by_id.setdefault(first_id, first_row)
        if other_row is not first_row:
            raise first_row.create_error(f"the id {first_id!r} is that of another file, on line {other_row.line}")
        for row_id, row in identified_rows:
            if row_id != first_id:
                raise row.create_error(f"this file has the id {row_id!r}, but {first_id!r} on line {first_row.line}")


def _assign_ids(primary_rows: dict[str, list[TableRow]], derived_ids: dict[str, str]) -> dict[str, str]:
    """Return ids by source. A row's id belongs to its first file; the others get their `derived_ids` if unused."""
    ids = {source: row_id for source, rows in primary_rows.items() for row in rows if (row_id := row.get_text("id"))}
    used_ids = set(ids.values())
    for source, derived_id in derived_ids.items():
        if source not in ids and derived_id not in used_ids and _is_valid_id(derived_id):
            ids[source] = derived_id
            used_ids.add(derived_id)
    return ids


def _find_directory_sidecars(directory: str) -> dict[str, tuple[str, ...]]:
    try:
        return find_sidecars(os.listdir(directory))  # noqa: PTH208
    except OSError:
        return {}


def _build_entry(source: str, metadata: Json, asset_id: str | None) -> ListingEntry:
    """Return the entry of `source`. A change of `metadata` changes the version, so that a URL is downloaded again."""
    metadata_hash = sha256(json.dumps([asset_id, metadata], sort_keys=True).encode()).hexdigest()[:16]
    with suppress(OSError):
        if not is_url(source) and S_ISREG((status := Path(source).stat()).st_mode):
            return ListingEntry(
                source,
                version=f"{format_file_fingerprint(status)}|{metadata_hash}",
                size=status.st_size,
                inode=status.st_ino,
                root=str(Path(source).parent),
                listing_metadata=metadata,
                id=asset_id,
            )
    return ListingEntry(source, version=metadata_hash, listing_metadata=metadata, id=asset_id)
