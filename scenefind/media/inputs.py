"""Media inputs, their size limits, and the translation of decoder exceptions to `MediaError`."""

import io
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO

from scenefind.errors import MediaError, ScenefindError

type MediaInput = Path | bytes | BinaryIO

MAX_PHOTO_PIXELS = 260_000_000
MAX_PHOTO_BYTES = 2**30
MAX_VIDEO_PIXELS = 8192 * 8192
MAX_VIDEO_SECONDS = 48 * 3600


@contextmanager
def open_input(source: MediaInput) -> Iterator[BinaryIO]:
    """Open `source` as a binary file at position 0. A file object that the caller passed is not closed."""
    with ExitStack() as stack:
        file: BinaryIO
        if isinstance(source, Path):
            try:
                file = stack.enter_context(source.open("rb"))
            except OSError as error:
                raise MediaError(f"the file cannot be opened: {error.strerror}") from error
        else:
            file = io.BytesIO(source) if isinstance(source, bytes) else source
        if get_file_size(file) == 0:
            raise MediaError("the file is empty")
        yield file


def get_file_size(file: BinaryIO) -> int:
    """Return the size of `file` in bytes, and rewind it."""
    size = file.seek(0, io.SEEK_END)
    file.seek(0)
    return size


def read_file_header(file: BinaryIO, size: int) -> bytes:
    """Return the first `size` bytes of `file`, and rewind it."""
    file.seek(0)
    header = file.read(size)
    file.seek(0)
    return header


def resolve_file_name(source: MediaInput, name: str) -> str:
    """Return `name`, or if it is empty and `source` is a path, the path's file name."""
    return source.name if not name and isinstance(source, Path) else name


def check_pixel_count(width: int, height: int, max_pixels: int) -> None:
    """Raise `MediaError` if an image has more than `max_pixels` pixels, or a dimension is not positive."""
    if width * height > max_pixels:
        raise MediaError(f"{width} x {height} pixels is over the limit of {max_pixels // 10**6} megapixels")
    if width <= 0 or height <= 0:
        raise MediaError(f"the file is damaged: its image size is {width} x {height} pixels")


def get_duration_tolerance(duration: float) -> float:
    """Return by how many seconds the frames of an intact video may end before its stated `duration`."""
    return min(2, max(0.5, duration / 5))


def describe_exception(error: BaseException) -> str:
    """Return the message of `error` without its errno and path, or its type name if it has no message."""
    return getattr(error, "strerror", None) or str(error).strip() or type(error).__name__


@contextmanager
def translate_decoder_errors(input_label: str) -> Iterator[None]:
    """Convert any decoder exception to a `MediaError` that names `input_label`, such as "video".

    On corrupt input, decoders raise almost any exception type.
    """
    try:
        yield
    except ScenefindError:
        raise
    except MemoryError as error:
        raise MediaError(f"there is not enough memory to decode the {input_label}") from error
    except Exception as error:
        raise MediaError(f"the {input_label} is damaged or truncated: {describe_exception(error)}") from error
