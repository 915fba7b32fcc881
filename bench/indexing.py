"""Measures the indexing throughput of scenefind and its peers.

scenefind's time includes decoding, regions, thumbnails and writing to the engine. The peers only decode and embed.
Neither side's time includes loading its model.
"""

import itertools
import shutil
import tempfile
from functools import partial
from pathlib import Path

import av
import numpy as np
from PIL import Image

from bench.common import measure_seconds, print_result
from bench.peers import OnnxPeer, TorchPeer
from scenefind import Library

_FRAME_RATE = 30
_SHOT_FRAME_COUNT = 6 * _FRAME_RATE
_VIDEO_COUNT = 4


def copy_photos(photos: list[Path], output_directory: Path) -> None:
    for path in photos:
        shutil.copyfile(path, output_directory / path.name)


def write_large_photos(photos: list[Path], output_directory: Path) -> None:
    """Upscale `photos` to 12 megapixels and add sensor noise, so that they take 3 to 4 MB like a camera's files."""
    noise = np.random.default_rng(0).normal(0, 4, (3000, 4000, 1)).astype(np.int16)
    for path in photos:
        pixels = np.asarray(Image.open(path).convert("RGB").resize((4000, 3000), Image.Resampling.BILINEAR))
        Image.fromarray((pixels + noise).clip(0, 255).astype(np.uint8)).save(output_directory / path.name, quality=92)


def write_videos(photos: list[Path], output_directory: Path, video_count: int, duration: int) -> None:
    """Write 1080p H.264 videos of `duration` seconds. Each shot is a slow pan over the next photo."""
    photo_cycle = itertools.cycle(photos)
    for video_index in range(video_count):
        with av.open(str(output_directory / f"{video_index}.mp4"), "w") as container:
            stream = container.add_stream("libx264", rate=_FRAME_RATE, options={"preset": "superfast", "b": "5M"})
            stream.codec_context.width, stream.codec_context.height = 1920, 1080
            for frame_index in range(duration * _FRAME_RATE):
                offset = 3 * (frame_index % _SHOT_FRAME_COUNT)
                if offset == 0:
                    panorama = np.asarray(Image.open(next(photo_cycle)).convert("RGB").resize((2460, 1080)))
                frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(panorama[:, offset : offset + 1920]), "rgb24")
                container.mux(stream.encode(frame))
            container.mux(stream.encode())


def time_indexing(directory: Path) -> float:
    """Return the seconds that scenefind takes to index `directory`, after a run that loads the models."""
    library = Library("bench-indexing")
    with tempfile.TemporaryDirectory() as temporary_name:
        warmup_directory = Path(temporary_name)
        for shade in range(4):
            Image.new("RGB", (64, 64), (shade, 0, 0)).save(warmup_directory / f"{shade}.png")
        write_videos(list(warmup_directory.iterdir()), warmup_directory, video_count=1, duration=1)
        library.index(warmup_directory)
    try:
        return measure_seconds(library.index, directory)
    finally:
        library.delete()


def run_benchmark(photos: list[Path], cache_directory: Path, scale: int) -> None:
    """Generate the media in `cache_directory` unless they exist, and print the throughputs."""
    small_directory, large_directory, video_directory = (
        cache_directory / f"{name}-{scale}" for name in ("640", "12mp", "1080p")
    )
    video_duration = 24 * scale
    for directory, write_media in (
        (small_directory, partial(copy_photos, photos[: 200 * scale])),
        (large_directory, partial(write_large_photos, photos[: 200 * scale])),
        (video_directory, partial(write_videos, photos, video_count=_VIDEO_COUNT, duration=video_duration)),
    ):
        if not directory.exists():
            directory.mkdir(parents=True)
            write_media(directory)

    onnx_peer = OnnxPeer()
    peers = {
        "onnx_runtime": onnx_peer,
        "sentence_transformers": TorchPeer(use_sentence_transformers=True),
        "transformers": TorchPeer(use_sentence_transformers=False),
    }
    for label, directory in (("640-pixel photos", small_directory), ("12-megapixel JPEGs", large_directory)):
        paths = sorted(directory.iterdir())
        peer_rates = {}
        for peer_name, peer in peers.items():
            sample_paths = paths[::3] if peer is onnx_peer else paths[: 24 * scale]
            peer.embed_photos(paths[:2])
            peer_rates[peer_name] = len(sample_paths) / measure_seconds(peer.embed_photos, sample_paths)
        rate = len(paths) / time_indexing(directory)
        print_result(f"index {label} per second", scenefind=rate, **peer_rates, ratio=rate / max(peer_rates.values()))

    total_duration = _VIDEO_COUNT * video_duration
    peer_rate = total_duration / measure_seconds(onnx_peer.embed_videos, sorted(video_directory.iterdir()))
    rate = total_duration / time_indexing(video_directory)
    print_result(
        "index 1080p video, seconds per second", scenefind=rate, onnx_runtime=peer_rate, ratio=rate / peer_rate
    )
