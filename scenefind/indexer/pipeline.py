"""Runs the stages of one indexing run, which synchronizes a library with one listing."""

from collections import Counter
from contextlib import closing
from dataclasses import dataclass

from scenefind.encoders.base import Encoder
from scenefind.encoders.registry import build_initial_generation
from scenefind.encoders.space import EmbeddingSpace
from scenefind.errors import InputError
from scenefind.indexer.backup_secrets import recover_secret_urls
from scenefind.indexer.fragment_sets.thumbnails import delete_legacy_thumbnails
from scenefind.indexer.inodes import update_inodes
from scenefind.indexer.migration import migrate_concept_tags, migrate_row_terms
from scenefind.indexer.planner import IndexPlan, create_plan, retry_withheld_removals
from scenefind.indexer.removal import delete_unused_features
from scenefind.indexer.removal_guard import describe_mass_removal
from scenefind.indexer.sources.listing import Listing
from scenefind.indexer.sources.symlink_aliases import align_paths, record_links
from scenefind.plugin_config.generation import Generation
from scenefind.plugin_config.settings import Settings
from scenefind.schemas.assets import Asset, FileWarning, IndexFailure, IndexReport
from scenefind.storage.asset_index import build_entry_key
from scenefind.storage.asset_warnings import list_warnings, prune_warnings
from scenefind.storage.query_clauses import build_term_clause
from scenefind.storage.serializers import encode_path, serialize_access_policy
from scenefind.storage.space_loader import load_space
from scenefind.storage.store import Store


@dataclass(frozen=True)
class IndexRequest:
    """The input of one indexing run."""

    listing: Listing
    retry_failed: bool = False
    """Whether to read failed assets again although their version is unchanged."""
    profile: str | None = None
    """The profile of a new library. An existing library keeps its profile."""
    allow_mass_removal: bool = False
    """Whether to remove unlisted assets even if they are most of the source."""


def run_indexing(settings: Settings, store: Store, request: IndexRequest) -> IndexReport:
    """Synchronize the library with `request.listing`, and create the library if it does not exist."""
    # 1. Match the listing that a module of `sources` built to the library.
    live_generation = store.vectors.get_live_generation()
    listing = align_paths(store, request.listing) if live_generation else request.listing
    _check_missing_paths(store, listing, live_generation)
    space = _prepare_library(settings, store, live_generation, request.profile)
    _record_source(store, listing)

    # 2. Save new and changed files as pending assets, and remove the missing ones.
    plan = create_plan(store, listing, retry_failed=request.retry_failed, allow_mass_removal=request.allow_mass_removal)
    update_inodes(store, listing)

    # 3. and 4. An executor dispatches jobs. Workers write thumbnails, features, rows and last the asset's state.
    if plan.pending_assets:
        _dispatch_jobs(settings, store, listing, plan, space.encoder)
    retry_withheld_removals(store, listing, plan)
    if plan.change_types or plan.removed_count:
        store.assets.refresh()
        store.vectors.refresh(store.get_generation())

    # 5. Delete what no asset references.
    delete_unused_features(store, settings.keep_features_hours)
    delete_legacy_thumbnails(store)
    prune_warnings(store)
    return _build_report(store, listing, plan)


def _check_missing_paths(store: Store, listing: Listing, live_generation: Generation | None) -> None:
    """Raise `InputError` for a missing path without assets. One with assets may be on an offline drive."""
    for path, asset_query in listing.missing_paths.items():
        if live_generation:
            store.assets.refresh()
        if not live_generation or not store.assets.count_by_field("state", asset_query):
            raise InputError(f"{path} does not exist.")


def _prepare_library(
    settings: Settings, store: Store, live_generation: Generation | None, profile: str | None
) -> EmbeddingSpace:
    """Create the library with `profile`, or upgrade the rows of an existing one. Return its embedding space."""
    generation = live_generation or store.ensure_generation(build_initial_generation(settings, profile=profile))
    space = load_space(settings, store, generation)
    if live_generation and not live_generation.is_current:
        migrate_concept_tags(store, space, live_generation)
    migrate_row_terms(store, space, live_generation or store.get_generation())
    return space


def _record_source(store: Store, listing: Listing) -> None:
    """Store the access policy and the symlinks of `listing`, and the complete URLs that a restore lacked."""
    if listing.access_policy:
        document = serialize_access_policy(listing.access_policy)
        store.open_state_store("access").put_documents({encode_path(listing.origin): document})
    record_links(store, listing)
    recover_secret_urls(store, listing)


def _dispatch_jobs(settings: Settings, store: Store, listing: Listing, plan: IndexPlan, encoder: Encoder) -> None:
    """Process the pending assets on Celery workers if `settings.broker` is set, or else in this process."""
    from scenefind.indexer.download_cache import DownloadCache
    from scenefind.indexer.executors.threads import run_in_threads
    from scenefind.indexer.progress import ProgressReporter, estimate_frame_counts
    from scenefind.indexer.worker import IndexWorker
    from scenefind.media.decoder_pool import DecoderPool

    if not settings.broker:
        encoder.compile_models()
    with closing(DecoderPool(settings.decode_timeout)) as decoders, closing(DownloadCache()) as downloads:
        frame_counts = estimate_frame_counts(
            sorted(plan.pending_assets.values(), key=lambda asset: asset.source), decoders
        )
        with ProgressReporter(len(frame_counts), sum(frame_counts.values())) as progress:
            if settings.broker:
                from scenefind.indexer.executors.distributed import run_on_workers

                run_on_workers(settings, store, listing.scope, frame_counts, progress)
            else:
                run_in_threads(IndexWorker(settings, store, decoders, downloads), frame_counts, encoder, progress)


def _build_report(store: Store, listing: Listing, plan: IndexPlan) -> IndexReport:
    failed_assets = _list_failed_assets(store, listing, plan)
    failed_ids = {asset.id for asset in failed_assets}
    change_counts = Counter(
        change_type for asset_id, change_type in plan.change_types.items() if asset_id not in failed_ids
    )
    return IndexReport(
        added=change_counts["added"],
        updated=change_counts["updated"],
        moved=change_counts["moved"],
        removed=plan.removed_count,
        unchanged=len(listing.entries) - change_counts.total() - len(failed_assets) - plan.manifest_owned_count,
        skipped=listing.skipped_count,
        failed=[IndexFailure(asset.source, asset.reason or "") for asset in failed_assets],
        warnings=_collect_warnings(store, listing, plan),
    )


def _list_failed_assets(store: Store, listing: Listing, plan: IndexPlan) -> list[Asset]:
    """Return the failed assets that `listing` contains, sorted by source."""
    failed_assets = list(store.assets.scan_assets(listing.scope, build_term_clause("state", "failed")))
    if failed_assets and (plan.retained_counts or plan.withheld_assets):
        listed_keys = {build_entry_key(entry.source, entry.owner) for entry in listing.entries}
        failed_assets = [
            asset for asset in failed_assets if build_entry_key(asset.location, asset.owner) in listed_keys
        ]
    return sorted(failed_assets, key=lambda asset: asset.source)


def _collect_warnings(store: Store, listing: Listing, plan: IndexPlan) -> list[str]:
    """Return the warnings of the listing, each with the number of assets that it retains, then those of files."""
    retained_counts = dict.fromkeys(listing.warnings, 0)
    if plan.withheld_assets and not listing.entries:
        retained_counts.clear()  # The mass removal warning replaces the one that the listing is empty.
    retained_counts |= {reason: count for reason, count in plan.retained_counts.items() if reason}
    if plan.withheld_assets:
        retained_counts[describe_mass_removal(listing)] = len(plan.withheld_assets)
    # Formatting turns a `FileWarning` that retains assets into a plain `str`, which is a source warning.
    warnings = [
        f"{reason} (indexed files kept: {count:,})" if count else reason for reason, count in retained_counts.items()
    ]
    warnings += [FileWarning(f"{warning.path}: {warning.reason}") for warning in list_warnings(store, listing.scope)]
    return warnings
