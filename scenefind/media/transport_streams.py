"""Detection of a truncated MPEG transport stream, which states neither its duration nor its size."""

import io
from typing import BinaryIO

_SYNC_BYTE = 0x47
_PACKET_SIZE = 188
_PACKET_STRIDES = (188, 192, 204)  # Plain, with a timestamp prefix (M2TS), and with a Reed-Solomon suffix.
_CHECKED_PACKET_COUNT = 16


def has_incomplete_last_packet(file: BinaryIO) -> bool:
    """Return whether the transport stream in `file` ends inside a packet. Only the last 10 kB or less are read.

    Packets are located by their sync bytes, not by the file size, so leading bytes, padding and trailers do not count
    as truncation. A file that is truncated at a packet boundary is not detected.
    """
    file_size = file.seek(0, io.SEEK_END)
    is_incomplete_by_alignment = []
    for stride in _PACKET_STRIDES:
        tail_size = stride * _CHECKED_PACKET_COUNT
        if file_size < tail_size:
            continue
        file.seek(file_size - tail_size)
        tail = file.read(tail_size)
        for offset in range(stride):
            *previous_bytes, last_byte = tail[offset::stride]
            if set(previous_bytes) == {_SYNC_BYTE}:
                is_incomplete_by_alignment.append(last_byte == _SYNC_BYTE and stride - offset < _PACKET_SIZE)
    # A PID or a timestamp can repeat the sync byte's value in each packet, so all alignments must agree.
    return bool(is_incomplete_by_alignment) and all(is_incomplete_by_alignment)
