"""Device selection and the MPS lock, on a GPU that is simulated by patching torch."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import numpy as np
import pytest
import sentence_transformers
import torch
from PIL import Image
from safetensors.torch import save_file
from torch import nn

from scenefind.encoders.classic import c3d, text_encoders, vgg
from scenefind.encoders.runtimes import loader, torch_backend
from scenefind.plugin_config.settings import Settings


@dataclass
class SimulatedGpu:
    """Keeps tensors on the CPU, and records each operation with whether its thread held the MPS lock."""

    kernel_error: Exception | None = None
    operations: list[tuple[str, bool]] = field(default_factory=list)

    def record_operation(self, name):
        self.operations.append((name, torch_backend._MPS_LOCK._is_owned()))


@pytest.fixture
def simulate_gpu(monkeypatch):
    """Return a function that patches torch to report `device`, and returns its `SimulatedGpu`."""

    def patch_torch(device, kernel_error=None):
        gpu = SimulatedGpu(kernel_error)
        original_to = torch.Tensor.to

        def copy_to_device(tensor, *arguments, **options):
            if arguments and str(arguments[0]) == device:
                gpu.record_operation("to")
                arguments = ("cpu", *arguments[1:])
            return original_to(tensor, *arguments, **options)

        def copy_to_cpu(tensor):
            gpu.record_operation("cpu")
            if gpu.kernel_error:
                raise gpu.kernel_error
            return tensor

        monkeypatch.setattr(torch.Tensor, "to", copy_to_device)
        monkeypatch.setattr(torch.Tensor, "cpu", copy_to_cpu)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: device == "cuda")
        monkeypatch.setattr(torch.backends.mps, "is_available", lambda: device == "mps")
        monkeypatch.setattr(loader, "sys", type("sys", (), {"platform": "darwin"}))  # So that torch is consulted.
        return gpu

    torch_backend._probe_device.cache_clear()
    yield patch_torch
    torch_backend._probe_device.cache_clear()


def create_recording_layer(gpu, layer):
    layer.register_forward_hook(lambda *_: gpu.record_operation("forward"))
    return layer.requires_grad_(False)


def run_siglip_tower(gpu, settings, monkeypatch):
    weights_file = settings.cache / "text.safetensors"
    save_file({}, weights_file)
    monkeypatch.setattr(torch_backend, "TextTower", lambda _: create_recording_layer(gpu, nn.Linear(4, 4)))
    torch_backend.TorchTower(weights_file, torch.float32)(np.ones((1, 4), np.float32))


def run_vgg(gpu, settings, monkeypatch):
    trunk = create_recording_layer(gpu, nn.Conv2d(3, 1, 16, 16))
    monkeypatch.setattr(vgg, "load_float_network", lambda: (trunk, vgg.VggHead(nn.Linear(49, 4), nn.Linear(4, 4))))
    vgg.VggEncoder(settings, settings.runtime).compute_activations(
        Image.new("RGB", (8, 8)), np.array([[0, 0, 1, 1]], np.float32)
    )


def run_c3d(gpu, settings, monkeypatch):
    network = create_recording_layer(gpu, nn.Identity())
    network.register_parameter("weight", nn.Parameter(torch.ones(1), requires_grad=False))
    model_directory = c3d._get_model_directory(settings, "digest")
    model_directory.mkdir(parents=True)
    save_file(network.state_dict(), model_directory / c3d._WEIGHTS_FILE)
    monkeypatch.setattr(c3d, "_build_empty_network", lambda: network)
    c3d.MotionEncoder(settings, "digest").compute_fc7(Image.new("RGB", (2, 32)))


def run_sentence_transformer(gpu, settings, monkeypatch):
    class RecordingModel:
        def __init__(self, path, device=None):
            if device != "cpu":  # With None, sentence-transformers selects any available GPU.
                gpu.record_operation("to")

        def encode(self, sentences, show_progress_bar):
            gpu.record_operation("forward")

    monkeypatch.setattr(sentence_transformers, "SentenceTransformer", RecordingModel)
    monkeypatch.setattr(text_encoders, "ensure_cached_directory", lambda directory, *_: directory)
    text_encoders.load_sentence_embedder(settings)(["a cat"])


@pytest.mark.parametrize("device", ["cuda", "mps"])
def test_choose_runtime_selects_torch_when_test_kernel_runs(simulate_gpu, device):
    simulate_gpu(device)
    assert (loader.choose_runtime(Settings.load(runtime="auto")), torch_backend.detect_device()) == ("torch", device)


@pytest.mark.parametrize("device", ["cuda", "mps"])
def test_choose_runtime_warns_once_and_selects_cpu_when_test_kernel_fails(simulate_gpu, capsys, device):
    simulate_gpu(device, RuntimeError("no kernel image is available\nDebugging advice"))
    with ThreadPoolExecutor(4) as pool:
        selected_runtimes = set(pool.map(loader.choose_runtime, [Settings.load(runtime="auto")] * 4))
    assert selected_runtimes in ({"onnx"}, {"openvino"})
    assert torch_backend.detect_device() == "cpu"
    (warning,) = capsys.readouterr().err.splitlines()
    assert warning.endswith(f"cannot run on the {device} device: no kernel image is available. Using the CPU.")


@pytest.mark.parametrize("run_model", [run_c3d, run_sentence_transformer])
def test_onnx_runtime_keeps_torch_models_on_cpu(simulate_gpu, tmp_path, monkeypatch, run_model):
    gpu = simulate_gpu("cuda")
    run_model(gpu, Settings.load(cache=tmp_path, runtime="onnx"), monkeypatch)
    operation_names = {name for name, _ in gpu.operations}
    assert "forward" in operation_names
    assert "to" not in operation_names


@pytest.mark.parametrize("device", ["cuda", "mps"])
@pytest.mark.parametrize("run_model", [run_siglip_tower, run_vgg, run_c3d, run_sentence_transformer])
def test_model_operations_hold_lock_only_on_mps(simulate_gpu, tmp_path, monkeypatch, run_model, device):
    gpu = simulate_gpu(device)
    run_model(gpu, Settings.load(cache=tmp_path, runtime="torch"), monkeypatch)
    assert {name for name, _ in gpu.operations} == {"to", "forward", "cpu"}
    assert {lock_held for _, lock_held in gpu.operations} == {device == "mps"}
