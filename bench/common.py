"""Timing, input and output for all benchmarks."""

import json
import platform
import re
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

from scenefind.schemas.json_types import Json

SCENEFIND_COMMAND = [sys.executable, "-m", "scenefind"]


def describe_cpu() -> str:
    """Return the processor's name and family, its core count, and whether it has VNNI, which selects the runtime."""
    cpuinfo_path = Path("/proc/cpuinfo")
    if not cpuinfo_path.exists():
        return platform.processor()
    text = cpuinfo_path.read_text()
    name, family = (next(iter(re.findall(rf"{key}\s*: (.*)", text)), "?") for key in ("model name", "cpu family"))
    return f"{name} (family {family}), {text.count('processor')} cores, {'VNNI' if '_vnni' in text else 'no VNNI'}"


def measure_seconds(function: Callable[..., object], *arguments: object, **keywords: object) -> float:
    """Return the wall time of one call of `function`."""
    start = time.perf_counter()
    function(*arguments, **keywords)
    return time.perf_counter() - start


def read_json_lines(path: Path) -> list[Json]:
    return [json.loads(line) for line in path.read_text().splitlines()]


def run_cli(*arguments: object) -> list[Json]:
    """Run a `scenefind` command with `--json`, and return its output lines."""
    process = subprocess.run([*SCENEFIND_COMMAND, *map(str, arguments), "--json"], stdout=subprocess.PIPE, check=True)
    return [json.loads(line) for line in process.stdout.splitlines()]


def print_result(name: str, **metrics: object) -> None:
    rounded_metrics = {key: round(value, 3) if isinstance(value, float) else value for key, value in metrics.items()}
    print(json.dumps({"check": name, **rounded_metrics}), flush=True)
