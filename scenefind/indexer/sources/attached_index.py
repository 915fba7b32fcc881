"""Lists the media that the documents of a user's index reference. That index is never written to."""

import logging
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from scenefind.engine.client import Engine
from scenefind.errors import EngineError, InputError, NotFoundError
from scenefind.indexer.sources.listing import Listing, ListingEntry, format_file_fingerprint
from scenefind.media.remote import get_host, is_url
from scenefind.redaction import MASK, redact_url
from scenefind.schemas.assets import ATTACHED_ORIGIN_PREFIX
from scenefind.schemas.json_types import Json
from scenefind.storage.attachments import Attachment, load_attachment, save_attachment
from scenefind.storage.mappings import INDEX_PREFIX
from scenefind.storage.query_clauses import build_term_clause
from scenefind.storage.store import Store
from scenefind.text.source_validation import abbreviate_source, find_source_error

_PAGE_SIZE = 2000
_SCROLL_TIMEOUT = "5m"
_logger = logging.getLogger(__name__)


def list_attached_index(
    store: Store,
    index: str,
    field: str | None,
    *,
    url_prefix: str | None = None,
    allow_hosts: Sequence[str] = (),
    allow_folders: Sequence[str] = (),
) -> Listing:
    """List the paths and URLs in `field` of the documents of `index`.

    The arguments are stored as the library's attachment. An omitted argument keeps its stored value.
    """
    stored_attachment = load_attachment(store)
    if stored_attachment and stored_attachment.index != index:
        raise InputError(
            f"Library {store.name!r} is attached to {stored_attachment.index!r}. Select another library with --library."
        )
    if not index or index.startswith(INDEX_PREFIX):
        raise InputError(
            f"{index!r} cannot be attached. Pass the name of an index that does not start with {INDEX_PREFIX!r}."
        )
    if stored_attachment and not field:
        field = stored_attachment.field
    if not field:
        raise InputError(f"--field is required: the field of {index!r} that contains the paths or URLs.")
    if url_prefix and not is_url(url_prefix):
        url_prefix = _resolve_directory(url_prefix.removeprefix("file://"))
    defaults = stored_attachment or Attachment(store.name, index, field)
    attachment = replace(
        defaults,
        field=field,
        url_prefix=defaults.url_prefix if url_prefix is None else url_prefix,
        hosts=tuple(allow_hosts) or defaults.hosts,
        directories=tuple(map(_resolve_directory, allow_folders)) or defaults.directories,
    )
    if is_url(attachment.url_prefix) and MASK in attachment.url_prefix:
        raise InputError(f"The secrets of {attachment.url_prefix} were not in the backup. Pass --url-prefix again.")
    listing = _build_listing(store.engine, attachment)
    if attachment != stored_attachment:
        _validate_attachment(attachment, listing)
        save_attachment(store, attachment)
    return listing


def _resolve_directory(path: str) -> str:
    directory = Path(path).expanduser().resolve()
    if not directory.is_dir():
        raise InputError(f"{path} is not a directory.")
    return str(directory)


def _build_listing(engine: Engine, attachment: Attachment) -> Listing:
    """List the documents of the attached index. Those without a path or URL count as skipped."""
    origin = ATTACHED_ORIGIN_PREFIX + attachment.index
    listing = Listing(origin, build_term_clause("origin", origin), access_policy=attachment.access_policy)
    entries: dict[tuple[str, str], ListingEntry] = {}
    for hit in _scroll_documents(engine, attachment):
        sources = attachment.extract_sources(hit.get("_source", {}))
        if not sources:
            listing.skipped_count += 1
        for source in sources:
            entries[hit["_id"], source] = _build_entry(source, hit["_id"])
    listing.entries = list(entries.values())
    if not entries:
        listing.warnings.append(f"No document of {attachment.index} has a path or URL in {attachment.field}")
    return listing


def _build_entry(source: str, document_id: str) -> ListingEntry:
    """Return the entry of `source`. A URL has a constant version, which no other field of the document affects."""
    if reason := find_source_error(source):
        reason = f"document {document_id[:80]!r}: {reason}"
        return ListingEntry(abbreviate_source(source), version="invalid", owner=document_id, reason=reason)
    if is_url(source):
        return ListingEntry(source, version="url", owner=document_id)
    try:
        status = os.stat(source)  # noqa: PTH116
    except OSError, ValueError:
        return ListingEntry(source, version="unreadable", owner=document_id)
    return ListingEntry(source, format_file_fingerprint(status), inode=status.st_ino, owner=document_id)


def _validate_attachment(attachment: Attachment, listing: Listing) -> None:
    """Raise `InputError` if a new or changed `attachment` could embed nothing. An empty index is valid."""
    if listing.skipped_count and not listing.entries:
        raise InputError(
            f"No document of {attachment.index!r} has a path or URL in {attachment.field!r}. "
            "Pass the field's name as it is in _source, with dots for objects, such as images.url."
        )
    source = next((entry.source for entry in listing.entries if not entry.reason), None)
    if not source or attachment.access_policy.hosts or attachment.access_policy.directories:
        return
    if is_url(source):
        option = f"--allow-host {get_host(source)}"
    elif source.startswith("/"):
        option = f"--allow-folder {Path(source).parent}"
    else:
        option = "--url-prefix URL_OR_FOLDER"
    raise InputError(f"No host or directory is allowed for reading media. For {redact_url(source)}, add {option}")


def _scroll_documents(engine: Engine, attachment: Attachment) -> Iterator[Json]:
    """Yield every document from one snapshot. Raise `EngineError` if the engine returns fewer than its total."""
    body = {"size": _PAGE_SIZE, "sort": ["_doc"], "_source": [attachment.field], "track_total_hits": True}
    try:
        response = engine.send_request("POST", f"{attachment.request_path}/_search", body, {"scroll": _SCROLL_TIMEOUT})
    except EngineError as error:
        if error.status == 404:
            raise NotFoundError(f"The cluster has no index or alias named {attachment.index!r}.") from None
        raise
    remaining_count = response["hits"]["total"]["value"]
    try:
        while hits := response["hits"]["hits"]:
            yield from hits
            remaining_count -= len(hits)
            if not remaining_count:
                break
            scroll_body = {"scroll": _SCROLL_TIMEOUT, "scroll_id": response["_scroll_id"]}
            response = engine.send_request("POST", "/_search/scroll", scroll_body, retry_timeout=0)
    finally:
        if scroll_id := response.get("_scroll_id"):
            _clear_scroll(engine, attachment.index, scroll_id)
    if remaining_count:
        raise EngineError(
            f"{remaining_count:,} documents of {attachment.index!r} could not be read, so nothing was changed."
        )


def _clear_scroll(engine: Engine, index: str, scroll_id: str) -> None:
    try:
        engine.send_request("DELETE", "/_search/scroll", {"scroll_id": scroll_id}, retry_timeout=0)
    except EngineError as error:
        if error.status != 404:  # The context has already been released.
            _warn_scroll_not_cleared(index, error.status)


@lru_cache(maxsize=100)
def _warn_scroll_not_cleared(index: str, status: int | None) -> None:
    """Log once for each `index` and `status`, because a server lists the index repeatedly."""
    cause = f"HTTP {status}" if status else "no response"
    if status == 403:
        cause += "; grant the cluster permission indices:data/read/scroll/clear"
    _logger.warning(
        "The scroll context of %s was not cleared, and stays open for %s (%s).", index, _SCROLL_TIMEOUT, cause
    )
