"""Compiles a SigLIP profile's checkpoint for one runtime. It runs as a subprocess, so the caller never imports torch.

Usage: python -m scenefind.encoders.runtimes.compiler PROFILE TARGET OUTPUT_DIRECTORY
"""

import logging
import shutil
import sys
from pathlib import Path

import numpy as np
import torch
from huggingface_hub import hf_hub_download
from PIL import Image
from safetensors import safe_open
from safetensors.numpy import save_file

from scenefind.encoders.runtimes.int8 import convert_to_int8
from scenefind.encoders.runtimes.telemetry import disable_telemetry
from scenefind.encoders.siglip.preprocessing import (
    TOKEN_EMBEDDINGS_FILE,
    TOKENIZER_FILE,
    TokenEmbedder,
    resize_to_pixels,
)
from scenefind.encoders.siglip.towers import TextTower, VisionTower, read_weights
from scenefind.plugin_config.profiles import ModelCheckpoint, Profile, get_profile
from scenefind.plugin_config.samples import list_sample_photos

_CALIBRATION_TEXTS = (
    "a dog",
    "snow",
    "a photo of a red bicycle",
    "two children playing football on the beach at sunset",
    "an old man in a green coat reads a newspaper while a tram passes behind him",
    "wedding cake flowers 2019",
    "un chat noir sur le toit",
    "a close-up of a kitchen table with bread, cheese and a bottle of wine",
)


def download_model_file(checkpoint: ModelCheckpoint, file_name: str) -> Path:
    """Return the path of `file_name` in the Hugging Face cache, after downloading it if necessary."""
    return Path(hf_hub_download(checkpoint.repo, file_name, revision=checkpoint.revision))


def _write_token_embeddings(checkpoint: ModelCheckpoint, output_directory: Path) -> None:
    """Write the tokenizer, and the embedding table as a mappable file, so that only the rows in use occupy memory."""
    shutil.copyfile(download_model_file(checkpoint, "tokenizer.model"), output_directory / TOKENIZER_FILE)
    with safe_open(download_model_file(checkpoint, "model.safetensors"), "np") as file:
        table = file.get_tensor("text_model.embeddings.token_embedding.weight")
    np.save(output_directory / TOKEN_EMBEDDINGS_FILE, table.astype(np.float16), allow_pickle=False)


def _write_torch_weights(checkpoint: ModelCheckpoint, output_directory: Path) -> None:
    checkpoint_path = download_model_file(checkpoint, "model.safetensors")
    for name in ("vision", "text"):
        weights = read_weights(checkpoint_path, f"{name}_model")
        save_file({key: tensor.numpy() for key, tensor in weights.items()}, output_directory / f"{name}.safetensors")


def _export_onnx(tower: torch.nn.Module, samples: torch.Tensor, output_stem: Path) -> None:
    convert_to_int8(tower, samples)
    program = torch.onnx.export(tower, (samples[:1],), dynamo=True, opset_version=20, verbose=False)
    program.save(output_stem.with_suffix(".onnx"), external_data=False)


def _export_openvino(tower: torch.nn.Module, samples: torch.Tensor, output_stem: Path) -> None:
    """Export `tower` with int8 weights. OpenVINO quantizes the activations in groups at run time."""
    import nncf
    import openvino

    model = openvino.convert_model(torch.export.export(tower, (samples[:1],)), input=[list(samples[:1].shape)])
    model = nncf.compress_weights(model, mode=nncf.CompressWeightsMode.INT8_SYM)
    openvino.save_model(model, output_stem.with_suffix(".xml"), compress_to_fp16=False)


@torch.no_grad()
def _export_towers(profile: Profile, runtime: str, output_directory: Path) -> None:
    """Write the "vision" and "text" towers for a CPU `runtime`, and the "merging" tower if `profile` merges tokens."""
    checkpoint = profile.checkpoint
    checkpoint_path = download_model_file(checkpoint, "model.safetensors")
    export_tower = _export_onnx if runtime == "onnx" else _export_openvino
    photos = [Image.open(path).convert("RGB") for path in list_sample_photos()]
    pixels = np.stack([resize_to_pixels(photo, checkpoint.image_size) for photo in photos])
    token_embedder = TokenEmbedder(output_directory.parent / "words", checkpoint.max_tokens)

    def write_tower(name: str, tower: torch.nn.Module, samples: np.ndarray) -> None:
        export_tower(tower.eval(), torch.from_numpy(samples), output_directory / name)

    # Each tower is built in its call, so that only one is in memory at a time.
    write_tower("vision", VisionTower(read_weights(checkpoint_path, "vision_model")), pixels)
    write_tower(
        "text", TextTower(read_weights(checkpoint_path, "text_model")), token_embedder.embed_tokens(_CALIBRATION_TEXTS)
    )
    if profile.merged_token_counts:
        write_tower(
            "merging", VisionTower(read_weights(checkpoint_path, "vision_model"), profile.merged_token_counts), pixels
        )


def compile_target(profile: Profile, target: str, output_directory: Path) -> None:
    """Write `target`, which is "words" or the name of a runtime. A CPU runtime reads the sibling directory "words"."""
    disable_telemetry()
    logging.disable(logging.WARNING)
    if target == "words":
        _write_token_embeddings(profile.checkpoint, output_directory)
    elif target == "torch":
        _write_torch_weights(profile.checkpoint, output_directory)
    else:
        _export_towers(profile, target, output_directory)


if __name__ == "__main__":
    try:
        compile_target(get_profile(sys.argv[1]), sys.argv[2], Path(sys.argv[3]))
    except OSError as error:
        sys.exit(str(error))
