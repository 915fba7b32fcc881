"""Times a rescan of unchanged files against a directory walk that only calls `stat`.

    python bench/rescan.py [--files 100000] [--directory DIR]

The files are empty, and their asset documents are written without embedding: a rescan reads neither.
"""

import argparse
import json
import os
import tempfile
import time
import uuid
from dataclasses import replace
from pathlib import Path
from statistics import median

from scenefind import Library
from scenefind.encoders.registry import build_initial_generation
from scenefind.indexer.planner import create_plan
from scenefind.indexer.sources.directory import list_directories

FILES_PER_DIRECTORY = 200


def create_empty_files(root: Path, count: int) -> None:
    for index in range(count):
        album = index // FILES_PER_DIRECTORY
        directory = root / str(2000 + album // 20) / f"Album {album}"
        if index % FILES_PER_DIRECTORY == 0:
            directory.mkdir(parents=True)
        (directory / f"IMG_{index:06}.jpg").touch()


def write_asset_documents(library: Library, root: Path) -> None:
    store = library.store
    store.ensure_generation(build_initial_generation(library.settings))
    pending = create_plan(store, list_directories([root])).pending_assets.values()
    store.assets.save_assets([replace(asset, state="done", kind="photo", content_hash=asset.id) for asset in pending])
    store.assets.refresh()


def stat_with_scandir(directory: str) -> int:
    count = 0
    with os.scandir(directory) as items:
        for item in items:
            if item.is_dir():
                count += stat_with_scandir(item.path)
            else:
                item.stat()
                count += 1
    return count


def stat_with_os_walk(root: str) -> int:
    return sum(1 for directory, _, names in os.walk(root) for name in names if os.stat(f"{directory}/{name}"))  # noqa: PTH116


def measure_rescan(library: Library, root: Path, file_count: int, repeat_count: int) -> dict[str, float]:
    def rescan_with_cleared_caches() -> int:
        library.store.engine.send_request("POST", f"/{library.store.assets.index}/_cache/clear")
        return library.index(root).unchanged

    methods = {
        "scandir": lambda: stat_with_scandir(str(root)),
        "os_walk": lambda: stat_with_os_walk(str(root)),
        "rescan": lambda: library.index(root).unchanged,
        "rescan_with_engine_caches_cleared": rescan_with_cleared_caches,
    }
    seconds: dict[str, list[float]] = {name: [] for name in methods}
    for _ in range(repeat_count + 1):
        for name, count_files in methods.items():
            start = time.perf_counter()
            assert count_files() == file_count
            seconds[name].append(time.perf_counter() - start)
    medians = {name: median(times[1:]) for name, times in seconds.items()}
    baseline_seconds = min(medians["scandir"], medians["os_walk"])
    ratios = {f"{name}_ratio": value / baseline_seconds for name, value in medians.items() if name.startswith("rescan")}
    return {f"{name}_seconds": value for name, value in medians.items()} | ratios


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=100_000)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--directory", help="the parent directory of the generated files")
    options = parser.parse_args()
    library = Library(f"bench-rescan-{uuid.uuid4().hex[:8]}")
    with tempfile.TemporaryDirectory(dir=options.directory) as temporary_name:
        root = Path(temporary_name).resolve()
        create_empty_files(root, options.files)
        try:
            write_asset_documents(library, root)
            metrics = measure_rescan(library, root, options.files, options.repeats)
        finally:
            library.delete()
    print(json.dumps({"files": options.files} | {name: round(value, 3) for name, value in metrics.items()}))


if __name__ == "__main__":
    main()
