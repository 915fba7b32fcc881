"""Reading of camera RAW files, from the embedded preview where possible."""

import io
from typing import BinaryIO

from PIL import Image
from rawpy import _rawpy as libraw

from scenefind.media.file_types import get_extension, has_raw_extension
from scenefind.media.inputs import MAX_PHOTO_PIXELS, check_pixel_count, read_file_header
from scenefind.media.photo_headers import check_file_size, open_image, read_orientation

_RAW_SIGNATURES = (b"II", b"MM", b"FUJIFILM", b"\0MRM", b"\0\0\0\x18ftypcrx")
_ORIENTATIONS_BY_FLIP = {0: 1, 1: 2, 2: 4, 3: 3, 4: 5, 5: 8, 6: 6, 7: 7}


def open_raw(file: BinaryIO, name: str) -> libraw.RawPy | None:
    """Open `file` with LibRaw, or return None if it is not a RAW file. Raises `MediaError` over a size limit."""
    if not _is_raw_candidate(file, name):
        return None
    check_file_size(file)
    raw = libraw.RawPy()
    try:
        raw.open_buffer(file)
    except libraw.LibRawError:
        raw.close()
        return None
    check_pixel_count(raw.sizes.width, raw.sizes.height, MAX_PHOTO_PIXELS)
    return raw


def _is_raw_candidate(file: BinaryIO, name: str) -> bool:
    if has_raw_extension(name):
        return True
    # Most RAW formats have the TIFF signature, so only the extension excludes a TIFF file.
    return get_extension(name) not in ("tif", "tiff") and read_file_header(file, 16).startswith(_RAW_SIGNATURES)


def get_raw_orientation(raw: libraw.RawPy) -> int:
    """Return LibRaw's `flip` as an EXIF orientation."""
    return _ORIENTATIONS_BY_FLIP.get(raw.sizes.flip, 1)


def read_preview(raw: libraw.RawPy) -> Image.Image | None:
    """Return the largest embedded preview, or None. A JPEG preview is opened but not decoded."""
    try:
        preview_data = raw.extract_thumb().data
    except libraw.LibRawError:
        return None
    return open_image(io.BytesIO(preview_data)) if isinstance(preview_data, bytes) else Image.fromarray(preview_data)


def read_raw_image(raw: libraw.RawPy, side: int) -> tuple[Image.Image, int]:
    """Return the preview and its EXIF orientation.

    Without a preview that has a short side of `side` pixels, the sensor data is demosaiced at half size.
    """
    preview = read_preview(raw)
    if preview is None or min(preview.size) < min(side, raw.sizes.width // 2, raw.sizes.height // 2):
        return Image.fromarray(raw.postprocess(half_size=True, use_camera_wb=True).squeeze()), 1
    preview_orientation = read_orientation(preview)
    return preview, preview_orientation if preview_orientation != 1 else get_raw_orientation(raw)
