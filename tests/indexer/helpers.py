"""Small media files, library snapshots and CLI subprocesses for the indexer tests."""

import os
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import asdict
from hashlib import sha256
from pathlib import PurePosixPath

from scenefind.encoders.siglip_encoder import get_default_encoder
from tests.sample_media import load_sample_photo, write_video

SUBJECTS = ("chelsea", "rocket", "coffee", "astronaut")
COMMAND = (sys.executable, "-m", "scenefind")


def write_photo(path, number=0):
    """Write a small JPEG of `SUBJECTS[number % 4]` ("chelsea" is a cat). Each `number` has a distinct content hash."""
    path.parent.mkdir(parents=True, exist_ok=True)
    load_sample_photo(SUBJECTS[number % len(SUBJECTS)]).resize((128 + number, 96)).save(path, "JPEG")
    return path


def populate_directory(directory):
    """Write three photos, an empty file, and the shortest video that is split into several jobs."""
    for number, name in enumerate(("a.jpg", "b.jpg", "deep/c.jpg")):
        write_photo(directory / name, number)
    (directory / "empty.jpg").touch()
    scenes = [(load_sample_photo("brick"), 120), (load_sample_photo("astronaut"), 6)]
    write_video(directory / "long.mp4", scenes, rate=1, size=(96, 64))
    return directory


def get_nonzero_counts(report):
    """Return the nonzero counts of an `IndexReport`. A list counts as its length."""
    counts = {name: value if isinstance(value, int) else len(value) for name, value in asdict(report).items()}
    return {name: count for name, count in counts.items() if count}


def get_embedded_count(library):
    """Return the number of images that this process has embedded."""
    return get_default_encoder(library.settings).embedded_image_count


def read_documents(library, index):
    """Refresh `index` and return the `_source` of all its documents, by id."""
    library.store.engine.send_request("POST", f"/{index}/_refresh")
    return {hit["_id"]: hit["_source"] for hit in library.store.engine.scan_hits(index, {}, "id")}


def get_assets_by_name(library):
    """Return all assets, by file name."""
    library.store.assets.refresh()
    return {PurePosixPath(asset.source).name: asset for asset in library.store.assets.scan_assets()}


def list_indexed_names(library):
    """Return the file name of each row of the `vectors` index, sorted."""
    rows = read_documents(library, library.store.vectors.alias).values()
    return sorted(PurePosixPath(row["source"]).name for row in rows)


def snapshot_library(library):
    """Return all assets, rows and blob hashes, for comparing libraries. State documents are excluded."""
    store = library.store
    documents = read_documents(library, store.assets.index)
    blobs = read_documents(library, store.blobs.index)
    return {
        "assets": {asset_id: document for asset_id, document in documents.items() if "note" not in document},
        "rows": read_documents(library, store.vectors.alias),
        "blobs": {key: sha256(blob["data"].encode()).hexdigest() for key, blob in blobs.items()},
    }


def get_top_file_name(library, query):
    return PurePosixPath(library.search(query, 1, all=True).hits[0].path).name


def run_command(*arguments, **setting_overrides):
    """Run a scenefind command to completion. `setting_overrides` are passed as environment variables."""
    command = [*COMMAND, *map(str, arguments)]
    environment = _build_environment(setting_overrides)
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)


@contextmanager
def start_command(*arguments, **setting_overrides):
    """Yield the process of a scenefind command, with stdout piped, and kill it on exit."""
    command = [*COMMAND, *map(str, arguments)]
    environment = _build_environment(setting_overrides)
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def _build_environment(setting_overrides):
    return os.environ | {f"SCENEFIND_{name.upper()}": str(value) for name, value in setting_overrides.items()}
