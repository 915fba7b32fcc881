"""Shot detection, and selection of each shot's representative frames.

Lengths, gaps and budgets are counted in samples of `SAMPLE_INTERVAL` seconds.
"""

import math
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import groupby, pairwise
from statistics import median

import numpy as np
from av.video.reformatter import Interpolation, VideoReformatter

from scenefind.errors import InputError, MediaError
from scenefind.media.frame_sampling import SAMPLE_INTERVAL, FrameSample, sample_frames
from scenefind.media.inputs import MediaInput, translate_decoder_errors
from scenefind.schemas.media_types import Frame, Shot

_MIN_SHOT_LENGTH = round(1.5 / SAMPLE_INTERVAL)
_MAX_SHOT_LENGTH = round(5 / SAMPLE_INTERVAL)
_MAX_FRAME_GAP = round(2.5 / SAMPLE_INTERVAL)
# From a shot's last frame to its end. The remainder of the gap is reserved for the next shot's first frame.
_MAX_TRAILING_GAP = _MAX_FRAME_GAP - _MIN_SHOT_LENGTH // 2
# At each end of a time range, so that the gap between two adjacent ranges is also within `_MAX_FRAME_GAP`.
_MAX_BOUNDARY_GAP = _MAX_FRAME_GAP // 2

# A token bucket that each sample adds 1 to. It allows 32 frames a minute, and a burst of 2 more.
_FRAME_COST = 60 / 32 / SAMPLE_INTERVAL
_MAX_BUDGET = 2 * _FRAME_COST

# A cut is a mean absolute difference between downscaled samples that exceeds both thresholds.
_COMPARISON_SIDE = 16
_MIN_CUT_DIFFERENCE = 16  # In 8-bit levels.
_MIN_CUT_RATIO = 2.5  # Relative to the median of the recent differences.


def read_shots(source: MediaInput, start: float = 0, end: float | None = None, side: int = 224) -> Iterator[Shot]:
    """Yield shots that cover the readable ranges of [`start`, `end`), in seconds, up to the end of the video.

    Frames have a short side of at most `side` pixels. Raises `InputError` if the range is invalid, and `MediaError`
    if the video cannot be decoded.
    """
    if start < 0 or (end is not None and end <= start):
        raise InputError(f"invalid time range: expected 0 <= start < end, got start={start} and end={end}")
    has_samples = False
    range_start = start
    with translate_decoder_errors("video"):
        timed_samples = sample_frames(source, start, math.inf if end is None else end, side)
        for is_readable, group in groupby(timed_samples, key=lambda timed_sample: timed_sample[0] is not None):
            has_samples = True
            if is_readable:
                readable_samples = ((sample, end_time) for sample, end_time in group if sample)
                yield from _split_into_shots(_mark_cuts(readable_samples), range_start)
            else:
                range_start = max(end_time for _, end_time in group)
    if not has_samples and start == 0:
        raise MediaError("the video is damaged or truncated: no frame can be decoded")


def _mark_cuts(timed_samples: Iterable[tuple[FrameSample, float]]) -> Iterator[tuple[FrameSample, float, bool]]:
    """Yield `(sample, end_time, is_after_cut)` for each `(sample, end_time)`."""
    reformatter = VideoReformatter()
    recent_differences: deque[float] = deque([0], maxlen=3)
    previous_pixels = None
    for sample, end_time in timed_samples:
        downscaled_frame = reformatter.reformat(
            sample.frame, _COMPARISON_SIDE, _COMPARISON_SIDE, "rgb24", interpolation=Interpolation.AREA
        )
        pixels = downscaled_frame.to_ndarray().astype(np.float32)
        difference = 0 if previous_pixels is None else float(np.abs(pixels - previous_pixels).mean())
        yield sample, end_time, difference > max(_MIN_CUT_DIFFERENCE, _MIN_CUT_RATIO * median(recent_differences))
        recent_differences.append(difference)
        previous_pixels = pixels


def _split_into_shots(marked_samples: Iterable[tuple[FrameSample, float, bool]], start: float) -> Iterator[Shot]:
    """End a shot at `_MAX_SHOT_LENGTH`, or at a cut if the budget covers the shot's frames."""
    samples: list[FrameSample] = []
    end = start
    previous_gap = _MAX_BOUNDARY_GAP
    budget = _MAX_BUDGET
    for sample, end_time, is_after_cut in marked_samples:
        length = len(samples)
        if length == _MAX_SHOT_LENGTH or (is_after_cut and length >= _MIN_SHOT_LENGTH):
            frame_indices = _select_frame_indices(length, previous_gap, _MAX_TRAILING_GAP)
            remaining_budget = budget + length - _FRAME_COST * len(frame_indices)
            if length == _MAX_SHOT_LENGTH or remaining_budget >= 0:
                yield _build_shot(samples, frame_indices, start, end)
                samples = []
                start = end
                previous_gap = length - frame_indices[-1]
                budget = min(remaining_budget, _MAX_BUDGET)
        samples.append(sample)
        end = end_time
    if samples:
        yield _build_shot(samples, _select_frame_indices(len(samples), previous_gap, _MAX_BOUNDARY_GAP), start, end)


def _select_frame_indices(length: int, previous_gap: int, max_trailing_gap: int) -> list[int]:
    """Return the midpoints of the fewest equal intervals of a shot that keep all gaps within their limits.

    `previous_gap` is the distance from the previous shot's last frame to the start of this shot.
    """
    frame_count = 1
    while True:
        indices = [(2 * position + 1) * length // (2 * frame_count) for position in range(frame_count)]
        largest_gap = max(later - earlier for earlier, later in pairwise([-previous_gap, *indices]))
        if largest_gap <= _MAX_FRAME_GAP and length - indices[-1] <= max_trailing_gap:
            return indices
        frame_count += 1


def _build_shot(samples: list[FrameSample], frame_indices: list[int], start: float, end: float) -> Shot:
    frames = tuple(Frame(start + index * SAMPLE_INTERVAL, samples[index].to_image()) for index in frame_indices)
    return Shot(start, end, frames)
