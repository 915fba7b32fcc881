"""Generators of synthetic images, RAW files and videos, and helpers that inspect the decoded results."""

import io
from collections.abc import Callable, Iterable
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pillow_heif
import tifffile
from PIL import ExifTags, Image

pillow_heif.register_heif_opener()

RED, GREEN, BLUE, YELLOW = (220, 30, 30), (30, 200, 30), (30, 30, 220), (230, 220, 30)
QUADRANT_COLORS = [RED, GREEN, BLUE, YELLOW]


def draw_quadrants(width: int = 96, height: int = 64) -> Image.Image:
    """Return an image of four colored quadrants, which every rotation and flip changes."""
    image = Image.fromarray(np.array(QUADRANT_COLORS, np.uint8).reshape(2, 2, 3))
    return image.resize((width, height), Image.Resampling.NEAREST)


def get_corner_colors(image: Image.Image) -> np.ndarray:
    return np.array([image.getpixel((image.width * x // 4, image.height * y // 4)) for y in (1, 3) for x in (1, 3)])


def get_center_color(image: Image.Image) -> tuple[int, ...]:
    return image.getpixel((image.width // 2, image.height // 2))


def encode_image(image: Image.Image, format: str, **options: object) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, format, **options)
    return buffer.getvalue()


def build_exif(tags: dict[int, object], sub_ifd_tags: dict[int, object] | None = None) -> bytes:
    exif = Image.Exif()
    exif.update(tags)
    if sub_ifd_tags:
        exif[ExifTags.IFD.Exif] = sub_ifd_tags
    return exif.tobytes()


def build_dng(preview: Image.Image | None, orientation: int = 1) -> bytes:
    """Return a DNG file whose sensor data is a red image of 384 x 256 pixels."""
    sensor_data = np.full((256, 384), 2000, np.uint16)
    sensor_data[::2, ::2] = 40000
    camera_tags = [
        (50706, "B", 4, (1, 4, 0, 0)),
        (271, "s", 0, "Acme"),
        (272, "s", 0, "R1"),
        (274, "H", 1, orientation),
    ]
    camera_tags += [(50728, "2I", 3, (1, 1, 1, 1, 1, 1))]  # AsShotNeutral
    cfa_tags = [(33421, "H", 2, (2, 2)), (33422, "B", 4, (0, 1, 1, 2))]
    buffer = io.BytesIO()
    with tifffile.TiffWriter(buffer) as tiff:
        if preview:
            tiff.write(np.asarray(preview), subfiletype=1, subifds=1, extratags=camera_tags, metadata=None)
        tiff.write(sensor_data, photometric="cfa", extratags=cfa_tags + ([] if preview else camera_tags), metadata=None)
    return buffer.getvalue()


def create_flat_frame(color: tuple[int, int, int]) -> np.ndarray:
    return np.full((48, 64, 3), color, np.uint8)


def write_video(
    path: Path,
    frames: Iterable[tuple[float, np.ndarray | av.VideoFrame]],
    codec: str = "libx264",
    rate: int = 10,
    configure_stream: Callable[[av.VideoStream], None] = lambda stream: None,
    options: dict[str, str] | None = None,
    tags: dict[str, str] | None = None,
) -> Path:
    """Encode `(seconds, pixels)` frames. `options` and `tags` belong to the container."""
    with av.open(path, "w", container_options=options or {}) as container:
        container.metadata.update(tags or {})
        stream = container.add_stream(codec, rate=rate)
        context = stream.codec_context
        context.gop_size, context.thread_count = 2 * rate, 1
        if codec == "libx264":
            context.options = {"preset": "veryfast", "crf": "12"}
        for index, (time, pixels) in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24") if isinstance(pixels, np.ndarray) else pixels
            if index == 0:
                context.width, context.height = frame.width, frame.height
                configure_stream(stream)
            frame.pts, frame.time_base = round(time * rate), Fraction(1, rate)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def write_audio(path: Path, codec: str = "aac") -> Path:
    with av.open(path, "w") as container:
        stream = container.add_stream(codec, rate=8000, layout="mono")
        frame = av.AudioFrame.from_ndarray(np.zeros((1, 8000), np.float32), "fltp", "mono")
        frame.sample_rate = 8000
        container.mux(stream.encode(frame) + stream.encode())
    return path


def generate_clock_frames(seconds: float, offset: float = 0) -> Iterable[tuple[float, np.ndarray]]:
    """Yield frames at 10 fps that encode their index in binary, in two pixel rows: too few to be detected as a cut."""
    for index in range(round(seconds * 10)):
        pixels = create_flat_frame((128, 128, 128))
        pixels[:2] = np.repeat([255 * (index >> bit & 1) for bit in range(8)], 8)[:, None]
        yield offset + index / 10, pixels


def read_clock(image: Image.Image) -> float:
    """Return the time in seconds that a frame of `generate_clock_frames` encodes."""
    return sum(2**bit for bit in range(8) if image.getpixel((8 * bit + 4, 0))[1] > 128) / 10


def generate_noisy_clock(seconds: float) -> Iterable[tuple[float, np.ndarray]]:
    """Yield `generate_clock_frames` with added noise, so that byte offsets are proportional to time."""
    generator = np.random.default_rng(0)
    for time, pixels in generate_clock_frames(seconds):
        pixels[16:] = generator.integers(96, 160, (32, 64, 1))
        yield time, pixels


def zero_bytes(data: bytes, start_fraction: float, end_fraction: float) -> bytes:
    start, end = round(len(data) * start_fraction), round(len(data) * end_fraction)
    return data[:start] + bytes(end - start) + data[end:]


def write_video_with_audio(
    path: Path, frame_times: Iterable[float], audio_seconds: int, video_codec: str, audio_codec: str
) -> Path:
    """Write flat frames at `frame_times`, and an audio stream of `audio_seconds`."""
    with av.open(path, "w") as container:
        video = container.add_stream(video_codec, rate=25, width=64, height=48)
        audio = container.add_stream(audio_codec, rate=44100, layout="mono", bit_rate=64_000)
        packets = []
        for time in frame_times:
            frame = av.VideoFrame.from_ndarray(create_flat_frame(RED), "rgb24")
            frame.pts, frame.time_base = round(time * 25), Fraction(1, 25)
            packets += video.encode(frame)
        samples = av.AudioFrame.from_ndarray(np.zeros((1, 44100 * audio_seconds), np.float32), "fltp", "mono")
        samples.sample_rate, samples.pts, samples.time_base = 44100, 0, Fraction(1, 44100)
        packets += video.encode() + audio.encode(samples) + audio.encode()
        container.mux(sorted(packets, key=lambda packet: packet.dts * packet.time_base))
    return path
