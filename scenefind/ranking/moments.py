"""Groups the frame scores of a video into distinct moments."""

from collections.abc import Iterator

import numpy as np

# A moment extends over the adjacent frames that have at least this fraction of the odds of its peak.
_MIN_ODDS_RATIO = 0.4
_MIN_GAP_SECONDS = 8
_VIDEO_SECONDS_PER_MOMENT = 20


def select_moments(scores: np.ndarray, times: np.ndarray) -> Iterator[tuple[int, float, float]]:
    """Yield the peak frame index, start and end of each moment, best first.

    `times` (frames, 3) holds the time, start and end of each frame in seconds. It is sorted, and may have gaps.

    >>> times = np.array([[t + 2, t, t + 5] for t in range(0, 60, 5)])
    >>> list(select_moments(np.array([0, 0.85, 0.9, 0, 0, 0, 0, 0, 0, 0.7, 0, 0]), times))[:2]
    [(2, 5.0, 15.0), (9, 45.0, 50.0)]
    """
    frame_times, start_times, end_times = times.T
    odds = scores / np.maximum(1 - scores, 1e-9)
    is_available = np.ones(len(scores), bool)
    is_adjacent_to_next = start_times[1:] <= end_times[:-1] + 0.01
    max_moment_count = max(1, round(float(end_times[-1]) / _VIDEO_SECONDS_PER_MOMENT))
    for _ in range(max_moment_count):
        if not is_available.any():
            return
        first = last = peak = int(np.where(is_available, scores, -1).argmax())
        is_eligible = is_available & (odds >= _MIN_ODDS_RATIO * odds[peak])
        while first > 0 and is_eligible[first - 1] and is_adjacent_to_next[first - 1]:
            first -= 1
        while last < len(scores) - 1 and is_eligible[last + 1] and is_adjacent_to_next[last]:
            last += 1
        start, end = float(start_times[first]), float(end_times[last])
        yield peak, round(start, 2), round(end, 2)
        is_available &= (frame_times < start - _MIN_GAP_SECONDS) | (frame_times > end + _MIN_GAP_SECONDS)
