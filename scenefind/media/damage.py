"""Detection of lost data and timestamp resets in a video stream."""

from collections.abc import Iterator

import av
from av.container import InputContainer
from av.format import Flags
from av.video.stream import VideoStream

from scenefind.media.inputs import MediaInput, translate_decoder_errors
from scenefind.media.videos import convert_timestamp, demux_packets, get_packet_timestamp, open_video

MIN_GAP_SECONDS = 2
"""A longer interval without frames is unreadable if data was lost in it. Otherwise it is a variable frame rate."""

# These demuxers skip corrupt bytes without an error, and return packets in file order.
_RESYNCING_FORMATS = ("matroska,webm", "flv", "mpeg")
_MAX_OVERHEAD_BYTES = 512
_MAX_OVERHEAD_RATIO = 0.1
_PARSER_DELAY_PACKETS = 2  # Packets from before the skipped bytes that a demuxer may still return after them.
_PROGRESS_PACKET_COUNT = 1000


class LossTracker:
    """Collects the times at which a stream lost data, by a decoding error or by skipped bytes."""

    def __init__(self, container: InputContainer, stream: VideoStream) -> None:
        self._container = container
        self._stream = stream
        self._loss_times: list[float] = []
        self._remaining_loss_candidates = 0  # The number of next packets that may directly follow skipped bytes.

    def read_packets(self) -> Iterator[av.Packet]:
        """Yield the stream's non-empty packets from the current position to the end of the readable data."""
        is_resyncing_format = self._container.format.name in _RESYNCING_FORMATS
        # Detecting skipped bytes requires the sizes of all streams' packets. No stream argument selects them all.
        streams = [] if is_resyncing_format else [self._stream]
        previous_position = None
        previous_time = None
        payload_size = 0
        for packet in demux_packets(self._container, *streams, on_error=self._record_skipped_bytes):
            if is_resyncing_format and packet.pos is not None and packet.pos != previous_position:
                max_distance = payload_size * (1 + _MAX_OVERHEAD_RATIO) + _MAX_OVERHEAD_BYTES
                if previous_position is not None and packet.pos - previous_position > max_distance:
                    self._record_skipped_bytes()
                previous_position = packet.pos
                payload_size = 0
            payload_size += packet.size
            if not packet.size or packet.stream_index != self._stream.index:
                continue
            if packet.has_sidedata("matroska_block_additional"):  # An alpha channel.
                payload_size += packet.get_sidedata("matroska_block_additional").data_size
            if (time := self._get_packet_time(packet)) is not None:
                if self._remaining_loss_candidates and previous_time is not None:
                    self._loss_times.append((previous_time + time) / 2)
                previous_time = time
                self._remaining_loss_candidates = max(0, self._remaining_loss_candidates - 1)
            yield packet

    def record_error(self, packet: av.Packet | None) -> None:
        """Record that `packet` could not be decoded."""
        if packet is not None and (time := self._get_packet_time(packet)) is not None:
            self._loss_times.append(time)

    def find_gap_start(self, previous_end: float, next_time: float) -> float | None:
        """Return the start of the unreadable interval between two frames, or None if there is none.

        `previous_end` is -inf before the first frame, and `next_time` is inf after the last.
        """
        loss_times = [time for time in self._loss_times if time <= next_time]
        if not loss_times:
            return None
        self._loss_times = [time for time in self._loss_times if time > next_time]
        start = previous_end if previous_end >= 0 else max(0, min(loss_times))
        return start if next_time - start > MIN_GAP_SECONDS and max(loss_times) >= start else None

    def _record_skipped_bytes(self) -> None:
        self._remaining_loss_candidates = _PARSER_DELAY_PACKETS + 1

    def _get_packet_time(self, packet: av.Packet) -> float | None:
        timestamp = get_packet_timestamp(packet)
        return None if timestamp is None else convert_timestamp(self._stream, timestamp)


def scan_timestamp_resets(source: MediaInput) -> Iterator[float | None]:
    """Yield each time at which the timestamps jump back, as in concatenated MPEG streams. None reports progress."""
    with translate_decoder_errors("video"), open_video(source) as (container, stream):
        if not container.format.flags & Flags.ts_discont.value:
            return
        previous_time = 0.0
        for index, packet in enumerate(demux_packets(container, stream)):
            if packet.dts is not None:
                time = convert_timestamp(stream, packet.dts)
                if index > 0 and time < previous_time - MIN_GAP_SECONDS:
                    yield previous_time
                previous_time = time
            if index % _PROGRESS_PACKET_COUNT == 0:
                yield None
