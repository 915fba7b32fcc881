"""Samples the memory of a Celery worker and its decoders while it indexes many photos, and then a long video.

    python bench/memory.py --broker redis://localhost:6379 [--photos 5000] [--distinct 5000] [--minutes 120]

Without --broker it samples `scenefind index` itself. The media are crops of the sample photos. With fewer --distinct
than --photos, the rest are copies, which are read and written as usual but not embedded again.
"""

import argparse
import json
import random
import shutil
import subprocess
import sys
import tempfile
import time
import uuid
from contextlib import suppress
from pathlib import Path

import av
import psutil
from PIL import Image

from scenefind import Library
from scenefind.plugin_config.samples import list_sample_photos

COMMAND = [sys.executable, "-m", "scenefind"]
SCENE_SECONDS = 60


def create_crop(index: int, size: tuple[int, int]) -> Image.Image:
    generator = random.Random(index)
    with Image.open(generator.choice(list_sample_photos())) as photo:
        left, top = generator.uniform(0, 0.3) * photo.width, generator.uniform(0, 0.3) * photo.height
        return photo.convert("RGB").resize(size, box=(left, top, left + 0.7 * photo.width, top + 0.7 * photo.height))


def write_photos(directory: Path, count: int, distinct_count: int) -> None:
    for index in range(count):
        # Copies are spread evenly, so that the model works until the end.
        if index == 0 or index * distinct_count // count != (index - 1) * distinct_count // count:
            create_crop(index, (640, 480)).save(directory / f"{index:06}.jpg")
        else:
            shutil.copy(directory / f"{index - 1:06}.jpg", directory / f"{index:06}.jpg")


def write_video(directory: Path, minutes: int, height: int) -> None:
    """Write a video with one static shot per minute, at one frame per second."""
    size = (height * 16 // 9 // 2 * 2, height)
    with av.open(str(directory / "long.mp4"), "w") as container:
        options = {"preset": "ultrafast", "g": "30"}
        stream = container.add_stream("libx264", rate=1, options=options, width=size[0], height=size[1])
        for scene in range(minutes):
            frame = av.VideoFrame.from_image(create_crop(scene, size)).reformat(format="yuv420p")
            for second in range(SCENE_SECONDS):
                frame.pts = scene * SCENE_SECONDS + second
                container.mux(stream.encode(frame))
        container.mux(stream.encode())


def get_resident_megabytes(process: subprocess.Popen[bytes]) -> float:
    """Return the RSS of `process` and its decoders. It is an upper bound, because shared pages count repeatedly."""
    total = 0
    with suppress(psutil.Error):
        parent = psutil.Process(process.pid)
        for member in (parent, *parent.children()):
            total += member.memory_info().rss
    return total / 1e6


def measure_peak_memory(library: Library, directory: Path, broker: str | None) -> dict[str, object]:
    flags = ["--broker", broker] if broker else []
    worker = subprocess.Popen([*COMMAND, "worker", *flags], stderr=subprocess.DEVNULL) if broker else None
    command = [*COMMAND, "index", str(directory), "--library", library.name, "--json", *flags]
    samples = []
    try:
        with subprocess.Popen(command, stdout=subprocess.PIPE) as indexer:
            while indexer.poll() is None:
                samples.append(get_resident_megabytes(worker or indexer))
                time.sleep(0.5)
            report = json.loads(indexer.communicate()[0])
    finally:
        if worker:
            worker.terminate()
            worker.wait()
    quarters = [samples[len(samples) * n // 4 : len(samples) * (n + 1) // 4] for n in range(4)]
    peaks = [round(max(quarter, default=0)) for quarter in quarters]
    return {"added": report["added"], "failed": len(report["failed"]), "peak_mb_by_quarter": peaks}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", type=int, default=5000)
    parser.add_argument("--distinct", type=int)
    parser.add_argument("--minutes", type=int, default=120)
    parser.add_argument("--height", type=int, default=1080, help="the height of the video in pixels")
    parser.add_argument("--broker")
    options = parser.parse_args()
    library = Library(f"bench-memory-{uuid.uuid4().hex[:8]}")
    library.store.engine.close()  # A local node starts now, so that it is not a child of a measured process.
    writers = {
        "photos": lambda directory: write_photos(directory, options.photos, options.distinct or options.photos),
        "minutes": lambda directory: write_video(directory, options.minutes, options.height),
    }
    for name, write_media in writers.items():
        if size := getattr(options, name):
            with tempfile.TemporaryDirectory() as directory:
                write_media(Path(directory))
                print(
                    json.dumps({name: size} | measure_peak_memory(library, Path(directory), options.broker)), flush=True
                )
                library.delete()


if __name__ == "__main__":
    main()
