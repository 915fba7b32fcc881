"""The splitting of a long video into segment jobs."""

from contextlib import closing
from fractions import Fraction

from scenefind.indexer.download_cache import DownloadCache
from scenefind.indexer.planner import create_plan
from scenefind.indexer.sources.directory import list_directories
from scenefind.indexer.worker import IndexJob, IndexWorker
from scenefind.media.decoder_pool import DecoderPool
from tests.indexer.helpers import get_embedded_count
from tests.sample_media import load_sample_photo, write_video


def test_run_job_splits_two_hour_video_into_two_minute_jobs(create_preloaded_library, tmp_path):
    library = create_preloaded_library()
    write_video(tmp_path / "long.mp4", [(load_sample_photo("brick"), 7200)], rate=Fraction(1, 10), size=(32, 32))
    (asset_id,) = create_plan(library.store, list_directories([tmp_path])).pending_assets
    initial_embedded_count = get_embedded_count(library)
    with closing(DecoderPool(60)) as decoders:
        worker = IndexWorker(library.settings, library.store, decoders, DownloadCache())
        jobs = worker.run_job(IndexJob([asset_id]))
        assert [job.segments for job in jobs] == [list(range(start, start + 4)) for start in range(0, 240, 4)]

        # A segment job that runs after the file was replaced does nothing: the new version has its own job.
        write_video(tmp_path / "long.mp4", [(load_sample_photo("brick"), 2)], size=(32, 32))
        create_plan(library.store, list_directories([tmp_path]))
        assert worker.run_job(jobs[0]) == []
    assert (library.status()["pending"], get_embedded_count(library)) == (1, initial_embedded_count)
