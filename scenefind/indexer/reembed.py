"""Embeds the files of a library with another encoder. Existing features and assets are not modified."""

from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import closing
from dataclasses import dataclass, field
from itertools import batched, islice

from scenefind.encoders.base import Encoder
from scenefind.errors import MediaError, SourceError
from scenefind.indexer.embedding import embed_segment, get_file_fingerprint, load_access_policy, verify_file_unchanged
from scenefind.indexer.moves import compute_content_hash
from scenefind.indexer.row_builder import build_features_keys
from scenefind.media.decoder_pool import DecoderPool
from scenefind.media.remote import open_local_copy
from scenefind.plugin_config.settings import Settings
from scenefind.schemas.assets import Asset, IndexFailure
from scenefind.storage.query_clauses import build_term_clause
from scenefind.storage.store import Store

_BATCH_SIZE = 1000


@dataclass
class _ReembedJob:
    """The missing segments of one content hash, and the assets that are copies of that content."""

    segment_indices: list[int]
    copies: list[Asset] = field(default_factory=list)


def embed_missing_features(settings: Settings, store: Store, encoder: Encoder) -> list[IndexFailure]:
    """Store the `encoder` features that indexed files lack, and return the unreadable files. It is resumable."""
    jobs = _find_missing_features(store, encoder)
    if not jobs:
        return []
    from scenefind.indexer.executors.threads import get_thread_count
    from scenefind.indexer.progress import FRAMES_PER_SECOND, ProgressReporter

    encoder.compile_models()
    frame_count = sum(max(1, (job.copies[0].duration or 0) * FRAMES_PER_SECOND) for job in jobs)
    thread_count = get_thread_count(encoder)
    initial_image_count = encoder.embedded_image_count
    queued_jobs = iter(jobs)
    running_futures: set[Future[list[IndexFailure]]] = set()
    failures: list[IndexFailure] = []
    with (
        closing(DecoderPool(settings.decode_timeout)) as decoders,
        ProgressReporter(len(jobs), frame_count) as progress,
        ThreadPoolExecutor(thread_count, "rebuild") as pool,
    ):
        while True:
            for job in islice(queued_jobs, thread_count - len(running_futures)):
                running_futures.add(pool.submit(_run_job, store, job, decoders, encoder))
            if not running_futures:
                return sorted(failures, key=lambda failure: failure.path)
            completed_futures, running_futures = wait(running_futures, timeout=1, return_when=FIRST_COMPLETED)
            failures += [failure for future in completed_futures for failure in future.result()]
            progress.report_progress(encoder.embedded_image_count - initial_image_count)


def _find_missing_features(store: Store, encoder: Encoder) -> list[_ReembedJob]:
    store.assets.refresh()
    jobs_by_hash: dict[str | None, _ReembedJob] = {}
    for batch in batched(store.assets.scan_assets(build_term_clause("state", "done")), _BATCH_SIZE):
        key_lists = [build_features_keys(asset, encoder.id) for asset in batch]
        stored_keys = store.blobs.find_existing_keys(key for keys in key_lists for key in keys)
        for asset, keys in zip(batch, key_lists, strict=True):
            if missing_segments := [index for index, key in enumerate(keys) if key not in stored_keys]:
                jobs_by_hash.setdefault(asset.content_hash, _ReembedJob(missing_segments)).copies.append(asset)
    return list(jobs_by_hash.values())


def _run_job(store: Store, job: _ReembedJob, decoders: DecoderPool, encoder: Encoder) -> list[IndexFailure]:
    """Embed the first readable copy. If none is readable, return a failure for each."""
    failures = []
    for asset in job.copies:
        try:
            with open_local_copy(asset.location, load_access_policy(store, asset)) as path:
                fingerprint = get_file_fingerprint(path)
                if compute_content_hash(path) != asset.content_hash:
                    raise SourceError("the file has changed since it was indexed")
                for segment_index in job.segment_indices:
                    with verify_file_unchanged(path, fingerprint):
                        blobs = embed_segment(asset, path, segment_index, decoders, encoder)
                    store.blobs.put_blobs(blobs)
            return []
        except (MediaError, OSError) as error:
            failures.append(IndexFailure(asset.source, getattr(error, "strerror", None) or str(error)))
    return failures
