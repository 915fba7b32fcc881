"""Decoding of photos to upright sRGB images, at the lowest sufficient resolution."""

import io
import threading
from contextlib import nullcontext

from PIL import Image

from scenefind.errors import MediaError
from scenefind.media.color import ColorSignal, convert_to_8_bits, convert_to_srgb
from scenefind.media.inputs import MediaInput, open_input, resolve_file_name, translate_decoder_errors
from scenefind.media.photo_headers import (
    apply_orientation,
    check_file_size,
    open_image,
    read_color_signal,
    read_orientation,
)
from scenefind.media.raw import open_raw, read_raw_image

THUMBNAIL_SIDE = 384
_THUMBNAIL_QUALITY = 78

# Larger images are decoded one at a time, so that peak memory does not grow with the number of threads.
_LARGE_IMAGE_PIXELS = 50_000_000
_large_image_lock = threading.Lock()


def read_photo(source: MediaInput, side: int = 224, name: str = "") -> Image.Image:
    """Return the upright sRGB image, with a short side of `side` to `2 * side` pixels. It is never upscaled.

    The extension of `name`, by default the path's, distinguishes RAW from TIFF files.
    Raises `MediaError` if the photo cannot be decoded or exceeds a size limit.
    """
    with translate_decoder_errors("image"), open_input(source) as file:
        check_file_size(file)
        if raw := open_raw(file, resolve_file_name(source, name)):
            with raw:
                preview, orientation = read_raw_image(raw, side)
                return apply_orientation(_decode_image(preview, side, ColorSignal()), orientation)
        image = open_image(file)
        if image is None:
            raise MediaError("the file is damaged, or not an image in a supported format")
        decoded_image = _decode_image(image, side, read_color_signal(image, file))
        return apply_orientation(decoded_image, read_orientation(image))


def _decode_image(image: Image.Image, side: int, signal: ColorSignal) -> Image.Image:
    icc_profile = image.info.get("icc_profile")
    with _large_image_lock if image.width * image.height > _LARGE_IMAGE_PIXELS else nullcontext():
        image.draft(None, (side, side))
        image.load()
        subsampling_step = min(image.size) // (8 * side)
        if image.mode not in ("RGB", "L", "CMYK") and subsampling_step > 1:
            # Other modes are copied at full size before `reduce`. 8 x 8 samples per output pixel are sufficient.
            subsampled_size = image.width // subsampling_step, image.height // subsampling_step
            image = image.resize(subsampled_size, Image.Resampling.NEAREST)
        image = convert_to_8_bits(image)
        reduction_factor = min(image.size) // side
        if reduction_factor > 1:
            image = image.reduce(reduction_factor)
    return convert_to_srgb(image, icc_profile, signal)


def encode_thumbnail(image: Image.Image) -> bytes:
    """Return a JPEG without metadata, with a long side of at most `THUMBNAIL_SIDE` pixels."""
    scale = min(1.0, THUMBNAIL_SIDE / max(image.size))
    size = max(1, round(image.width * scale)), max(1, round(image.height * scale))
    thumbnail = image.convert("RGB").resize(size, Image.Resampling.BILINEAR, reducing_gap=2)
    thumbnail.info = {}
    buffer = io.BytesIO()
    thumbnail.save(buffer, "JPEG", quality=_THUMBNAIL_QUALITY)
    return buffer.getvalue()
