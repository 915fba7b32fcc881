"""Runs indexing jobs in a thread pool of this process."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait

from threadpoolctl import threadpool_limits

from scenefind.encoders.base import Encoder
from scenefind.indexer.progress import ProgressReporter
from scenefind.indexer.worker import IndexJob, IndexWorker

_FRAMES_PER_JOB = 16
_MAX_PASSES = 3


def get_thread_count(encoder: Encoder) -> int:
    """Return more threads than `encoder` runs concurrently, so that it is busy during decoding and engine requests."""
    if encoder.runtime == "torch":
        return encoder.core_count * 2
    return encoder.core_count + 1 + encoder.core_count // 4


def split_into_jobs(frame_counts: dict[str, float], thread_count: int) -> Iterator[tuple[IndexJob, float]]:
    """Yield (job, frame count) pairs that cover the asset ids in `frame_counts`.

    Jobs become smaller toward the end, so that all threads finish at about the same time.
    """
    remaining_frame_count = sum(frame_counts.values())
    asset_ids: list[str] = []
    job_frame_count = 0.0
    for asset_id, frame_count in frame_counts.items():
        asset_ids.append(asset_id)
        job_frame_count += frame_count
        if job_frame_count >= min(_FRAMES_PER_JOB, remaining_frame_count / (2 * thread_count)):
            yield IndexJob(asset_ids), job_frame_count
            remaining_frame_count -= job_frame_count
            asset_ids = []
            job_frame_count = 0.0
    if asset_ids:
        yield IndexJob(asset_ids), job_frame_count


def run_in_threads(
    worker: IndexWorker, frame_counts: dict[str, float], encoder: Encoder, progress: ProgressReporter
) -> None:
    """Index the assets in `frame_counts`, which maps asset ids to estimated frame counts.

    An asset that is still pending after a pass was claimed by a concurrent run. That run may be killed, so the next
    pass processes the asset too.
    """
    thread_count = get_thread_count(encoder)
    initial_image_count = encoder.embedded_image_count
    completed_count = 0.0
    with threadpool_limits(1, "blas"), ThreadPoolExecutor(thread_count, "indexer") as pool:
        try:
            for _ in range(_MAX_PASSES):
                for frame_count in _run_jobs(pool, thread_count, worker, frame_counts):
                    completed_count += frame_count
                    progress.report_progress(max(completed_count, encoder.embedded_image_count - initial_image_count))
                pending_ids = worker.list_pending_ids(frame_counts)
                frame_counts = {asset_id: frame_counts[asset_id] for asset_id in pending_ids}
        finally:
            worker.request_stop()


def _run_jobs(
    pool: ThreadPoolExecutor, thread_count: int, worker: IndexWorker, frame_counts: dict[str, float]
) -> Iterator[float]:
    """Run one pass. At least once per second, yield the number of frames completed since the previous yield."""
    queued_jobs = deque(split_into_jobs(frame_counts, thread_count))
    running_jobs: dict[Future[list[IndexJob]], float] = {}
    while queued_jobs or running_jobs:
        while queued_jobs and len(running_jobs) < thread_count:
            job, frame_count = queued_jobs.popleft()
            running_jobs[pool.submit(worker.run_job, job)] = frame_count
        completed_count = 0.0
        for future in wait(running_jobs, timeout=1, return_when=FIRST_COMPLETED).done:
            frame_count = running_jobs.pop(future)
            if follow_up_jobs := future.result():
                queued_jobs.extendleft((job, frame_count / len(follow_up_jobs)) for job in reversed(follow_up_jobs))
            else:
                completed_count += frame_count
        yield completed_count
