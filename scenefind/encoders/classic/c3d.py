"""C3D up to fc7, in the layout of mmaction2's Sports-1M checkpoint. It runs only with weights from a checkpoint."""

import hashlib
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import requests
import torch
from PIL.Image import Image
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.nn import functional

from scenefind.artifacts.artifact_cache import ensure_cached_directory
from scenefind.encoders.runtimes.loader import choose_runtime
from scenefind.encoders.runtimes.torch_backend import lock_device, select_device
from scenefind.errors import InputError, SetupError
from scenefind.plugin_config.profiles import ProfileSettings
from scenefind.plugin_config.settings import Settings
from scenefind.system.console import announce_step

_CHANNEL_COUNTS = {"1a": 64, "2a": 128, "3a": 256, "3b": 256, "4a": 512, "4b": 512, "5a": 512, "5b": 512}
_MAX_POOLS = {"1a": ((1, 2, 2), 0), "2a": (2, 0), "3b": (2, 0), "4b": (2, 0), "5b": (2, (0, 1, 1))}
"""The kernel size and padding of the pooling that follows a convolution."""
_PIXEL_MEAN = (104, 117, 128)
_WEIGHTS_FILE = "c3d.safetensors"
_DIGEST_LENGTH = 12


class C3d(nn.Module):
    """The network, with the parameter names of the checkpoint."""

    def __init__(self) -> None:
        super().__init__()
        in_channels = 3
        for name, out_channels in _CHANNEL_COUNTS.items():
            self.add_module(f"conv{name}", nn.ModuleDict({"conv": nn.Conv3d(in_channels, out_channels, 3, padding=1)}))
            in_channels = out_channels
        self.fc6 = nn.Linear(8192, 4096)
        self.fc7 = nn.Linear(4096, 4096)

    def forward(self, clips: Tensor) -> Tensor:
        """Map RGB `clips` (clips, 16, 112, 112, 3) in 0..255 to fc7 after its ReLU, (clips, 4096)."""
        feature_maps = (clips.float() - torch.tensor(_PIXEL_MEAN, device=clips.device)).permute(0, 4, 1, 2, 3)
        for name in _CHANNEL_COUNTS:
            feature_maps = getattr(self, f"conv{name}")["conv"](feature_maps).relu()
            if name in _MAX_POOLS:
                kernel_size, padding = _MAX_POOLS[name]
                feature_maps = functional.max_pool3d(feature_maps, kernel_size, padding=padding)
        return self.fc7(self.fc6(feature_maps.flatten(1)).relu()).relu()


def _build_empty_network() -> C3d:
    with torch.device("meta"):
        return C3d().eval().requires_grad_(False)


def _get_model_directory(settings: Settings, digest: str) -> Path:
    return settings.cache / "models" / f"c3d-{digest}"


def _read_checkpoint(path: Path, source: str) -> dict[str, Tensor]:
    """Return the network's tensors from `path`, the local file of `source`. Raises `InputError` if one is missing."""
    try:
        # `weights_only` reads tensors and plain containers, and rejects a file that would run code.
        content = load_file(path) if source.endswith(".safetensors") else torch.load(path, "cpu", weights_only=True)
        tensors = {name.removeprefix("backbone."): value for name, value in content.get("state_dict", content).items()}
    except Exception:  # The errors of the two readers share no base class.
        raise InputError(f"{source} is not a C3D checkpoint: it is damaged, or holds more than tensors.") from None
    expected_shapes = {name: tensor.shape for name, tensor in _build_empty_network().state_dict().items()}
    for name, shape in expected_shapes.items():
        if getattr(tensors.get(name), "shape", None) != shape:
            raise InputError(f"{source} is not a C3D checkpoint: it has no {name} of shape {list(shape)}.")
    return {name: tensors[name].float().contiguous() for name in expected_shapes}


def _download_checkpoint(url: str, output_path: Path) -> None:
    with announce_step("Fetching the C3D checkpoint"), requests.get(url, stream=True, timeout=60) as response:
        response.raise_for_status()
        response.raw.decode_content = True
        with output_path.open("wb") as file:
            shutil.copyfileobj(response.raw, file)


def install_checkpoint(settings: Settings, source: str) -> str:
    """Validate the checkpoint at the path or URL `source`, cache it as safetensors, and return its digest."""
    with TemporaryDirectory() as temporary_directory:
        try:
            if source.startswith(("http://", "https://")):
                path = Path(temporary_directory) / "checkpoint"
                _download_checkpoint(source, path)
            else:
                path = Path(source).expanduser()
            with path.open("rb") as file:
                digest = hashlib.file_digest(file, "sha256").hexdigest()[:_DIGEST_LENGTH]
        except OSError as error:
            raise InputError(f"The C3D checkpoint {source} cannot be read: {error.strerror or error}.") from None

        def write_weights(output_directory: Path) -> None:
            save_file(_read_checkpoint(path, source), output_directory / _WEIGHTS_FILE)

        ensure_cached_directory(_get_model_directory(settings, digest), "C3D", write_weights)
    return digest


class MotionEncoder:
    """Runs the C3D checkpoint with `digest`. If that is not cached, it is installed from `c3d_checkpoint`."""

    def __init__(self, settings: Settings, digest: str) -> None:
        weights_path = _get_model_directory(settings, digest) / _WEIGHTS_FILE
        source = ProfileSettings.load().c3d_checkpoint
        if not weights_path.exists() and (not source or install_checkpoint(settings, source) != digest):
            raise SetupError(
                f"This library's video is embedded with the C3D checkpoint whose SHA-256 starts with {digest}. "
                "Set SCENEFIND_C3D_CHECKPOINT to its path or URL."
            )
        self._device = select_device(choose_runtime(settings))
        network = _build_empty_network()
        network.load_state_dict(load_file(weights_path), assign=True)
        with lock_device(self._device):
            self._network = network.to(self._device)

    @torch.inference_mode()
    def compute_fc7(self, stacked_frames: Image) -> np.ndarray:
        """Return (1, 4096) for a clip whose square frames are stacked vertically in one image."""
        size = stacked_frames.width
        clip = torch.from_numpy(np.array(stacked_frames)).view(1, -1, size, size, 3)
        with lock_device(self._device):
            return self._network(clip.to(self._device)).cpu().numpy()
