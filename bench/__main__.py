"""Benchmarks scenefind and its peers on one machine, in one run.

usage: python -m bench DATA [indexing] [queries] [scale] [growth] [--size N] [--large N]

DATA contains the directories coco, flickr8k and tasks. Run nothing else at the same time.
"""

import argparse
import os
import tempfile
from pathlib import Path

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # The `scenefind` command sets it too.

from bench import growth, indexing, queries, scale
from bench.common import describe_cpu, print_result, run_cli

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", type=Path)
parser.add_argument("sections", nargs="*", default=["indexing", "queries", "scale", "growth"])
parser.add_argument("--size", type=int, default=1, help="a multiplier for the number of indexed files")
parser.add_argument("--large", type=int, default=100_000, help="the number of photos in the large library")
arguments = parser.parse_args()

print_result("machine", cpu=describe_cpu())
if "indexing" in arguments.sections:
    cache_directory = Path(tempfile.gettempdir()) / "scenefind-bench"
    indexing.run_benchmark(sorted((arguments.data / "coco").iterdir()), cache_directory, arguments.size)
if "queries" in arguments.sections:
    run_cli("index", arguments.data / "coco", "--library", "coco")
    queries.run_benchmark("coco")
if "scale" in arguments.sections:
    for name in ("coco", "flickr8k"):
        run_cli("index", arguments.data / name, "--library", name)
    scale.run_benchmark(arguments.data, arguments.large)
if "growth" in arguments.sections:
    growth.run_benchmark(arguments.data)
