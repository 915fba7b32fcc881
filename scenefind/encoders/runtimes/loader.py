"""Selects the fastest runtime for this machine, and opens compiled towers on it."""

import os
import platform
import subprocess
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from importlib.util import find_spec
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import numpy as np

from scenefind.artifacts.artifact_cache import ensure_cached_directory
from scenefind.encoders.runtimes.telemetry import disable_telemetry
from scenefind.errors import SetupError
from scenefind.plugin_config.profiles import Profile
from scenefind.plugin_config.settings import Settings
from scenefind.system.console import announce_step

COMPILER_VERSION = 2
_COMPILER_COMMAND = (sys.executable, "-W", "ignore", "-P", "-m", "scenefind.encoders.runtimes.compiler")
_MAX_ERROR_LENGTH = 1500
_OPENVINO_FIRST_RUN_LOCK = threading.Lock()

type Tower = Callable[[np.ndarray], list[np.ndarray]]
"""Maps a batch of inputs to the list of a model's outputs. Thread-safe."""


def get_core_count(settings: Settings) -> int:
    """Return the number of cores that this process may use, within the limits of its container."""
    from joblib import cpu_count

    return settings.threads or cpu_count()


def _has_gpu() -> bool:
    # Importing torch takes seconds, so it is imported only where a GPU is likely.
    if not (Path("/dev/nvidiactl").exists() or Path("/dev/dxg").exists() or sys.platform == "darwin"):
        return False
    from scenefind.encoders.runtimes.torch_backend import detect_device

    return detect_device() != "cpu"


def _has_vnni() -> bool:
    cpu_info = Path("/proc/cpuinfo")
    return platform.machine() == "x86_64" and cpu_info.exists() and "_vnni" in cpu_info.read_text()


def choose_runtime(settings: Settings) -> str:
    """Return `settings.runtime`, with "auto" resolved.

    OpenVINO's int8 is the fastest with VNNI, and no faster than fp32 without it. ONNX Runtime's is faster on every CPU.
    """
    if settings.runtime != "auto":
        return settings.runtime
    if _has_gpu():
        return "torch"
    return "openvino" if _has_vnni() and find_spec("openvino") else "onnx"


def ensure_compiled_model(settings: Settings, profile: Profile, target: str) -> Path:
    """Return the cache directory of `target` for a SigLIP `profile`. The first call downloads and compiles the model.

    `target` is the name of a runtime, or "words" for the tokenizer and the token embeddings.
    """
    checkpoint = profile.checkpoint
    directory = settings.cache / "models" / f"{checkpoint.slug}-c{COMPILER_VERSION}" / target

    def download_checkpoint(output_directory: Path) -> None:
        # The download draws its progress bar on stderr.
        _run_compiler(profile, target, output_directory, capture_stderr=False)

    def compile_towers(output_directory: Path) -> None:
        ensure_compiled_model(settings, profile, "words")
        with announce_step("Compiling it"):
            _run_compiler(profile, target, output_directory, capture_stderr=True)

    if target == "words":
        description = f"{checkpoint.repo} ({checkpoint.download_size})"
        return ensure_cached_directory(directory, description, download_checkpoint)
    return ensure_cached_directory(directory, f"the model for {target}", compile_towers)


def _run_compiler(profile: Profile, target: str, output_directory: Path, *, capture_stderr: bool) -> None:
    process = subprocess.run(
        [*_COMPILER_COMMAND, profile.name, target, str(output_directory)],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE if capture_stderr else None,
        text=True,
        check=False,
    )
    if process.returncode:
        cause = (process.stderr or "see the lines above").strip()[-_MAX_ERROR_LENGTH:]
        raise SetupError(f"Could not build {output_directory}: {cause}")


def open_tower(directory: Path, name: str, runtime: str, thread_count: int, stream_count: int) -> Tower:
    """Open the tower `name` in `directory`. It runs `stream_count` inputs at once, on `thread_count` cores in total."""
    disable_telemetry()
    if runtime == "torch":
        from scenefind.encoders.runtimes.torch_backend import TorchTower

        return TorchTower(directory / f"{name}.safetensors")
    if runtime == "onnx":
        run_model = _open_onnx_model(directory / f"{name}.onnx", thread_count, stream_count)
    else:
        run_model = _open_openvino_model(directory / f"{name}.xml", thread_count, stream_count)
    executor = ThreadPoolExecutor(stream_count, f"{name}-tower")

    # Each input runs separately: activations are quantized per run, and a result must not depend on its batch.
    def run_batch(batch: np.ndarray) -> list[np.ndarray]:
        outputs_by_input = executor.map(run_model, batch[:, None])
        return [np.concatenate(arrays) for arrays in zip(*outputs_by_input, strict=True)]

    return run_batch


def _open_onnx_model(path: Path, thread_count: int, stream_count: int) -> Tower:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = max(1, thread_count // stream_count)
    options.log_severity_level = 3
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    input_name = session.get_inputs()[0].name
    return lambda inputs: session.run(None, {input_name: inputs})


def _open_openvino_model(path: Path, thread_count: int, stream_count: int) -> Tower:
    import openvino

    options = {
        "NUM_STREAMS": str(stream_count),
        "INFERENCE_NUM_THREADS": str(thread_count),
        "ENABLE_CPU_PINNING": "NO",
        "INFERENCE_PRECISION_HINT": "f32",
        "DYNAMIC_QUANTIZATION_GROUP_SIZE": "128",
    }
    model = openvino.Core().compile_model(os.fspath(path), "CPU", options)
    idle_requests: SimpleQueue[Any] = SimpleQueue()
    for _ in range(stream_count):
        idle_requests.put(model.create_infer_request())
    first_run_finished = threading.Event()

    def run_request(inputs: np.ndarray) -> list[np.ndarray]:
        request = idle_requests.get()
        try:
            request.start_async([np.ascontiguousarray(inputs)])
            request.wait()
            return [tensor.data.copy() for tensor in request.output_tensors]
        finally:
            idle_requests.put(request)

    # The bindings initialize their statics in the first run, and deadlock on the GIL if two threads do that at once.
    def run_model(inputs: np.ndarray) -> list[np.ndarray]:
        with nullcontext() if first_run_finished.is_set() else _OPENVINO_FIRST_RUN_LOCK:
            outputs = run_request(inputs)
        first_run_finished.set()
        return outputs

    return run_model
