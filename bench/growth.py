"""Times each job at one size and at ten times that size. The ratio of the times should be at most ten."""

import json
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import urllib3

from bench.common import SCENEFIND_COMMAND, measure_seconds, print_result, read_json_lines
from bench.queries import run_http_server
from scenefind import Library, Settings
from tests.services.valkey import run_valkey


def measure_growth(name: str, size: int, time_job: Callable[[slice], float]) -> None:
    """`time_job` returns the seconds that the job takes on a slice of the data. A first run loads the models."""
    time_job(slice(0, size))
    seconds = time_job(slice(size, 2 * size))
    tenfold_seconds = time_job(slice(2 * size, 12 * size))
    print_result(name, size=size, seconds=seconds, tenfold=tenfold_seconds, ratio=tenfold_seconds / seconds)


def run_benchmark(data_directory: Path) -> None:
    rows = read_json_lines(data_directory / "coco.jsonl")
    paths = [(data_directory / row["file"]).resolve() for row in rows]
    captions = [row["captions"] for row in rows]
    library = Library("coco")
    library.index(data_directory / "coco")
    id_by_source = {asset.source: asset.id for asset in library.store.assets.scan_assets()}
    asset_ids = [id_by_source[str(path)] for path in paths]

    def time_training(subset: slice) -> float:
        with tempfile.NamedTemporaryFile("w", suffix=".jsonl") as file:
            for asset_id, photo_captions in zip(asset_ids[subset], captions[subset], strict=True):
                print(json.dumps({"path": asset_id, "caption": photo_captions[0]}), file=file, flush=True)
            return measure_seconds(library.train, file.name, activate=False)

    def time_classification(subset: slice) -> float:
        return measure_seconds(library.classify, ["indoors", "a street", "nature"], *asset_ids[subset])

    def time_illustration(subset: slice) -> float:
        markdown = "\n\n".join(photo_captions[1] for photo_captions in captions[subset])
        return measure_seconds(library.illustrate, markdown, *asset_ids[subset])

    def time_indexing(subset: slice, profile: str, broker: str | None = None) -> float:
        new_library = Library("bench-growth", Settings.load(broker=broker))
        with tempfile.TemporaryDirectory() as directory:
            for path in paths[subset]:
                shutil.copy(path, directory)
            seconds = measure_seconds(new_library.index, directory, profile=profile)
        new_library.delete()
        return seconds

    measure_growth("train, captioned photos", 30, time_training)
    measure_growth("classify, photos", 50, time_classification)
    measure_growth("illustrate, paragraphs and photos", 10, time_illustration)
    with run_http_server("scenefind", "serve", "--library", "coco", "--port") as (pool, _):
        measure_growth("rerank, ids", 50, lambda subset: measure_seconds(request_rerank, pool, asset_ids[subset]))
    measure_growth("classic profile, photos", 5, partial(time_indexing, profile="classic"))
    with run_valkey() as broker:
        command = [*SCENEFIND_COMMAND, "worker", "--broker", broker.url]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as worker:
            try:
                measure_growth("Celery, photos", 12, partial(time_indexing, profile="default", broker=broker.url))
            finally:
                worker.terminate()


def request_rerank(pool: urllib3.HTTPConnectionPool, asset_ids: list[str]) -> None:
    body = {"query": "a dog and a boat", "library": "coco", "documents": asset_ids}
    response = pool.request("POST", "/v2/rerank", json=body)
    assert len(response.json()["results"]) == len(asset_ids), response.data
