"""The decoder subprocess. A file that crashes or hangs a decoder terminates it, not the process with the model.

Each line on stdin is a JSON request, `[operation, arguments]`. The response on stdout is a sequence of messages. Each
is a JSON line, `[header, payload_sizes]`, followed by its binary payloads. The last message has an empty header, or
one with an `error` key.

Video modules are imported on first use, so that a process that decodes only photos does not load FFmpeg.
"""

import json
import os
import select
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any, BinaryIO

from PIL.Image import Image

from scenefind.errors import MediaError
from scenefind.media.photos import encode_thumbnail, read_photo
from scenefind.media.probing import probe

type DecoderMessage = tuple[dict[str, Any], list[bytes]]

_MAX_ASPECT_RATIO = 8


def _build_image_message(
    image: Image, thumbnail: bytes, times: tuple[float, float, float] | None = None
) -> DecoderMessage:
    return {"size": image.size, "times": times}, [image.tobytes(), thumbnail]


def _limit_aspect_ratio(image: Image) -> Image:
    max_side = min(image.size) * _MAX_ASPECT_RATIO
    return image.resize((min(image.width, max_side), min(image.height, max_side)))


def _probe_file(path: str, name: str, sidecars: list[str]) -> Iterator[DecoderMessage]:
    yield asdict(probe(Path(path), name, [Path(sidecar) for sidecar in sidecars])), []


def _decode_photo(path: str, name: str, side: int) -> Iterator[DecoderMessage]:
    image = read_photo(Path(path), side, name)
    yield _build_image_message(_limit_aspect_ratio(image), encode_thumbnail(image))


def _decode_frames(path: str, start: float, end: float | None, side: int, as_clips: bool) -> Iterator[DecoderMessage]:
    from scenefind.media.clips import read_clip
    from scenefind.media.shots import read_shots

    for shot in read_shots(Path(path), start, end, side):
        for frame in shot.frames:
            image = read_clip(Path(path), shot, frame) if as_clips else _limit_aspect_ratio(frame.image)
            yield _build_image_message(image, encode_thumbnail(frame.image), (frame.time, shot.start, shot.end))


def _find_timestamp_resets(path: str) -> Iterator[DecoderMessage]:
    from scenefind.media.damage import scan_timestamp_resets

    for time in scan_timestamp_resets(Path(path)):
        yield {"time": time}, []  # Progress messages, whose time is None, restart the timeout.


_HANDLERS: dict[str, Callable[..., Iterator[DecoderMessage]]] = {
    "probe": _probe_file,
    "photo": _decode_photo,
    "frames": _decode_frames,
    "timestamp_resets": _find_timestamp_resets,
}


def _exit_when_stdin_closes() -> None:
    """Exit with the parent process. Its end of the pipe closes even if it is killed."""
    poller = select.poll()
    poller.register(sys.stdin, select.POLLHUP)
    poller.poll()
    os._exit(0)


def _write_message(output: BinaryIO, header: dict[str, Any], payloads: list[bytes]) -> None:
    signal.alarm(0)  # Waiting for the parent to read does not count toward the timeout.
    output.writelines([json.dumps([header, [len(payload) for payload in payloads]]).encode(), b"\n", *payloads])
    output.flush()


def serve_requests(timeout: int) -> None:
    """Handle requests until stdin closes. SIGALRM terminates the process after `timeout` seconds without a message."""
    threading.Thread(target=_exit_when_stdin_closes, daemon=True).start()
    # Native decoders may print to stdout, so responses use a duplicate descriptor, and stdout goes to stderr.
    output = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())

    for line in sys.stdin.buffer:
        operation, arguments = json.loads(line)
        try:
            signal.alarm(timeout)  # The default action of SIGALRM terminates the process even in native code.
            for header, payloads in _HANDLERS[operation](**arguments):
                _write_message(output, header, payloads)
                signal.alarm(timeout)
            _write_message(output, {}, [])
        except MediaError as error:
            _write_message(output, {"error": str(error)}, [])


if __name__ == "__main__":
    serve_requests(timeout=int(sys.argv[1]))
