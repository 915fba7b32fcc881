"""The commands `index`, `forget` and `worker`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from scenefind.cli.exit_codes import EXIT_FILES_FAILED, EXIT_PARTIAL
from scenefind.cli.options import (
    BrokerOption,
    JsonOption,
    LibraryOption,
    open_library,
    print_json,
    print_line,
    print_result,
)
from scenefind.errors import InputError
from scenefind.schemas.assets import IndexReport

if TYPE_CHECKING:
    from scenefind.indexer.sources.listing import Listing


def index_sources(
    paths: Annotated[list[Path] | None, typer.Argument(help="Folders and files.", readable=False)] = None,
    manifest: Annotated[
        Path | None, typer.Option("--manifest", help="A CSV, TSV or JSON Lines file of paths or URLs.")
    ] = None,
    source_index: Annotated[
        str | None, typer.Option("--from-index", help="An index of yours whose documents name media.")
    ] = None,
    field: Annotated[
        str | None, typer.Option("--field", help="The field of that index that holds the path or URL.")
    ] = None,
    url_prefix: Annotated[
        str | None, typer.Option("--url-prefix", help="What goes before that field's relative values.")
    ] = None,
    allowed_hosts: Annotated[
        list[str] | None, typer.Option("--allow-host", help="A host or s3://bucket that may be read.")
    ] = None,
    allowed_directories: Annotated[
        list[str] | None, typer.Option("--allow-folder", help="A folder that may be read.")
    ] = None,
    profile: Annotated[
        str | None, typer.Option("--profile", help="default or classic. A library with the other is rebuilt.")
    ] = None,
    watch: Annotated[bool, typer.Option("--watch", help="Keep running, and follow changes.")] = False,
    watch_interval: Annotated[
        float, typer.Option("--every", min=0.1, max=1e6, help="Seconds between the rounds of --watch.")
    ] = 15,
    retry_failed: Annotated[bool, typer.Option("--retry-failed", help="Try the files that failed again.")] = False,
    allow_mass_removal: Annotated[
        bool, typer.Option("--allow-mass-removal", help="Remove unlisted files even if they are most of the source.")
    ] = False,
    strict: Annotated[bool, typer.Option("--strict", help="Exit with 5 if any file failed.")] = False,
    broker: BrokerOption = None,
    library_name: LibraryOption = None,
    as_json: JsonOption = False,
) -> None:
    """Bring a library in step with its photos and videos."""
    if not (paths or manifest or source_index):
        raise InputError("No source was specified. Pass a directory, a file, --manifest or --from-index.")
    if (field or url_prefix) and not source_index:
        raise InputError("--field and --url-prefix apply to --from-index.")
    if (allowed_hosts or allowed_directories) and not (manifest or source_index):
        raise InputError("--allow-host and --allow-folder apply to --manifest and --from-index.")
    if source_index and not library_name and ("*" in source_index or "," in source_index):
        raise InputError(f"{source_index!r} is a pattern or a list, so name its library with --library.")
    library = open_library(library_name or source_index, broker=broker)
    hosts = allowed_hosts or []
    directories = allowed_directories or []

    def list_sources() -> list[Listing]:
        listings = []
        if manifest:  # First, so that a file that is also in a directory gets the manifest's id.
            from scenefind.indexer.sources.manifest import list_manifest

            listings.append(list_manifest(manifest, hosts, directories))
        if paths:
            from scenefind.indexer.sources.directory import list_directories

            listings.append(list_directories(paths))
        if source_index:
            from scenefind.indexer.sources.attached_index import list_attached_index

            listing = list_attached_index(
                library.store, source_index, field, url_prefix=url_prefix, allow_hosts=hosts, allow_folders=directories
            )
            listings.append(listing)
        return listings

    def sync_listing(listing: Listing) -> IndexReport:
        return library.sync_listing(listing, retry_failed, profile, allow_mass_removal=allow_mass_removal)

    if watch:
        from scenefind.indexer.watch import watch_sources

        for report in watch_sources(list_sources, sync_listing, watch_interval):
            print_report(report, as_json=as_json)
            retry_failed = allow_mass_removal = False  # These flags apply to the first round only.
    report = sum(map(sync_listing, list_sources()), IndexReport())
    print_report(report, as_json=as_json)
    if report.has_source_warnings():
        raise typer.Exit(EXIT_PARTIAL)
    if strict and (report.failed or report.warnings):
        raise typer.Exit(EXIT_FILES_FAILED)


def print_report(report: IndexReport, *, as_json: bool) -> None:
    """Print the failures, warnings and counts of an indexing run."""
    if as_json:
        print_json(report.to_json())
        return
    for failure in report.failed:
        print_line(f"failed: {failure.path}: {failure.reason}")
    for warning in report.warnings:
        print_line(f"warning: {warning}")
    counts = {name: value for name, value in report.to_json().items() if isinstance(value, int)}
    counts["failed"] = len(report.failed)
    print_line(", ".join(f"{count:,} {name}" for name, count in counts.items()))


def forget_sources(
    sources: Annotated[list[str], typer.Argument(help="Folders, files, URL prefixes, manifests, or index:NAME.")],
    library_name: LibraryOption = None,
    as_json: JsonOption = False,
) -> None:
    """Take a source out of a library. The photos and videos are not touched."""
    removed_count = open_library(library_name).forget(*sources)
    print_result({"removed": removed_count}, f"{removed_count:,} removed", as_json=as_json)


def start_worker(
    broker: BrokerOption = None,
    thread_count: Annotated[int | None, typer.Option("--threads", help="The cores to use.", show_default="all")] = None,
) -> None:
    """Run a Celery worker that embeds for `index --broker`."""
    from scenefind.indexer.executors.tasks import run_worker
    from scenefind.plugin_config.settings import Settings

    run_worker(Settings.load(broker=broker, threads=thread_count))
