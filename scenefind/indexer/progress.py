"""Reports the rate and remaining time of an indexing run, with an early estimate of its duration and disk usage."""

import time
from collections.abc import Iterable
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import Self

from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from scenefind.errors import MediaError
from scenefind.media.decoder_pool import DecoderPool
from scenefind.media.file_types import guess_media_kind
from scenefind.schemas.assets import Asset
from scenefind.system.console import console

FRAMES_PER_SECOND = 0.5
"""The estimated number of embedded frames per second of video."""
_BYTES_PER_FRAME = 55_000
"""The stored size of a photo, including its thumbnail. A video frame needs about half."""
_MAX_SAMPLED_VIDEOS = 8
_ESTIMATE_DELAY_SECONDS = 8
_LOG_INTERVAL_SECONDS = 30


def estimate_frame_counts(assets: Iterable[Asset], decoders: DecoderPool) -> dict[str, float]:
    """Return the estimated number of frames to embed, by asset id.

    Only a sample of the videos is probed. Its seconds per byte are extrapolated to all of them.
    """
    frame_counts = {}
    video_sizes = []
    for asset in assets:
        frame_counts[asset.id] = 1.0
        if guess_media_kind(asset.source) == "video" and asset.size:
            video_sizes.append((asset, asset.size))
    sample = video_sizes[:: len(video_sizes) // _MAX_SAMPLED_VIDEOS + 1]
    sample_seconds = 0.0
    for video, _ in sample:
        with suppress(MediaError):
            sample_seconds += decoders.probe_file(Path(video.source), video.source, []).duration or 0
    seconds_per_byte = sample_seconds / max(1, sum(size for _, size in sample))
    return frame_counts | {video.id: max(1, size * seconds_per_byte * FRAMES_PER_SECOND) for video, size in video_sizes}


class ProgressReporter:
    """Shows progress in embedded frames: a bar on a terminal, and otherwise a periodic log line."""

    def __init__(self, file_count: int, frame_count: float) -> None:
        self._file_count = file_count
        self._total_count = max(frame_count, 1)
        self._start_time = self._last_log_time = time.monotonic()
        self._start_count = 0.0
        self._has_printed_estimate = False
        columns = TextColumn("Indexing"), BarColumn(), TaskProgressColumn(), TextColumn("{task.description}")
        self._bar = Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
        self._task_id = self._bar.add_task("", total=self._total_count)

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._bar.stop()

    def report_progress(self, completed_count: float) -> None:
        """Update the display with the cumulative number of completed frames."""
        now = time.monotonic()
        if not 0 < completed_count < self._total_count:
            return
        if not self._start_count:  # The rate is measured from the first progress, to exclude loading the model.
            self._start_count = completed_count
            self._start_time = now
        if completed_count <= self._start_count:
            return
        rate = (completed_count - self._start_count) / (now - self._start_time)
        remaining_time = timedelta(seconds=round((self._total_count - completed_count) / rate))
        description = f"{rate:.1f} images per second, {remaining_time} remaining"
        self._bar.update(self._task_id, completed=completed_count, description=description)
        if not self._has_printed_estimate and now - self._start_time > _ESTIMATE_DELAY_SECONDS:
            megabytes = max(1, self._total_count * _BYTES_PER_FRAME / 1e6)
            console.print(
                f"{self._file_count:,} files will take about {remaining_time} more, "
                f"and up to {megabytes:,.0f} MB of disk."
            )
            self._has_printed_estimate = True
            self._last_log_time = now
        elif not console.is_terminal and now - self._last_log_time > _LOG_INTERVAL_SECONDS:
            console.print(f"Indexing: {completed_count / self._total_count:.0%}, {description}")
            self._last_log_time = now
