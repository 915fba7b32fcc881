"""Transcoding of a video's time range to an upright sRGB clip, with audio, that browsers can play.

Usage: python -m scenefind.media.transcode INPUT OUTPUT START END mp4|webm

On failure it prints the cause to stdout and exits with status 1.
"""

import sys
from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple, cast

import av
from av.container import InputContainer, OutputContainer
from av.video.reformatter import Colorspace, VideoReformatter
from av.video.stream import VideoStream

from scenefind.errors import MediaError
from scenefind.media.frame_sampling import create_sample
from scenefind.media.inputs import translate_decoder_errors
from scenefind.media.videos import convert_timestamp, demux_packets, open_video

_MAX_SHORT_SIDE = 540
_FRAME_RATE = 30
_MIN_FRAME_INTERVAL = 0.75 / _FRAME_RATE
_VIDEO_TIME_BASE = Fraction(1, 1000)
_BT709_COLORSPACE = 1
_SAMPLE_RATE = 48_000
_MIN_AUDIO_GAP_SAMPLES = _SAMPLE_RATE / 10
_SEEK_MARGIN_SECONDS = 3  # Without an index, a seek may overshoot.


class _OutputFormat(NamedTuple):
    video_codec: str
    video_options: dict[str, str]
    audio_codec: str
    container_options: dict[str, str]


_OUTPUT_FORMATS = {
    "mp4": _OutputFormat(
        video_codec="libx264",
        video_options={"preset": "ultrafast", "crf": "24"},
        audio_codec="aac",
        container_options={"movflags": "faststart"},
    ),
    "webm": _OutputFormat(
        video_codec="libvpx",
        video_options={"deadline": "realtime", "cpu-used": "8", "b": "2M"},
        audio_codec="libopus",
        container_options={},
    ),
}


class _VideoWriter:
    """Encodes the frames of `input_stream` as upright sRGB, dropping those that exceed the output frame rate."""

    def __init__(self, output: OutputContainer, output_format: _OutputFormat, input_stream: VideoStream) -> None:
        self._output = output
        self._input_stream = input_stream
        stream = output.add_stream(
            output_format.video_codec,
            _FRAME_RATE,
            output_format.video_options,
            time_base=_VIDEO_TIME_BASE,
            pix_fmt="yuv420p",
        )
        self._stream = cast(VideoStream, stream)
        self._codec = self._stream.codec_context
        self._codec.colorspace = _BT709_COLORSPACE
        self._reformatter = VideoReformatter()
        self._previous_time: float | None = None

    @property
    def has_frames(self) -> bool:
        return self._previous_time is not None

    def write_frame(self, time: float, frame: av.VideoFrame) -> None:
        if self._previous_time is not None and time - self._previous_time < _MIN_FRAME_INTERVAL:
            return
        image = create_sample(self._input_stream, frame, _MAX_SHORT_SIDE, self._reformatter).to_image()
        if not self.has_frames:
            # 4:2:0 chroma subsampling requires even dimensions.
            self._codec.width, self._codec.height = (max(2, side // 2 * 2) for side in image.size)
        output_frame = av.VideoFrame.from_image(image).reformat(
            self._codec.width, self._codec.height, "yuv420p", dst_colorspace=Colorspace.ITU709
        )
        output_frame.pts = round(time / _VIDEO_TIME_BASE)
        output_frame.time_base = _VIDEO_TIME_BASE
        self._output.mux(self._stream.encode(output_frame))
        self._previous_time = time

    def flush(self) -> None:
        self._output.mux(self._stream.encode())


class _AudioWriter:
    """Encodes audio frames as stereo, preserving the gaps between them."""

    def __init__(self, output: OutputContainer, output_format: _OutputFormat) -> None:
        self._output = output
        self._stream = cast(av.AudioStream, output.add_stream(output_format.audio_codec, _SAMPLE_RATE, layout="stereo"))
        self._resampler = av.AudioResampler("fltp", "stereo", _SAMPLE_RATE)
        self._next_pts = 0

    def write_frame(self, time: float, frame: av.AudioFrame) -> None:
        for output_frame in self._resampler.resample(frame):
            if time * _SAMPLE_RATE - self._next_pts > _MIN_AUDIO_GAP_SAMPLES:
                self._next_pts = round(time * _SAMPLE_RATE)
            output_frame.pts = self._next_pts
            output_frame.time_base = Fraction(1, _SAMPLE_RATE)
            self._next_pts += output_frame.samples
            self._output.mux(self._stream.encode(output_frame))

    def flush(self) -> None:
        self._output.mux(self._stream.encode())


def transcode_clip(input_path: Path, output_path: Path, start: float, end: float, format_name: str) -> None:
    """Write the range from `start` to `end` seconds to `output_path`. `format_name` is "mp4" or "webm"."""
    output_format = _OUTPUT_FORMATS[format_name]
    with (
        open_video(input_path) as (container, video_stream),
        av.open(str(output_path), "w", format_name, container_options=output_format.container_options) as output,
    ):
        audio_stream = next((stream for stream in container.streams.audio if stream.codec_context), None)
        video_writer = _VideoWriter(output, output_format, video_stream)
        audio_writer = _AudioWriter(output, output_format) if audio_stream else None
        for time, frame in _read_clip_frames(container, video_stream, audio_stream, start, end):
            if isinstance(frame, av.VideoFrame):
                video_writer.write_frame(time, frame)
            elif audio_writer:
                audio_writer.write_frame(time, frame)
        if not video_writer.has_frames:
            raise MediaError(f"the video has no readable frames from {start:g} to {end:g} s")
        video_writer.flush()
        if audio_writer:
            audio_writer.flush()


def _read_clip_frames(
    container: InputContainer, video_stream: VideoStream, audio_stream: av.AudioStream | None, start: float, end: float
) -> Iterator[tuple[float, av.VideoFrame | av.AudioFrame]]:
    """Yield video and audio frames with their times relative to `start`.

    The video frame that is displayed at `start` comes first, before any audio, because it sets the output size.
    """
    video_stream.codec_context.thread_type = "AUTO"
    time_origin = (video_stream.start_time or 0) * float(video_stream.time_base or 0)
    if start > _SEEK_MARGIN_SECONDS:
        with suppress(av.FFmpegError):
            container.seek(round((time_origin + start - _SEEK_MARGIN_SECONDS) * av.time_base))
    initial_frame = None
    has_started = False
    buffered_audio: list[tuple[float, av.AudioFrame]] = []
    for frame in _decode_streams(container, [video_stream, audio_stream] if audio_stream else [video_stream]):
        if isinstance(frame, av.AudioFrame):
            if frame.time is not None and start <= frame.time - time_origin < end:
                buffered_audio.append((frame.time - time_origin - start, frame))
            continue
        time = convert_timestamp(video_stream, frame.best_effort_timestamp or 0)
        if time <= start:
            initial_frame = frame
            continue
        if not has_started:
            yield 0, initial_frame or frame
            has_started = True
        yield from buffered_audio
        buffered_audio.clear()
        if time >= end:
            return
        yield time - start, frame
    if initial_frame and not has_started:
        yield 0, initial_frame
    if initial_frame or has_started:
        yield from buffered_audio


def _decode_streams(container: InputContainer, streams: list[av.stream.Stream]) -> Iterator[Any]:
    """Yield the decoded frames of `streams`, skipping corrupt packets."""
    for packet in demux_packets(container, *streams):
        with suppress(av.FFmpegError):
            yield from packet.decode()


def main() -> None:
    input_path, output_path, start, end, format_name = sys.argv[1:]
    try:
        with translate_decoder_errors("video"):
            transcode_clip(Path(input_path), Path(output_path), float(start), float(end), format_name)
    except MediaError as error:
        print(error)
        sys.exit(1)


if __name__ == "__main__":
    main()
