"""Runs towers on torch: in fp16 on CUDA or MPS, and in fp32 on a CPU, as the reference for int8."""

import threading
from concurrent.futures import Future
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from pathlib import Path
from queue import SimpleQueue

import numpy as np
import torch
from safetensors.torch import load_file

from scenefind.encoders.siglip.towers import TextTower, VisionTower
from scenefind.system.console import console

_MAX_BATCH_SIZE = 64
_MPS_LOCK = threading.RLock()
_PROBE_LOCK = threading.Lock()


def lock_device(device: str) -> AbstractContextManager[object]:
    """Return the context for any operation on `device`, including transfers to and from it.

    MPS operations on two threads abort the process, so they share one lock. Other devices need none.
    """
    return _MPS_LOCK if device == "mps" else nullcontext()


def detect_device() -> str:
    """Return "cuda" or "mps" if that device can run a kernel, and otherwise "cpu"."""
    with _PROBE_LOCK:
        return _probe_device()


def select_device(runtime: str) -> str:
    """Return the device for a torch model under `runtime`. Only the `torch` runtime uses a GPU."""
    return detect_device() if runtime == "torch" else "cpu"


@cache
def _probe_device() -> str:
    if torch.cuda.is_available():
        device = "cuda"
    elif torch.backends.mps.is_available():
        device = "mps"
    else:
        return "cpu"
    # `is_available` only counts devices: the installed torch may have no kernels for their compute capability.
    try:
        with lock_device(device):
            _run_test_kernels(device)
    except Exception as error:  # torch's initialization errors share no base class.
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        console.print(f"torch {torch.__version__} cannot run on the {device} device: {cause}. Using the CPU.")
        return "cpu"
    return device


def _run_test_kernels(device: str) -> None:
    """Run one of torch's built-in kernels and one matrix product. The copy to the CPU raises asynchronous errors."""
    matrix = torch.ones(8, 8, dtype=torch.float16).to(device)
    (matrix @ (matrix + 1)).cpu()


class TorchTower:
    """A `Tower` that combines the pending inputs of all threads into one batch."""

    def __init__(self, weights_path: Path, dtype: torch.dtype | None = None) -> None:
        self._device = detect_device()
        if dtype is None:
            dtype = torch.float32 if self._device == "cpu" else torch.float16
        tower_class = VisionTower if weights_path.stem == "vision" else TextTower
        tower = tower_class(load_file(weights_path)).eval()
        with lock_device(self._device):
            self._tower = tower.to(self._device, dtype)
        self._requests: SimpleQueue[tuple[np.ndarray, Future[list[np.ndarray]]]] = SimpleQueue()
        threading.Thread(target=self._serve_requests, daemon=True).start()

    def __call__(self, batch: np.ndarray) -> list[np.ndarray]:
        futures: list[Future[list[np.ndarray]]] = [Future() for _ in batch]
        for request in zip(batch, futures, strict=True):
            self._requests.put(request)
        return [np.stack(arrays) for arrays in zip(*(future.result() for future in futures), strict=True)]

    def _serve_requests(self) -> None:
        while True:
            requests = [self._requests.get()]
            while len(requests) < _MAX_BATCH_SIZE and not self._requests.empty():
                requests.append(self._requests.get())
            inputs, futures = zip(*requests, strict=True)
            try:
                with lock_device(self._device):
                    outputs = self._run_batch(np.stack(inputs))
            except Exception as error:
                for future in futures:
                    future.set_exception(error)
            else:
                for index, future in enumerate(futures):
                    future.set_result([output[index] for output in outputs])

    def _run_batch(self, batch: np.ndarray) -> list[np.ndarray]:
        with torch.inference_mode():
            outputs = self._tower(torch.from_numpy(batch).to(self._device))
        if not isinstance(outputs, tuple):
            outputs = (outputs,)
        return [output.float().cpu().numpy() for output in outputs]
