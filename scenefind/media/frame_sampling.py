"""Sampling of downscaled video frames at a fixed interval, decoding as few frames as possible."""

import math
from collections import deque
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import chain

import av
from av.container import InputContainer
from av.video.frame import VideoFrame
from av.video.reformatter import Colorspace, Interpolation, VideoReformatter
from av.video.stream import VideoStream
from PIL import Image

from scenefind.media.color import ColorSignal, render_srgb
from scenefind.media.damage import LossTracker
from scenefind.media.inputs import MAX_VIDEO_PIXELS, MAX_VIDEO_SECONDS, MediaInput
from scenefind.media.photo_headers import apply_orientation
from scenefind.media.videos import (
    convert_timestamp,
    get_display_size,
    get_end_time,
    get_frame_duration,
    get_packet_timestamp,
    get_video_orientation,
    open_video,
)

SAMPLE_INTERVAL = 0.25

_TIME_TOLERANCE = 1e-3  # Containers round timestamps, some to a millisecond.
_MAX_REORDER_DEPTH = 16  # The maximum number of packets by which decoding order differs from display order.
# In these codecs no frame depends on a non-reference frame. In HEVC, a frame in a higher temporal layer may.
_SKIPPABLE_CODECS = ("h264", "mpeg2video", "mpeg4")
_PROGRESSIVE_FIELD_ORDERS = (0, 1)  # AV_FIELD_UNKNOWN and AV_FIELD_PROGRESSIVE
_UNSPECIFIED_COLORSPACE = 2
_INITIAL_SEEK_MARGIN_SECONDS = 4
_SEEK_MARGIN_FACTOR = 4


@dataclass(frozen=True)
class FrameSample:
    """The frame that is displayed at one sampling time: scaled, but not yet rotated or tone-mapped."""

    frame: VideoFrame
    signal: ColorSignal
    orientation: int

    def to_image(self) -> Image.Image:
        """Return the upright sRGB image."""
        pixels = self.frame.to_ndarray()
        if self.signal.is_srgb_compatible:
            return apply_orientation(Image.fromarray(pixels), self.orientation)
        return apply_orientation(render_srgb(pixels, self.signal), self.orientation)  # type: ignore[arg-type]


def sample_frames(
    source: MediaInput, start: float, end: float, side: int, interval: float = SAMPLE_INTERVAL
) -> Iterator[tuple[FrameSample | None, float]]:
    """Yield `(sample, end_time)` for every `interval` seconds in [`start`, `end`).

    `end_time` is the next sampling time, or the end of the range or of the video. `sample` has a short side of at
    most `side` pixels. It is None in an unreadable interval that has frames after it.
    """
    end = min(end, MAX_VIDEO_SECONDS)
    seek_margin = 0.0
    while True:
        seek_time = start - seek_margin
        with open_video(source) as (container, stream):
            _seek_stream(container, stream, seek_time)
            with closing(_decode_frames(container, stream, start, side, interval)) as timed_frames:
                first_item = next(timed_frames, None)
                if first_item and (first_item[0] <= start + _TIME_TOLERANCE or seek_time <= 0):
                    yield from _resample_frames(stream, chain([first_item], timed_frames), start, end, side, interval)
                    return
        if seek_time <= 0:
            return
        # Without an index, or in an open GOP, a seek overshoots. Retry from an earlier time.
        seek_margin = max(_INITIAL_SEEK_MARGIN_SECONDS, _SEEK_MARGIN_FACTOR * seek_margin)
        if not first_item and _is_past_last_packet(source, start, seek_time=start - seek_margin):
            return


def _seek_stream(container: InputContainer, stream: VideoStream, time: float) -> None:
    if time > 0:
        with suppress(av.FFmpegError):
            container.seek((stream.start_time or 0) + round(time / float(stream.time_base or 1)), stream=stream)


def _is_past_last_packet(source: MediaInput, time: float, seek_time: float) -> bool:
    """Return whether there are packets from `seek_time` and all end before `time`. Nothing is decoded."""
    has_packets = False
    with open_video(source) as (container, stream):
        _seek_stream(container, stream, seek_time)
        for packet in LossTracker(container, stream).read_packets():
            timestamp = get_packet_timestamp(packet)
            if timestamp is None:
                return False
            if convert_timestamp(stream, timestamp) + get_frame_duration(stream, packet.duration) > time:
                return False
            has_packets = True
    return has_packets


def _resample_frames(
    stream: VideoStream,
    timed_frames: Iterator[tuple[float, VideoFrame | None]],
    start: float,
    end: float,
    side: int,
    interval: float,
) -> Iterator[tuple[FrameSample | None, float]]:
    """Convert the output of `_decode_frames` to that of `sample_frames`.

    Each sample is yielded one step late, when its end time is determined.
    """
    reformatter = VideoReformatter()
    pending_sample = None
    sample_count = 0
    next_item = next(timed_frames, None)
    while next_item:
        time, frame = next_item
        next_item = next(timed_frames, None)
        if next_item:
            frame_end = min(end, next_item[0])
        elif frame:
            frame_end = min(end, get_end_time(stream, time, frame.duration))
        else:
            frame_end = min(end, start)  # An unreadable interval at the end produces no samples.

        sample = None
        while (sample_time := start + sample_count * interval) + _TIME_TOLERANCE < frame_end:
            if sample_count:
                yield pending_sample, sample_time
            if frame and sample is None:
                sample = create_sample(stream, frame, side, reformatter)
            pending_sample = sample
            sample_count += 1
        if frame_end > end - _TIME_TOLERANCE:
            frame_end = end
            break
    if sample_count:
        yield pending_sample, frame_end


def _decode_frames(
    container: InputContainer, stream: VideoStream, start: float, side: int, interval: float
) -> Generator[tuple[float, VideoFrame | None], None, None]:
    """Yield `(time, frame)` in display order. A frame of None marks the start of an unreadable interval.

    Damaged frames are omitted, and frames that no sampling time falls on may be.
    """
    codec = stream.codec_context
    codec.thread_count = 1  # Callers decode files in parallel, and threaded error concealment is nondeterministic.
    codec.options = {"max_pixels": str(MAX_VIDEO_PIXELS)}
    if codec.name == "h264" and min(codec.width, codec.height) >= 4 * side:
        codec.options["skip_loop_filter"] = "all"  # Downscaling removes the blocking artifacts.
    can_skip_frames = codec.name in _SKIPPABLE_CODECS and codec.field_order in _PROGRESSIVE_FIELD_ORDERS
    default_duration = get_frame_duration(stream, None)
    loss_tracker = LossTracker(container, stream)
    marked_packets = _mark_sampled_packets(loss_tracker.read_packets(), stream, start, interval)
    latest_time = -math.inf
    for packet, is_sampled in chain(marked_packets, [(None, True)]):  # None flushes the decoder.
        codec.skip_frame = "NONREF" if can_skip_frames and not is_sampled else "DEFAULT"
        try:
            frames = codec.decode(packet)
        except av.FFmpegError:
            loss_tracker.record_error(packet)
            continue
        for frame in frames:
            if frame.best_effort_timestamp is None:
                time = max(0, latest_time + get_frame_duration(stream, frame.duration))
            else:
                time = convert_timestamp(stream, frame.best_effort_timestamp)
            if time >= latest_time:
                if (gap_start := loss_tracker.find_gap_start(latest_time + default_duration, time)) is not None:
                    yield gap_start, None
                latest_time = time
                yield time, frame
    if latest_time < 0 and (gap_start := loss_tracker.find_gap_start(latest_time, math.inf)) is not None:
        yield gap_start, None  # The seek was accurate, so `sample_frames` need not retry it.


def _mark_sampled_packets(
    packets: Iterator[av.Packet], stream: VideoStream, start: float, interval: float
) -> Iterator[tuple[av.Packet, bool]]:
    """Yield `(packet, is_sampled)`: whether the packet's frame is displayed at a sampling time.

    Stated packet durations are unreliable, so a frame ends at the next timestamp among the neighboring packets.
    """
    buffered_packets: deque[av.Packet] = deque()
    timestamps: deque[int] = deque(maxlen=2 * _MAX_REORDER_DEPTH + 1)

    def get_next_sample_index(timestamp: int) -> int:
        return math.ceil((convert_timestamp(stream, timestamp) - start - _TIME_TOLERANCE) / interval)

    def is_sampled(pts: int | None) -> bool:
        if pts is None:
            return True
        next_pts = min((timestamp for timestamp in timestamps if timestamp > pts), default=None)
        return next_pts is None or max(get_next_sample_index(pts), 0) < get_next_sample_index(next_pts)

    for packet in packets:
        buffered_packets.append(packet)
        timestamps.append(packet.pts or 0)
        if len(buffered_packets) > _MAX_REORDER_DEPTH:
            oldest_packet = buffered_packets.popleft()
            yield oldest_packet, is_sampled(oldest_packet.pts)
    for packet in buffered_packets:
        yield packet, is_sampled(packet.pts)


def create_sample(stream: VideoStream, frame: VideoFrame, side: int, reformatter: VideoReformatter) -> FrameSample:
    """Scale `frame` to square pixels and a short side of at most `side`."""
    width, height = get_display_size(stream)
    scale = min(1.0, side / min(width, height))
    signal = ColorSignal(frame.color_primaries, frame.color_trc)
    # Players interpret untagged high-definition video as BT.709, whereas swscale defaults to BT.601.
    is_untagged_hd = frame.colorspace == _UNSPECIFIED_COLORSPACE and (frame.width >= 1280 or frame.height > 576)
    scaled_frame = reformatter.reformat(
        frame,
        width=max(1, round(width * scale)),
        height=max(1, round(height * scale)),
        # Planar, because swscale corrupts 4:2:0 chroma in packed rgb48le if the height is not scaled.
        format="rgb24" if signal.is_srgb_compatible else "gbrp16le",
        src_colorspace=Colorspace.ITU709 if is_untagged_hd else None,
        src_color_range=frame.color_range,
        interpolation=Interpolation.AREA | Interpolation.FULL_CHR_H_INT | Interpolation.ACCURATE_RND,
        threads=1,
    )
    return FrameSample(scaled_frame, signal, get_video_orientation(stream))
