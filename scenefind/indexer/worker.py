"""Runs indexing jobs. Jobs are idempotent: a repeated, delayed or concurrent run gives the same library as one run."""

from collections.abc import Callable, Container
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import batched
from pathlib import Path
from typing import Self

from scenefind.encoders.base import Encoder
from scenefind.encoders.space import EmbeddingSpace
from scenefind.engine.retry import retry_call
from scenefind.errors import MediaError, SourceError
from scenefind.indexer.coverage import add_coverage_warning
from scenefind.indexer.download_cache import DownloadCache
from scenefind.indexer.embedding import (
    embed_segment,
    get_file_fingerprint,
    inspect_file,
    load_access_policy,
    verify_file_unchanged,
)
from scenefind.indexer.removal import purge_rows
from scenefind.indexer.retained_labels import restore_labels
from scenefind.indexer.row_builder import build_features_keys, build_rows
from scenefind.media.decoder_pool import DecoderDiedError, DecoderPool
from scenefind.media.remote import is_url
from scenefind.plugin_config.generation import Generation
from scenefind.plugin_config.settings import Settings
from scenefind.schemas.assets import Asset
from scenefind.schemas.json_types import Json
from scenefind.storage.asset_warnings import register_warnings
from scenefind.storage.space_loader import load_space
from scenefind.storage.store import Store

MAX_DECODER_ATTEMPTS = 3
SEGMENTS_PER_JOB = 4


@dataclass(frozen=True)
class IndexJob:
    """A batch of pending assets or, if `content_hash` is set, some `segments` of one long video."""

    asset_ids: list[str]
    content_hash: str | None = None
    version: str = ""
    """The `Asset.version` of the video when it was split."""
    fingerprint: str = ""
    """The `get_file_fingerprint` of the video when it was hashed."""
    segments: list[int] = field(default_factory=list)

    def to_message(self) -> Json:
        """Return the task argument. Its keys are frozen, because a queue may hold messages of an earlier version."""
        return {
            "assets": self.asset_ids,
            "content": self.content_hash,
            "version": self.version,
            "stamp": self.fingerprint,
            "stretches": self.segments,
        }

    @classmethod
    def from_message(cls, message: Json) -> Self:
        return cls(
            asset_ids=message["assets"],
            content_hash=message["content"],
            version=message["version"],
            fingerprint=message["stamp"],
            segments=message["stretches"],
        )

    def is_outdated(self, asset: Asset) -> bool:
        """Return whether this is a segment job whose video changed after the split. The new version has its own job."""
        return bool(self.content_hash) and (self.content_hash, self.version) != (asset.content_hash, asset.version)


class IndexWorker:
    """Runs the jobs of one library. It is thread-safe.

    It writes thumbnails, features, rows and the asset state in that order, so that a crash leaves the asset pending.
    """

    def __init__(self, settings: Settings, store: Store, decoders: DecoderPool, downloads: DownloadCache) -> None:
        self._settings = settings
        self._store = store
        self._decoders = decoders
        self._downloads = downloads
        self._space_cache: dict[Generation, EmbeddingSpace] = {}
        self._is_stopping = False

    def request_stop(self) -> None:
        """Make each running job commit its completed assets and leave the others pending."""
        self._is_stopping = True

    def list_pending_ids(self, asset_ids: Container[str]) -> list[str]:
        """Return those `asset_ids` that are still pending."""
        self._store.assets.refresh()
        return [asset_id for asset_id in self._store.assets.scan_pending_ids() if asset_id in asset_ids]

    def run_job(self, job: IndexJob) -> list[IndexJob]:
        """Run `job` and return its follow-up jobs, which the caller must schedule."""
        generation = self._store.get_generation()
        space = self._get_space(generation)
        assets = [asset for asset in self._store.assets.get_assets(job.asset_ids).values() if asset.state == "pending"]
        origins = {asset.origin: asset for asset in assets}
        policies = {origin: load_access_policy(self._store, asset) for origin, asset in origins.items()}
        blobs: dict[str, bytes] = {}
        processed_assets: list[Asset] = []
        follow_up_jobs: list[IndexJob] = []
        for asset in assets:
            if self._is_stopping or job.is_outdated(asset):
                continue
            try:
                with self._downloads.open_local_copy(asset.location, policies[asset.origin], job.content_hash) as path:
                    if job.content_hash:
                        outcome = self._process_segments(asset, path, job, space.encoder)
                    else:
                        outcome = self._process_file(asset, path, space.encoder, blobs)
            except MediaError as error:
                outcome = _mark_asset_failed(asset, error)
            if isinstance(outcome, Asset):
                processed_assets.append(outcome)
                self._downloads.evict_file(job.content_hash)
            else:
                follow_up_jobs += outcome
        self._store.blobs.put_blobs(blobs)
        return follow_up_jobs + self._commit_assets(processed_assets, generation, space, blobs)

    def _get_space(self, generation: Generation) -> EmbeddingSpace:
        """Return the space of `generation`. Only the most recent one is cached."""
        space = self._space_cache.get(generation) or load_space(self._settings, self._store, generation)
        self._space_cache = {generation: space}
        return space

    def _process_file(
        self, asset: Asset, path: Path, encoder: Encoder, blobs: dict[str, bytes]
    ) -> Asset | list[IndexJob]:
        """Embed a photo or short video into `blobs` and return its asset, or split a long video into segment jobs."""
        fingerprint = get_file_fingerprint(path)
        with verify_file_unchanged(path, fingerprint):
            asset = _retry_decoder_call(partial(inspect_file, asset, path, self._decoders))
        asset = restore_labels(self._store, asset)
        missing_segments = self._find_missing_segments(asset, encoder, unsaved_keys=blobs)
        if len(missing_segments) <= SEGMENTS_PER_JOB:
            blobs |= self._embed_segments(asset, path, fingerprint, missing_segments, encoder)
            return replace(asset, state="done")
        (is_saved,) = self._store.assets.save_assets([asset])
        if not is_saved:
            return []
        self._downloads.retain_file(path, asset.content_hash or "")
        job = IndexJob([asset.id], content_hash=asset.content_hash, version=asset.version, fingerprint=fingerprint)
        return [replace(job, segments=list(batch)) for batch in batched(missing_segments, SEGMENTS_PER_JOB)]

    def _process_segments(self, asset: Asset, path: Path, job: IndexJob, encoder: Encoder) -> Asset | list[IndexJob]:
        """Embed and store `job.segments`. Only the job that stores the last missing segment returns the asset."""
        # A download is a new file on each worker, and `DownloadCache` has verified its content hash.
        fingerprint = get_file_fingerprint(path) if is_url(asset.source) else job.fingerprint
        for segment_index in self._find_missing_segments(asset, encoder):
            if segment_index in job.segments and not self._is_stopping:
                self._store.blobs.put_blobs(self._embed_segments(asset, path, fingerprint, [segment_index], encoder))
        if self._find_missing_segments(asset, encoder):
            return []
        stored_asset = self._store.assets.get_assets([asset.id]).get(asset.id)
        if stored_asset and stored_asset.state == "pending" and stored_asset.version == asset.version:
            return replace(stored_asset, state="done")
        return []

    def _find_missing_segments(self, asset: Asset, encoder: Encoder, unsaved_keys: Container[str] = ()) -> list[int]:
        keys = build_features_keys(asset, encoder.id)
        stored_keys = self._store.blobs.find_existing_keys(keys)
        return [index for index, key in enumerate(keys) if key not in stored_keys and key not in unsaved_keys]

    def _embed_segments(
        self, asset: Asset, path: Path, fingerprint: str, segment_indices: list[int], encoder: Encoder
    ) -> dict[str, bytes]:
        blobs: dict[str, bytes] = {}
        with verify_file_unchanged(path, fingerprint):
            for index in segment_indices:
                blobs |= _retry_decoder_call(partial(embed_segment, asset, path, index, self._decoders, encoder))
        return blobs

    def _commit_assets(
        self, assets: list[Asset], generation: Generation, space: EmbeddingSpace, blobs: dict[str, bytes]
    ) -> list[IndexJob]:
        """Write the rows and then the state of `assets`. Return a retry job if a rebuild replaced `generation`."""
        store = self._store
        self._replace_rows(assets, generation, space, blobs)
        final_assets = []
        for asset in assets:
            if asset.state == "done":
                asset = add_coverage_warning(store, asset, space.encoder.id, blobs)
            final_assets.append(replace(asset, has_stale_rows=False))
        register_warnings(store, final_assets)
        saved_flags = store.assets.save_assets(final_assets)
        if store.get_generation() != generation:
            saved_assets = [asset for asset, is_saved in zip(final_assets, saved_flags, strict=True) if is_saved]
            store.assets.save_assets(
                [replace(asset, state="pending", has_stale_rows=True, reason=None) for asset in saved_assets]
            )
            return [IndexJob([asset.id for asset in assets])] if assets else []
        # `assets` still have the revisions that their rows were written with; `save_assets` updated only the copies.
        conflicted_assets = [asset for asset, is_saved in zip(assets, saved_flags, strict=True) if not is_saved]
        self._purge_outdated_rows(conflicted_assets, generation)
        return []

    def _replace_rows(
        self, assets: list[Asset], generation: Generation, space: EmbeddingSpace, blobs: dict[str, bytes]
    ) -> None:
        """Write the rows of the completed `assets`, and delete the rows of earlier file versions."""
        versioned_rows = (
            (row, asset.sequence_number)
            for asset in assets
            if asset.state == "done"
            for row in build_rows(self._store, space, asset, blobs)
        )
        row_ids = self._store.vectors.write_rows(generation, versioned_rows)
        # A temporarily unreachable source has an empty `version`. It retains its rows, so it remains searchable.
        stale_versions = {asset.id: asset.sequence_number for asset in assets if asset.has_stale_rows and asset.version}
        purge_rows(self._store, generation, stale_versions, row_ids)

    def _purge_outdated_rows(self, conflicted_assets: list[Asset], generation: Generation) -> None:
        """Delete the rows of files that were removed or replaced during the job. Rows of a later version remain."""
        stored_assets = self._store.assets.get_assets(asset.id for asset in conflicted_assets)
        outdated_versions = {
            asset.id: asset.sequence_number
            for asset in conflicted_assets
            if asset.id not in stored_assets or stored_assets[asset.id].version != asset.version
        }
        purge_rows(self._store, generation, outdated_versions)


def _retry_decoder_call[T](operation: Callable[[], T]) -> T:
    """Retry `operation` if the decoder dies: an external signal also kills it, so one death does not fail a file."""
    return retry_call(operation, DecoderDiedError, MAX_DECODER_ATTEMPTS)


def _mark_asset_failed(asset: Asset, error: MediaError) -> Asset:
    """Return a failed copy of `asset`.

    A `SourceError` is transient and clears `version`, so the next run retries. Others persist until the file changes.
    """
    attempts = MAX_DECODER_ATTEMPTS if isinstance(error, DecoderDiedError) else 1
    version = "" if isinstance(error, SourceError) else asset.version
    return replace(asset, state="failed", reason=str(error), attempts=attempts, version=version)
