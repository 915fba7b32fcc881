"""Reading of image headers without decoding pixels. Importing this module configures Pillow."""

import ctypes
import logging
import re
import warnings
from contextlib import suppress
from typing import BinaryIO

import pillow_heif
from PIL import ExifTags, Image, UnidentifiedImageError
from PIL.ImageFile import ImageFile

from scenefind.errors import MediaError
from scenefind.media.color import ColorSignal
from scenefind.media.inputs import MAX_PHOTO_BYTES, MAX_PHOTO_PIXELS, check_pixel_count, get_file_size, read_file_header

# An allowlist, because some of Pillow's other plugins run external programs.
_ALLOWED_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "HEIF", "GIF", "TIFF", "BMP")
# Some plugins read the entire file to open it, so only these are tried on a file over the size limit.
_STREAMING_FORMATS = ("JPEG", "PNG", "TIFF")

_TRANSPOSES_BY_ORIENTATION = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
# Pillow does not report the color signal of these formats. The groups are the primaries and the transfer function.
_COLOR_SIGNAL_PATTERNS = {
    "AVIF": re.compile(rb"colrnclx\0(.)\0(.)", re.DOTALL),
    "PNG": re.compile(rb"\x04cICP(.)(.)", re.DOTALL),
}
_COLOR_SIGNAL_SEARCH_BYTES = 8192

pillow_heif.register_heif_opener()
if Image.MAX_IMAGE_PIXELS is not None:
    # Pillow's default limit is below a phone's 200 megapixels, and its AVIF plugin allows half of the limit.
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, 2 * MAX_PHOTO_PIXELS)

# Corrupt input is reported as a MediaError, not by the libraries on stderr.
warnings.filterwarnings("ignore", category=UserWarning, module=r"PIL\.")
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
logging.getLogger("PIL").addHandler(logging.NullHandler())
with suppress(OSError, AttributeError):  # Pillow has no option to disable libtiff's messages.
    ctypes.CDLL(Image.core.__file__).TIFFSetErrorHandler(None)


def open_image(file: BinaryIO) -> ImageFile | None:
    """Return the image without decoding it, or None if `file` is not in a supported image format.

    Raises `MediaError` if the image exceeds a size limit. The limits do not apply to other files, such as videos.
    """
    try:
        image = Image.open(
            file, formats=_ALLOWED_FORMATS if get_file_size(file) <= MAX_PHOTO_BYTES else _STREAMING_FORMATS
        )
    except UnidentifiedImageError:
        return None
    except Image.DecompressionBombError as error:
        raise MediaError(f"the image is over the limit of {MAX_PHOTO_PIXELS // 10**6} megapixels") from error
    check_file_size(file)
    check_pixel_count(*image.size, MAX_PHOTO_PIXELS)
    return image


def check_file_size(file: BinaryIO) -> None:
    """Raise `MediaError` if `file` is larger than `MAX_PHOTO_BYTES`."""
    if (size := get_file_size(file)) > MAX_PHOTO_BYTES:
        raise MediaError(f"{size:,} bytes is over the limit of {MAX_PHOTO_BYTES:,} for a photo")


def read_exif(image: Image.Image) -> Image.Exif:
    """Return the EXIF data that is already loaded. The PNG plugin's `getexif` would decode the pixels to find more."""
    return Image.Image.getexif(image)


def read_orientation(image: Image.Image) -> int:
    """Return the EXIF orientation that remains to be applied. The TIFF and HEIF plugins apply it when they decode."""
    if image.format not in ("TIFF", "HEIF"):
        with suppress(Exception):
            return int(read_exif(image).get(ExifTags.Base.Orientation, 1))
    return 1


def apply_orientation(image: Image.Image, orientation: int) -> Image.Image:
    """Return `image` rotated and flipped according to the EXIF `orientation`."""
    if orientation not in _TRANSPOSES_BY_ORIENTATION:
        return image
    return image.transpose(_TRANSPOSES_BY_ORIENTATION[orientation])


def get_oriented_size(width: int, height: int, orientation: int) -> tuple[int, int]:
    """Return the width and height after `apply_orientation`."""
    return (height, width) if orientation in (5, 6, 7, 8) else (width, height)


def read_color_signal(image: Image.Image, file: BinaryIO) -> ColorSignal:
    """Return the primaries and transfer function that a HEIF, AVIF or PNG file declares. The default is sRGB."""
    if nclx_profile := image.info.get("nclx_profile"):
        return ColorSignal(nclx_profile["color_primaries"], nclx_profile["transfer_characteristics"])
    if image.format in _COLOR_SIGNAL_PATTERNS:
        header = read_file_header(file, _COLOR_SIGNAL_SEARCH_BYTES)
        if match := _COLOR_SIGNAL_PATTERNS[image.format].search(header):
            return ColorSignal(primaries=ord(match[1]), transfer=ord(match[2]))
    return ColorSignal()
