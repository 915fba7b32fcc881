"""Synchronizes a library by polling its sources, because change notifications do not work on network mounts."""

import time
from collections.abc import Callable, Iterator
from pathlib import Path

from scenefind.errors import ScenefindError, SourceError
from scenefind.indexer.embedding import get_file_fingerprint
from scenefind.indexer.sources.listing import Listing, ListingEntry, extract_file_fingerprint
from scenefind.redaction import redact_text
from scenefind.schemas.assets import DIRECTORY_ORIGIN, IndexReport
from scenefind.system.console import console

_MAX_STABILITY_DELAY_SECONDS = 2


def watch_sources(
    list_sources: Callable[[], list[Listing]], sync_listing: Callable[[Listing], IndexReport], interval_seconds: float
) -> Iterator[IndexReport]:
    """Yield the report of the first iteration, and then of each iteration with a change.

    An error in the first iteration is raised. A later error is printed once, and the iteration is retried.
    """
    stability_delay = min(interval_seconds, _MAX_STABILITY_DELAY_SECONDS)
    stable_versions: dict[str, str] = {}
    previous_report: IndexReport | None = None
    previous_error = ""
    while True:
        try:
            report = IndexReport()
            for listing in list_sources():
                if previous_report:
                    listing.missing_paths.clear()
                if listing.origin == DIRECTORY_ORIGIN:
                    stable_versions = _defer_changing_files(listing, stable_versions, stability_delay)
                report += sync_listing(listing)
        except ScenefindError as error:
            if not previous_report:
                raise
            message = redact_text(str(error))
            if message != previous_error:
                console.print(f"{message} Retrying every {interval_seconds:g} s.")
            previous_error = message
        else:
            if not previous_report or _has_changes(report, previous_report):
                yield report
            previous_report = report
            previous_error = ""
        time.sleep(interval_seconds)


def _has_changes(report: IndexReport, previous_report: IndexReport) -> bool:
    if report.added or report.updated or report.moved or report.removed:
        return True
    return report.failed != previous_report.failed or report.warnings != previous_report.warnings


def _defer_changing_files(listing: Listing, stable_versions: dict[str, str], delay_seconds: float) -> dict[str, str]:
    """Remove the files that change within `delay_seconds` from `listing`. Return the versions of the others by path."""
    if modified_entries := [entry for entry in listing.entries if stable_versions.get(entry.source) != entry.version]:
        time.sleep(delay_seconds)
        changing_paths = {entry.source for entry in modified_entries if _has_changed_since_listing(entry)}
        listing.entries = [entry for entry in listing.entries if entry.source not in changing_paths]
    return {entry.source: entry.version for entry in listing.entries}


def _has_changed_since_listing(entry: ListingEntry) -> bool:
    try:
        return get_file_fingerprint(Path(entry.source)) != extract_file_fingerprint(entry.version)
    except SourceError:
        return False
