"""Opening of video containers, and reading of their size, orientation and duration.

Playback time is in seconds from the video stream's first frame. Container time is in seconds from timestamp 0.
"""

import struct
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import av
from av.container import InputContainer
from av.stream import Disposition, Stream
from av.video.stream import VideoStream

from scenefind.errors import MediaError
from scenefind.media.inputs import (
    MAX_VIDEO_PIXELS,
    MAX_VIDEO_SECONDS,
    MediaInput,
    check_pixel_count,
    get_duration_tolerance,
    open_input,
)

# Only self-contained formats: playlists and concat scripts would make FFmpeg open other files and URLs.
# Audio formats are allowed so that the error for an audio file identifies it as one.
_CONTAINER_OPTIONS = {
    "format_whitelist": "mov,matroska,avi,asf,flv,mpeg,mpegts,mpegvideo,ogg,mxf,dv,mp3,wav,flac,aac",
    "protocol_whitelist": "file",
    "export_xmp": "1",
}
_STILL_IMAGE_BRANDS = ("heic", "heix", "mif1", "avif", "crx ")
# The EXIF orientation for the signs of a display matrix's upper left 2 x 2 block.
_ORIENTATIONS_BY_MATRIX = {
    (-1, 0, 0, 1): 2,
    (-1, 0, 0, -1): 3,
    (1, 0, 0, -1): 4,
    (0, 1, 1, 0): 5,
    (0, 1, -1, 0): 6,
    (0, -1, -1, 0): 7,
    (0, -1, 1, 0): 8,
}
_RESYNC_BYTES = 2**16
_END_SCAN_SECONDS = 10
_DEFAULT_FRAME_RATE = 25
_MP4_FORMAT = "mov,mp4,m4a,3gp,3g2,mj2"
_AVI_PLACEHOLDER_FRAME_COUNT = 2**30  # Written by a muxer that cannot seek back to the header.
_ASF_FILE_PROPERTIES_GUID = bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")
_ASF_FILE_PROPERTIES = struct.Struct("<40xQ16xQ8xQI")  # File size, play duration (100 ns), preroll (ms) and flags.
_ASF_BROADCAST_FLAG = 1
_UNSUPPORTED_FORMAT_MESSAGE = "the file is damaged, or not an image or video in a supported format"

warnings.filterwarnings("ignore", message=".*did not use these options.*export_xmp")  # Only MP4 has the option.


@contextmanager
def open_video(source: MediaInput) -> Iterator[tuple[InputContainer, VideoStream]]:
    """Yield the container and its main video stream. Raises `MediaError` if it has no decodable video stream."""
    with open_input(source) as file:
        with _open_container(source, file, _CONTAINER_OPTIONS) as container:
            stream = _select_video_stream(container)
            if container.format.name != "avi" or not _is_indexed_until(stream, _get_avi_duration(stream)):
                yield container, stream
                return
        # AVI timestamps are frame counts, so lost chunks would shift all later frames. This flag reads by the index.
        with _open_container(source, file, _CONTAINER_OPTIONS | {"fflags": "+sortdts"}) as container:
            yield container, _select_video_stream(container)


def _open_container(source: MediaInput, file: BinaryIO, options: dict[str, str]) -> InputContainer:
    file.seek(0)
    try:
        return av.open(source if isinstance(source, Path) else file, "r", container_options=options)
    except av.FFmpegError as error:
        raise MediaError(_UNSUPPORTED_FORMAT_MESSAGE) from error


def _select_video_stream(container: InputContainer) -> VideoStream:
    """Return the default video stream, or else the first, ignoring cover art."""
    if container.metadata.get("major_brand") in _STILL_IMAGE_BRANDS:
        raise MediaError(_UNSUPPORTED_FORMAT_MESSAGE)
    streams = [stream for stream in container.streams.video if not stream.disposition & Disposition.attached_pic]
    if not streams:
        if not any(stream.codec_context and stream.codec_context.sample_rate for stream in container.streams.audio):
            raise MediaError(_UNSUPPORTED_FORMAT_MESSAGE)
        stream_description = "audio and cover art" if container.streams.video else "audio"
        raise MediaError(f"the file contains only {stream_description}, no video")
    stream = next((stream for stream in streams if stream.disposition & Disposition.default), streams[0])
    if not stream.codec_context:
        raise MediaError("the video's codec is not supported")
    check_pixel_count(stream.codec_context.width, stream.codec_context.height, MAX_VIDEO_PIXELS)
    return stream


def demux_packets(
    container: InputContainer, *streams: Stream, on_error: Callable[[], None] = lambda: None
) -> Iterator[av.Packet]:
    """Yield the packets of `streams`, or of all streams, from the current position. Corrupt data is skipped."""
    # A demuxer raises after `_RESYNC_BYTES` without a packet, and continues from there on the next call.
    for _ in range(max(0, container.size or 0) // _RESYNC_BYTES + 2):
        with suppress(av.FFmpegError):
            yield from container.demux(*streams)
            return
        on_error()


def get_video_orientation(stream: VideoStream) -> int:
    """Return the display matrix as an EXIF orientation, rounded to a multiple of 90 degrees."""
    matrix = stream.codec_context.coded_side_data.get("display_matrix")
    if matrix is None:
        return 1
    a, b, _, c, d = struct.unpack_from("=5i", matrix)
    if abs(a) >= abs(b):
        return _ORIENTATIONS_BY_MATRIX.get((_get_sign(a), 0, 0, _get_sign(d)), 1)
    return _ORIENTATIONS_BY_MATRIX.get((0, _get_sign(b), _get_sign(c), 0), 1)


def _get_sign(value: int) -> int:
    return max(-1, min(value, 1))


def get_display_size(stream: VideoStream) -> tuple[int, int]:
    """Return the width and height in square pixels, before rotation. An implausible pixel aspect ratio is ignored."""
    pixel_aspect_ratio = float(stream.sample_aspect_ratio or 1)
    if not 0.1 <= pixel_aspect_ratio <= 10:
        pixel_aspect_ratio = 1
    return max(1, round(stream.codec_context.width * pixel_aspect_ratio)), stream.codec_context.height


def list_stream_warnings(stream: VideoStream) -> list[str]:
    """Return a warning for each feature in the stream's headers that cannot be displayed correctly."""
    configuration = stream.codec_context.coded_side_data.get("dovi_conf", b"")
    # AVDOVIDecoderConfigurationRecord: byte 2 is the profile, and byte 7 is 0 if the base layer is not standard.
    if len(configuration) > 7 and configuration[7] == 0:
        return [
            f"the colors are inaccurate: Dolby Vision profile {configuration[2]} has no HDR10, HLG or SDR base layer. "
            "Export the video in one of these formats"
        ]
    return []


def get_packet_timestamp(packet: av.Packet) -> int | None:
    """Return the presentation timestamp of `packet`, or if it has none, its decoding timestamp."""
    return packet.dts if packet.pts is None else packet.pts


def convert_timestamp(stream: VideoStream, timestamp: int) -> float:
    """Convert `timestamp` from the stream's time base to playback time."""
    return (timestamp - (stream.start_time or 0)) * float(stream.time_base or 0)


def get_frame_duration(stream: VideoStream, duration: int | None) -> float:
    """Convert a packet's or frame's `duration` to seconds. If it is missing, use the stream's frame rate."""
    if duration and duration > 0:
        return duration * float(stream.time_base or 0)
    return 1 / float(stream.guessed_rate or _DEFAULT_FRAME_RATE)


def get_end_time(stream: VideoStream, last_frame_time: float, last_frame_duration: int | None) -> float:
    """Return the playback time at which the video ends. The stated duration may shorten the last frame."""
    end = last_frame_time + get_frame_duration(stream, last_frame_duration)
    stated_duration = _get_stated_duration(stream)
    return round(stated_duration if last_frame_time < stated_duration < end else end, 6)


def get_duration(container: InputContainer, stream: VideoStream, header: bytes) -> float:
    """Return the video stream's duration in seconds, ignoring longer audio. For a truncated file, the stated duration.

    `header` is the start of the file. Raises `MediaError` if the duration is 0 or exceeds `MAX_VIDEO_SECONDS`.
    """
    duration = round(_get_truncated_asf_duration(container, header) or _measure_duration(container, stream), 6)
    if duration <= 0:
        raise MediaError("the video is damaged or truncated: it has no frames")
    if duration > MAX_VIDEO_SECONDS:
        raise MediaError(f"{duration / 3600:.0f} hours of video is over the limit of {MAX_VIDEO_SECONDS // 3600}")
    return duration


def _get_stated_duration(stream: VideoStream) -> float:
    return max(0, stream.duration or 0) * float(stream.time_base or 0)


def _measure_duration(container: InputContainer, stream: VideoStream) -> float:
    """Return the stated duration if the packets confirm it or the file is truncated, and else the packets' end."""
    format_name = container.format.name
    stated_duration = _get_avi_duration(stream) if format_name == "avi" else _get_stated_duration(stream)
    if stated_duration and _is_indexed_until(stream, stated_duration):
        return stated_duration

    # With a sample table or an index, a stream that ends early is intact: its last frame is displayed for longer.
    has_index = format_name in (_MP4_FORMAT, "avi") and bool(stream.frames) and len(stream.index_entries) > 0
    indexed_end = 0.0
    if has_index:
        last_entry = stream.index_entries[-1]
        if last_entry.pos + last_entry.size > (container.size or 0) or _get_stated_duration(stream) < stated_duration:
            return stated_duration  # The file is truncated.
        indexed_end = convert_timestamp(stream, last_entry.timestamp)

    container_duration = (container.duration or 0) / av.time_base
    tolerance = get_duration_tolerance(stated_duration or container_duration)
    video_end, file_end = _find_packet_ends(container, stream, container_duration - _END_SCAN_SECONDS)
    if not video_end or (container.streams.subtitles and file_end < container_duration - tolerance):
        video_end, file_end = _find_packet_ends(container, stream, 0)
    if not video_end:
        return stated_duration or container_duration

    has_complete_index = has_index and (format_name != "avi" or indexed_end >= video_end - tolerance)
    if format_name in ("matroska,webm", "flv"):
        # In these formats, a stream has a duration only if FFmpeg estimated it from the bit rate.
        has_header_duration = not stated_duration
    else:
        has_header_duration = format_name in (_MP4_FORMAT, "avi", "mxf")
    is_truncated = has_header_duration and not has_complete_index and file_end < container_duration - tolerance
    if is_truncated:
        return stated_duration or max(video_end, container_duration + convert_timestamp(stream, 0))
    return stated_duration if stated_duration and stated_duration - video_end <= tolerance / 2 else video_end


def _is_indexed_until(stream: VideoStream, duration: float) -> bool:
    """Return whether the stream's last index entry is within the tolerance of `duration`."""
    if len(stream.index_entries) == 0:
        return False
    indexed_end = convert_timestamp(stream, stream.index_entries[-1].timestamp)
    return duration - indexed_end <= get_duration_tolerance(duration)


def _get_avi_duration(stream: VideoStream) -> float:
    """Return the duration in an AVI header, or 0 if it has none.

    FFmpeg scales `stream.duration` down for a truncated file, but `stream.frames` retains the header's value.
    """
    frame_count = stream.frames or 0
    if (stream.duration or 0) > 0 and frame_count < _AVI_PLACEHOLDER_FRAME_COUNT:
        return max(frame_count * float(stream.time_base or 0), _get_stated_duration(stream))
    return 0


def _get_truncated_asf_duration(container: InputContainer, header: bytes) -> float:
    """Return the header's duration if an ASF file is shorter than it states, and else 0. FFmpeg discards it then."""
    if container.format.name != "asf":
        return 0
    offset = header.find(_ASF_FILE_PROPERTIES_GUID)
    if not 0 <= offset <= len(header) - _ASF_FILE_PROPERTIES.size:
        return 0
    stated_size, play_duration, preroll, flags = _ASF_FILE_PROPERTIES.unpack_from(header, offset)
    if flags & _ASF_BROADCAST_FLAG or (container.size or 0) >= 0.95 * stated_size:
        return 0
    return max(0, play_duration / 1e7 - preroll / 1e3)


def _find_packet_ends(container: InputContainer, stream: VideoStream, start: float) -> tuple[float, float]:
    """Demux from `start`. Return the end of `stream` in playback time, and of all streams in container time."""
    video_end = file_end = 0.0
    if container.duration:
        with suppress(av.FFmpegError):
            container.seek(round(max(0, start) * av.time_base))
    for packet in demux_packets(container):
        timestamp = get_packet_timestamp(packet)
        if timestamp is None:
            continue
        file_end = max(file_end, float((timestamp + (packet.duration or 0)) * (packet.time_base or 0)))
        if packet.stream_index == stream.index and not packet.is_discard:
            packet_end = convert_timestamp(stream, timestamp) + get_frame_duration(stream, packet.duration)
            video_end = max(video_end, packet_end)
    return video_end, file_end
