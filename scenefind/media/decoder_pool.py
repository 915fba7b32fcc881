"""A pool of decoder subprocesses, which isolates the caller from decoder crashes and hangs.

`decoder_process` describes the protocol.
"""

import atexit
import json
import os
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any

from PIL import Image

from scenefind.errors import MediaError
from scenefind.schemas.media_types import MediaInfo, Metadata

type DecoderProcess = subprocess.Popen[bytes]


class DecoderDiedError(MediaError):
    """The decoder process crashed, was killed or timed out."""


@dataclass(frozen=True)
class DecodedImage:
    """A decoded photo or video frame, with its JPEG thumbnail."""

    image: Image.Image
    thumbnail: bytes
    times: tuple[float, float, float] | None
    """A video frame's time, and its shot's start and end, in seconds. None for a photo."""


class DecoderPool:
    """Runs decoding requests in subprocesses, one per concurrent request. They exit when this process does.

    A request raises `DecoderDiedError` if its process crashes, or produces no output for `timeout` seconds.
    """

    def __init__(self, timeout: int) -> None:
        self._timeout = timeout
        self._idle_processes: list[DecoderProcess] = []

    def probe_file(self, path: Path, name: str, sidecars: list[str]) -> MediaInfo:
        """Return the result of `probing.probe`."""
        [(header, _)] = self._send_request("probe", path=str(path), name=name, sidecars=sidecars)
        metadata = Metadata(**header.pop("metadata"))
        warnings = tuple(header.pop("warnings"))
        return MediaInfo(**header, metadata=metadata, warnings=warnings)

    def find_timestamp_resets(self, path: Path) -> list[float]:
        """Return the times in seconds at which a video's timestamps jump back."""
        messages = self._send_request("timestamp_resets", path=str(path))
        return [header["time"] for header, _ in messages if header["time"] is not None]

    def decode_photo(self, source: Path | bytes, name: str, side: int) -> DecodedImage:
        """Return the result of `photos.read_photo`."""
        if isinstance(source, bytes):
            with NamedTemporaryFile(prefix="scenefind-") as file:
                file.write(source)
                file.flush()
                return self.decode_photo(Path(file.name), name, side)
        [decoded_image] = self._request_images("photo", path=str(source.absolute()), name=name, side=side)
        return decoded_image

    def decode_frames(
        self, path: Path, start: float, end: float | None, side: int, as_clips: bool = False
    ) -> Iterator[DecodedImage]:
        """Yield the frames of `shots.read_shots`. With `as_clips`, each image is the frame's `clips.read_clip`."""
        return self._request_images("frames", path=str(path), start=start, end=end, side=side, as_clips=as_clips)

    def close(self) -> None:
        """Kill the idle processes."""
        while self._idle_processes:
            _kill_process(self._idle_processes.pop())

    def _request_images(self, operation: str, **arguments: object) -> Iterator[DecodedImage]:
        for header, (pixels, thumbnail) in self._send_request(operation, **arguments):
            yield DecodedImage(Image.frombytes("RGB", header["size"], pixels), thumbnail, header["times"])

    def _acquire_process(self) -> DecoderProcess:
        """Return an idle process that is still running, or else start one."""
        with suppress(IndexError):  # `pop` is atomic, so no lock is needed.
            while True:
                process = self._idle_processes.pop()
                if process.poll() is None:
                    return process
                _kill_process(process)
        return subprocess.Popen(
            [sys.executable, "-P", "-m", "scenefind.media.decoder_process", str(self._timeout)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
            start_new_session=True,
        )

    def _send_request(self, operation: str, **arguments: object) -> Iterator[tuple[dict[str, Any], list[bytes]]]:
        """Yield the header and payloads of each response message. A process is reused only after its last message."""
        process = self._acquire_process()
        assert process.stdin and process.stdout
        is_response_complete = False
        try:
            with suppress(BrokenPipeError):
                process.stdin.write(json.dumps([operation, arguments]).encode() + b"\n")
                process.stdin.flush()
            while (line := process.stdout.readline()).endswith(b"\n"):
                header, payload_sizes = json.loads(line)
                is_response_complete = not header or "error" in header
                if "error" in header:
                    raise MediaError(header["error"])
                if is_response_complete:
                    return
                payloads = [process.stdout.read(size) for size in payload_sizes]
                if [len(payload) for payload in payloads] == payload_sizes:
                    yield header, payloads
            raise self._build_exit_error(process.wait())
        finally:
            if is_response_complete:
                self._idle_processes.append(process)
            else:
                _kill_process(process)

    def _build_exit_error(self, return_code: int) -> DecoderDiedError:
        if return_code == -signal.SIGALRM:
            return DecoderDiedError(f"the decoder hung for {self._timeout} seconds")
        cause = signal.strsignal(-return_code) if return_code < 0 else return_code
        return DecoderDiedError(f"the decoder crashed ({cause})")


@cache
def get_shared_decoder_pool(timeout: int) -> DecoderPool:
    """Return the process-wide pool with this `timeout`, for callers that decode single files."""
    pool = DecoderPool(timeout)
    atexit.register(pool.close)
    return pool


def _kill_process(process: DecoderProcess) -> None:
    """Kill `process`, close its pipes and reap it."""
    with suppress(BrokenPipeError), process:
        process.kill()
