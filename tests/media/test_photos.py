"""Decoding of photos: orientation, color, RAW files, limits and thumbnails."""

import io
import struct
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pillow_heif
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageCms, PngImagePlugin

from scenefind.media import MediaError, probe, read_photo
from scenefind.media.photos import encode_thumbnail
from tests.media.synthetic_media import (
    QUADRANT_COLORS,
    RED,
    build_dng,
    build_exif,
    draw_quadrants,
    encode_image,
    get_center_color,
    get_corner_colors,
)

# The transpose that converts an upright image to the pixels that are stored with each EXIF orientation.
INVERSE_TRANSPOSES = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_90,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_270,
}
FORMATS = ["JPEG", "PNG", "WEBP", "TIFF", "AVIF", "HEIF"]


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("orientation", INVERSE_TRANSPOSES)
def test_read_photo_applies_orientation_once(format, orientation):
    data = encode_image(
        draw_quadrants().transpose(INVERSE_TRANSPOSES[orientation]), format, exif=build_exif({274: orientation})
    )
    image = read_photo(data)
    info = probe(data, "")
    assert image.size == (info.width, info.height) == (96, 64)
    np.testing.assert_allclose(get_corner_colors(image), QUADRANT_COLORS, atol=12)


@settings(derandomize=True, max_examples=30, deadline=None, database=None)
@given(st.integers(1, 700), st.integers(1, 700), st.integers(8, 100), st.sampled_from(["JPEG", "PNG", "GIF"]))
def test_read_photo_returns_short_side_within_twice_requested_side(width, height, side, format):
    image = read_photo(encode_image(draw_quadrants(width, height), format), side)
    assert image.mode == "RGB"
    assert min(side, width, height) <= min(image.size) <= min(2 * side, width, height)
    assert abs(image.width * height - image.height * width) <= width + height


def test_read_photo_detects_format_by_content_for_every_source_type(tmp_path):
    data = encode_image(draw_quadrants(), "PNG")
    path = tmp_path / "mislabeled.nef"
    path.write_bytes(data)
    file = io.BytesIO(data)
    file.seek(9)
    assert probe(file, "mislabeled.mp4").kind == "photo"
    with ThreadPoolExecutor(3) as executor:
        assert {image.tobytes() for image in executor.map(read_photo, [data, path, file])} == {
            draw_quadrants().tobytes()
        }
    assert not file.closed


@pytest.mark.parametrize(
    ("image", "format", "options", "expected"),
    [
        (Image.new("RGBA", (8, 8), (255, 0, 0, 128)), "PNG", {}, (255, 127, 127)),
        (Image.new("LA", (8, 8), (0, 0)), "PNG", {}, (255, 255, 255)),
        (Image.new("P", (8, 8)), "GIF", {"transparency": 0}, (255, 255, 255)),
        (Image.new("RGB", (8, 8), RED), "PNG", {"transparency": RED}, (255, 255, 255)),
        (Image.new("I;16", (8, 8), 300), "PNG", {"transparency": 300}, (255, 255, 255)),
        (Image.new("I;16", (8, 8), 0x8000), "PNG", {}, (128, 128, 128)),
        (Image.new("I;16", (8, 8), 0x800), "TIFF", {}, (128, 128, 128)),
        (Image.new("F", (8, 8), 0.25), "TIFF", {}, (64, 64, 64)),
        (Image.new("F", (8, 8), float("nan")), "TIFF", {}, (0, 0, 0)),
        (Image.new("CMYK", (8, 8), (0, 255, 255, 0)), "JPEG", {}, (255, 0, 0)),
        (Image.new("RGB", (8, 8), RED).convert("LAB"), "TIFF", {}, RED),
        (Image.new("1", (8, 8), 1), "BMP", {}, (255, 255, 255)),
        (Image.new("RGB", (8, 8), RED), "PNG", {"icc_profile": b"not a profile"}, RED),
        (Image.new("RGB", (8, 8), RED), "GIF", {"save_all": True, "append_images": [Image.new("RGB", (8, 8))]}, RED),
    ],
)
def test_read_photo_converts_pixel_format_to_rgb(image, format, options, expected):
    assert get_center_color(read_photo(encode_image(image, format, **options))) == pytest.approx(expected, abs=3)


def test_read_photo_applies_icc_profile():
    srgb_profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped_profile = srgb_profile.replace(b"rXYZ", b"....").replace(b"bXYZ", b"rXYZ").replace(b"....", b"bXYZ")
    data = encode_image(Image.new("RGBA", (8, 8), (220, 30, 30, 255)), "PNG", icc_profile=swapped_profile)
    assert get_center_color(read_photo(data)) == pytest.approx((30, 30, 220), abs=2)


def test_read_photo_tone_maps_hdr():
    white_image = Image.new("RGB", (64, 64), (148, 148, 148))  # 203 nits in PQ
    chunks = PngImagePlugin.PngInfo()
    chunks.add(b"cICP", bytes([9, 16, 0, 1]))
    heif = io.BytesIO()
    pillow_heif.from_pillow(white_image).save(heif, color_primaries=9, transfer_characteristics=16)
    avif = encode_image(white_image, "AVIF").replace(b"nclx\0\1\0\x0d", b"nclx\0\x09\0\x10")
    for data in (encode_image(white_image, "PNG", pnginfo=chunks), heif.getvalue(), avif):
        assert get_center_color(read_photo(data)) == pytest.approx((225, 225, 225), abs=3)


@pytest.mark.parametrize("name", ["a.DNG", ""])
@pytest.mark.parametrize("orientation", [3, 6, 8])
def test_read_photo_uses_raw_preview(name, orientation):
    width, height = (96, 64) if orientation == 3 else (64, 96)
    preview = draw_quadrants(width, height).transpose(INVERSE_TRANSPOSES[orientation])
    data = build_dng(preview, orientation)
    np.testing.assert_allclose(get_corner_colors(read_photo(data, 32, name)), QUADRANT_COLORS, atol=2)
    info = probe(data, name)
    assert (info.width, info.height) == ((384, 256) if orientation == 3 else (256, 384))
    assert info.metadata.fields == {"make": "Acme", "model": "R1"}


@pytest.mark.parametrize("preview", [None, draw_quadrants(24, 16)])
def test_read_photo_demosaics_raw_without_sufficient_preview(preview):
    image = read_photo(build_dng(preview, 6), 100, "a.dng")
    red, green, blue = get_center_color(image)
    assert image.size == (128, 192)
    assert red > 2 * max(green, blue)


@pytest.mark.integration
def test_read_photo_decodes_200_megapixels():
    data = encode_image(Image.new("L", (16320, 12240), 90), "JPEG")
    image = read_photo(data)
    assert probe(data, "").width == 16320
    assert image.size == (340, 255)
    assert get_center_color(image) == (90, 90, 90)


@pytest.mark.parametrize("side", [17_000, 25_000, 100_000])
def test_pixel_limit_rejects_photo_before_decoding(side):
    data = encode_image(Image.new("L", (1, 1)), "PNG")
    header = b"IHDR" + struct.pack(">II", side, side) + data[24:29]
    data = data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:]
    for read_source in (read_photo, lambda data: probe(data, "a.png")):
        with pytest.raises(MediaError, match="limit of 260 megapixels"):
            read_source(data)


def test_file_size_limit_rejects_photo(tmp_path):
    path = tmp_path / "a.webp"
    with path.open("wb") as file:
        file.write(encode_image(draw_quadrants(), "WEBP"))
        file.truncate(2**30 + 1)
    for read_source in (read_photo, lambda path: probe(path, path.name)):
        with pytest.raises(MediaError, match="bytes is over the limit"):
            read_source(path)


def test_read_photo_error_names_cause(tmp_path):
    noise_image = Image.fromarray(np.random.default_rng(0).integers(0, 255, (64, 64, 3), np.uint8))
    cases = [(b"", "empty"), (b"%!PS-Adobe-3.0 EPSF-3.0\n", "supported format"), (tmp_path / "missing", "No such file")]
    cases += [(encode_image(noise_image, format)[:1500], "damaged") for format in FORMATS]
    for source, expected_message in cases:
        with pytest.raises(MediaError, match=expected_message):
            read_photo(source)


def test_encode_thumbnail_downscales_and_strips_metadata():
    image = draw_quadrants(1200, 800)
    image.info = {"comment": b"private", "exif": build_exif({270: "private"}), "xmp": b"private"}
    data = encode_thumbnail(image)
    thumbnail = Image.open(io.BytesIO(data))
    assert (thumbnail.format, thumbnail.size, b"private" in data) == ("JPEG", (384, 256), False)
    assert image.info["comment"] == b"private"
    np.testing.assert_allclose(get_corner_colors(thumbnail), QUADRANT_COLORS, atol=4)
