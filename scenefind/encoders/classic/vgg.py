"""VGG-16's fc6 and fc7 for boxes in an image. As in Fast R-CNN, all boxes share one pass of the convolutions."""

import logging
import warnings
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch
from PIL import Image
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional
from torchvision.models import vgg16
from torchvision.ops import roi_align

from scenefind.artifacts.artifact_cache import ensure_cached_directory
from scenefind.encoders.runtimes.compiler import download_model_file
from scenefind.encoders.runtimes.int8 import Int8Linear
from scenefind.encoders.runtimes.loader import get_core_count, open_tower
from scenefind.encoders.runtimes.torch_backend import lock_device, select_device
from scenefind.encoders.siglip.preprocessing import resize_to_pixels
from scenefind.plugin_config.profiles import VGG16
from scenefind.plugin_config.samples import list_sample_photos
from scenefind.plugin_config.settings import Settings

_PIXEL_MEAN = np.array([0.485, 0.456, 0.406], np.float32) * 255
_PIXEL_STD = np.array([0.229, 0.224, 0.225], np.float32) * 255
_FEATURE_MAP_SIZE = 14

type _Stage = Callable[[Tensor], tuple[Tensor, ...]]


class VggHead(nn.Module):
    """Maps pooled features (1, boxes, 25088) to fc6 and fc7, both before their ReLU."""

    def __init__(self, fc6: nn.Module, fc7: nn.Module) -> None:
        super().__init__()
        self.fc6 = fc6
        self.fc7 = fc7

    def forward(self, pooled_features: Tensor) -> tuple[Tensor, Tensor]:
        fc6 = self.fc6(pooled_features)
        return fc6, self.fc7(fc6.relu())


def load_float_network() -> tuple[nn.Module, VggHead]:
    """Return the convolutions before the last pooling layer, and the head, with ImageNet weights."""
    tensors = load_file(download_model_file(VGG16, "model.safetensors"))
    with torch.device("meta"):
        network = vgg16(init_weights=False).eval().requires_grad_(False)
    convolutions = {name.removeprefix("features."): tensors[name] for name in tensors if name.startswith("features.")}
    network.features.load_state_dict(convolutions, assign=True)
    head = VggHead(fc6=network.classifier[0], fc7=network.classifier[3])
    for layer, name in ((head.fc6, "pre_logits.fc1"), (head.fc7, "pre_logits.fc2")):
        parameters = {"weight": tensors[f"{name}.weight"].flatten(1), "bias": tensors[f"{name}.bias"]}
        layer.load_state_dict(parameters, assign=True)
    return network.features[:-1], head


def _preprocess_image(image: Image.Image) -> Tensor:
    pixels = (resize_to_pixels(image, VGG16.image_size) - _PIXEL_MEAN) / _PIXEL_STD
    return torch.from_numpy(pixels).permute(2, 0, 1)[None].contiguous()


def _export_trunk(trunk: nn.Module, output_path: Path) -> None:
    from onnxruntime.quantization import QuantFormat, QuantType, quantize_static

    samples = [_preprocess_image(Image.open(path).convert("RGB")) for path in list_sample_photos()]
    program = torch.onnx.export(trunk.eval(), (samples[0],), input_names=["pixels"], verbose=False)
    calibration_inputs = ({"pixels": sample.numpy()} for sample in samples)
    quantize_static(
        program.model_proto,
        output_path,
        SimpleNamespace(get_next=lambda: next(calibration_inputs, None)),
        QuantFormat.QOperator,
        per_channel=True,
        reduce_range=True,
        activation_type=QuantType.QUInt8,
    )


def _export_head(head: VggHead, output_path: Path) -> None:
    int8_head = VggHead(Int8Linear(head.fc6, per_token=True), Int8Linear(head.fc7, per_token=True)).eval()
    sample = torch.zeros(1, 2, head.fc6.in_features)
    dynamic_shapes = [{1: torch.export.Dim("boxes")}]
    program = torch.onnx.export(int8_head, (sample,), dynamic_shapes=dynamic_shapes, opset_version=20, verbose=False)
    program.save(output_path, external_data=False)


@torch.no_grad()
def _export_int8_network(output_directory: Path) -> None:
    trunk, head = load_float_network()
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            _export_trunk(trunk, output_directory / "trunk.onnx")
            _export_head(head, output_directory / "head.onnx")
    finally:
        logging.disable(logging.NOTSET)


def _open_int8_stage(directory: Path, name: str, core_count: int) -> _Stage:
    tower = open_tower(directory, name, "onnx", thread_count=core_count, stream_count=core_count)
    return lambda inputs: tuple(map(torch.from_numpy, tower(inputs.numpy())))


class VggEncoder:
    """Runs VGG-16 in int8 on ONNX Runtime or, with the `torch` runtime, in fp32 on the fastest device."""

    def __init__(self, settings: Settings, runtime: str) -> None:
        self._device = select_device(runtime)
        self._run_trunk: _Stage
        self._run_head: _Stage
        if runtime == "torch":
            modules = load_float_network()
            with lock_device(self._device):
                trunk, head = (module.to(self._device) for module in modules)
            self._run_trunk = lambda pixels: (trunk(pixels),)
            self._run_head = head
        else:
            directory = ensure_cached_directory(
                settings.cache / "models" / f"{VGG16.slug}-c1", f"VGG-16 ({VGG16.download_size})", _export_int8_network
            )
            core_count = get_core_count(settings)
            self._run_trunk = _open_int8_stage(directory, "trunk", core_count)
            self._run_head = _open_int8_stage(directory, "head", core_count)

    def compute_activations(self, image: Image.Image, boxes: np.ndarray) -> np.ndarray:
        """Return fc6 and fc7 as (2, boxes, 4096), for `boxes` (boxes, 4) in 0..1."""
        with lock_device(self._device):
            return self._run_network(image, boxes)

    @torch.inference_mode()
    def _run_network(self, image: Image.Image, boxes: np.ndarray) -> np.ndarray:
        (feature_maps,) = self._run_trunk(_preprocess_image(image).to(self._device))
        scaled_boxes = torch.from_numpy(boxes * _FEATURE_MAP_SIZE).to(self._device)
        # The box of the full image samples each cell at its center, so it reproduces the original network's output.
        crops = roi_align(feature_maps, [scaled_boxes], _FEATURE_MAP_SIZE, sampling_ratio=1, aligned=True)
        return torch.cat(self._run_head(functional.max_pool2d(crops, 2).flatten(1)[None])).cpu().numpy()
