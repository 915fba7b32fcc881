"""Conversion from any pixel format and color space to 8-bit sRGB."""

import io
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageCms

# Code points of ITU-T H.273.
_BT709_PRIMARIES = 1
_BT2020_PRIMARIES = 9
_DISPLAY_P3_PRIMARIES = 12
_SRGB_TRANSFER = 13
_PQ_TRANSFER = 16
_HLG_TRANSFER = 18

_TO_SRGB_MATRICES = {
    _BT2020_PRIMARIES: np.array(
        [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]], np.float32
    ),
    _DISPLAY_P3_PRIMARIES: np.array(
        [[1.2249, -0.2249, 0.0], [-0.0421, 1.0421, 0.0], [-0.0196, -0.0786, 1.0982]], np.float32
    ),
}
_BT2020_LUMA_WEIGHTS = np.array([0.2627, 0.6780, 0.0593], np.float32)
_DIFFUSE_WHITE_NITS = 203
_TONE_CURVE_KNEE = 0.5


class ColorSignal(NamedTuple):
    """The primaries and transfer function of RGB values, as ITU-T H.273 code points."""

    primaries: int = _BT709_PRIMARIES
    transfer: int = _SRGB_TRANSFER

    @property
    def is_hdr(self) -> bool:
        return self.transfer in (_PQ_TRANSFER, _HLG_TRANSFER)

    @property
    def is_srgb_compatible(self) -> bool:
        """Whether the values can be displayed as sRGB without conversion."""
        return not self.is_hdr and self.primaries not in _TO_SRGB_MATRICES


def render_srgb(pixels: NDArray[np.integer], signal: ColorSignal) -> Image.Image:
    """Convert HDR or wide-gamut `pixels` (8 or 16 bits, shape (height, width, 3)) to an sRGB image."""
    linear = _linearize_pixels(pixels.astype(np.float32) / np.iinfo(pixels.dtype).max, signal.transfer)
    if signal.primaries in _TO_SRGB_MATRICES:
        linear = np.einsum("hwc,dc->hwd", linear, _TO_SRGB_MATRICES[signal.primaries]).clip(min=0)
    if signal.is_hdr:
        # Values below the knee are unchanged. Above it, all channels are scaled by one factor, to preserve the hue.
        peak = linear.max(axis=2, keepdims=True).clip(min=_TONE_CURVE_KNEE)
        linear *= (1 - (1 - _TONE_CURVE_KNEE) ** 2 / (peak + 1 - 2 * _TONE_CURVE_KNEE)) / peak
    linear = linear.clip(0, 1)
    encoded = np.where(linear < 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)
    return Image.fromarray((encoded * 255).round().astype(np.uint8))


def _linearize_pixels(encoded: NDArray[np.floating], transfer: int) -> NDArray[np.floating]:
    """Return linear light, scaled so that diffuse white is 1. HDR follows ITU-R BT.2100."""
    if transfer == _PQ_TRANSFER:
        power = encoded ** (1 / 78.84375)
        nits = 10_000 * ((power - 0.8359375).clip(min=0) / (18.8515625 - 18.6875 * power)) ** (1 / 0.1593017578125)
        return nits / _DIFFUSE_WHITE_NITS
    if transfer == _HLG_TRANSFER:
        scene_light = np.where(
            encoded <= 0.5, encoded**2 / 3, (np.exp((encoded - 0.55991073) / 0.17883277) + 0.28466892) / 12
        )
        luma = (scene_light * _BT2020_LUMA_WEIGHTS).sum(axis=2, keepdims=True)
        return scene_light * luma**0.2 * (1000 / _DIFFUSE_WHITE_NITS)
    return np.where(encoded < 0.04045, encoded / 12.92, ((encoded + 0.055) / 1.055) ** 2.4)


def convert_to_8_bits(image: Image.Image) -> Image.Image:
    """Return `image` in mode L, LA, RGB, RGBA or CMYK. A transparent color becomes an alpha channel."""
    if image.mode.startswith(("I", "F")):
        return _quantize_grayscale(image)
    if image.has_transparency_data:
        return image if image.mode in ("LA", "RGBA") else image.convert("RGBA")
    if image.mode in ("L", "RGB", "CMYK"):
        return image
    return image.convert("L" if image.mode == "1" else "RGB")


def _quantize_grayscale(image: Image.Image) -> Image.Image:
    """Scale an integer or float grayscale image to 8 bits, from the bit depth that its values use.

    Sensors write 10 to 14 bits into 16-bit files, and floats have no fixed range.
    """
    pixels = np.asarray(image)
    levels = np.nan_to_num(pixels.astype(np.float32), posinf=0, neginf=0)
    black_level = min(float(levels.min()), 0)
    max_level = float(levels.max())
    bit_depths = (1, 8, 16) if image.mode == "F" else (8, 10, 12, 14, 16)
    white_level = next((2**depth - 1 for depth in bit_depths if max_level < 2**depth), max_level)
    level_range = white_level - black_level
    normalized = levels / level_range - black_level / level_range  # Subtracting first could overflow float32.
    grayscale_image = Image.fromarray((normalized * 255).round().clip(0, 255).astype(np.uint8))
    if "transparency" in image.info:
        grayscale_image.putalpha(Image.fromarray(pixels != image.info["transparency"]))
    return grayscale_image


def convert_to_srgb(image: Image.Image, icc_profile: bytes | None, signal: ColorSignal) -> Image.Image:
    """Convert a result of `convert_to_8_bits` to sRGB by `icc_profile` or `signal`, and composite it on white."""
    alpha = image.getchannel("A") if image.mode in ("LA", "RGBA") else None
    if alpha is not None:
        image = image.convert(image.mode.removesuffix("A"))
    if signal.is_hdr or not (icc_profile or signal.is_srgb_compatible):
        image = render_srgb(np.asarray(image.convert("RGB")), signal)
    elif isinstance(icc_profile, bytes) and (transform := _build_icc_transform(icc_profile, image.mode)):
        image = transform.apply(image)
    image = image.convert("RGB")
    if alpha is not None:
        image = Image.composite(image, Image.new("RGB", image.size, "white"), alpha)
    image.info = {}
    return image


@lru_cache(maxsize=16)
def _build_icc_transform(icc_profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """Return the transform to sRGB, or None if `icc_profile` is equivalent to sRGB or invalid.

    Image viewers also ignore an invalid profile.
    """
    try:
        transform = ImageCms.buildTransform(io.BytesIO(icc_profile), ImageCms.createProfile("sRGB"), mode, "RGB")
    except ImageCms.PyCMSError:
        return None
    if mode != "RGB":
        return transform
    color_cube = (np.indices((6, 6, 6)).reshape(3, 6, 36).T * 51).astype(np.uint8)
    differences = np.asarray(transform.apply(Image.fromarray(color_cube)), dtype=np.int16) - color_cube
    return transform if np.abs(differences).max() > 2 else None
