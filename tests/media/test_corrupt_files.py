"""Randomly corrupted and truncated files in each main format."""

import subprocess
import sys

import numpy as np
import pytest

from tests.media.synthetic_media import build_dng, draw_quadrants, encode_image, generate_clock_frames, write_video

# Runs in a subprocess, because pytest replaces the warning filters and log handlers.
READ_FILES_SCRIPT = """
import sys
from pathlib import Path
from scenefind.media import MediaError, probe, read_photo, read_shots

for path in Path(sys.argv[1]).iterdir():
    try:
        result = read_photo(path, 32) if probe(path, "").kind == "photo" else list(read_shots(path.read_bytes(), 0, 9))
        print("decoded" if result else "empty")
    except MediaError:
        print("rejected")
"""


@pytest.mark.integration
def test_corrupt_files_are_decoded_or_rejected_without_stderr_output(tmp_path):
    intact_files = [
        write_video(tmp_path / name, generate_clock_frames(2)).read_bytes()
        for name in ("a.mp4", "a.mkv", "a.avi", "a.m2ts")
    ]
    intact_files += [
        encode_image(draw_quadrants(), format) for format in ("JPEG", "PNG", "GIF", "WEBP", "AVIF", "HEIF", "BMP")
    ]
    intact_files += [encode_image(draw_quadrants(), "TIFF", compression=name) for name in ("tiff_lzw", "jpeg")]
    intact_files += [build_dng(draw_quadrants())]
    generator = np.random.default_rng(0)
    for index, data in enumerate(intact_files * 20):
        corrupt_data = np.frombuffer(data, np.uint8).copy()
        corrupt_data[generator.integers(len(data), size=4)] = generator.integers(256, size=4)
        size = generator.choice([len(data), generator.integers(len(data))])
        (tmp_path / str(index)).write_bytes(corrupt_data[:size])
    process = subprocess.run(
        [sys.executable, "-c", READ_FILES_SCRIPT, tmp_path], capture_output=True, text=True, check=False
    )
    assert (process.stderr, process.returncode) == ("", 0)
    assert set(process.stdout.split()) == {"decoded", "rejected"}
