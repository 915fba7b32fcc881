"""The encoder of the classic profile. Its f(x) and g(y) lie in different spaces, which W or fragment sets link."""

from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from PIL.Image import Image

from scenefind.encoders.base import Encoder, FrameTimes
from scenefind.encoders.classic.text_encoders import TEXT_REPRESENTATIONS
from scenefind.linalg import normalize_vectors
from scenefind.plugin_config.profiles import Profile, ProfileConfig
from scenefind.plugin_config.settings import Settings
from scenefind.schemas.features import Features
from scenefind.system.console import console

if TYPE_CHECKING:
    from scenefind.encoders.classic.c3d import MotionEncoder
    from scenefind.encoders.classic.vgg import VggEncoder

_FULL_IMAGE_BOXES = np.array([[0, 0, 1, 1]], np.float32)
_NO_C3D_MESSAGE = "No C3D checkpoint is set: video uses VGG-16 on frames."


def select_layer(activations: np.ndarray, layer: str) -> np.ndarray:
    """Return the unit vectors of `layer` (fc6, fc6_relu, fc7 or fc7_relu), from fc6 and fc7 as (2, ..., dim).

    >>> select_layer(np.array([[3.0, -4.0], [-1.0, 2.0]]), "fc7_relu").tolist()
    [0.0, 1.0]
    """
    fc6, fc7 = activations
    vectors = (fc7 if layer.startswith("fc7") else fc6).astype(np.float32)
    return normalize_vectors(np.maximum(vectors, 0) if layer.endswith("_relu") else vectors)


class ClassicEncoder(Encoder):
    """Embeds photos with VGG-16, video with C3D or VGG-16, and texts with one of `TEXT_REPRESENTATIONS`."""

    def __init__(self, settings: Settings, profile: Profile, config: ProfileConfig) -> None:
        super().__init__(settings, profile)
        self.config = config
        c3d_suffix = f"-c3d-{config.c3d_digest}" if config.c3d_digest else ""
        self.id = f"{self.model.slug}-{config.layer}-p{config.proposals}{c3d_suffix}"
        self.photo_decode_size = self.model.image_size
        self.uses_motion_model = bool(config.c3d_digest)
        self.text_dim, self._load_text_embedder = TEXT_REPRESENTATIONS[str(config.text_representation)]

    def compile_models(self) -> None:
        self._get_vgg()
        if self.uses_motion_model:
            self._get_c3d()

    def extract_features(self, image: Image, times: FrameTimes | None = None) -> Features:
        """Return the features of `image`. A photo's regions are the full image and its proposals; video has one."""
        from scenefind.encoders.classic.proposals import propose_boxes

        boxes = _FULL_IMAGE_BOXES if times else propose_boxes(image, self.config.proposals or 0)
        if times and self.uses_motion_model:
            regions = normalize_vectors(self._get_c3d().compute_fc7(image))
        else:
            if times:
                # `_get_model` calls its function once, so the message is printed once.
                self._get_model("no_c3d_message", lambda: console.print(_NO_C3D_MESSAGE))
            regions = select_layer(self._get_vgg().compute_activations(image, boxes), str(self.config.layer))
        self.embedded_image_count += 1
        return Features.from_frame(regions[0], regions, boxes, times or (0, 0, 0))

    def embed_texts(self, texts: list[str]) -> np.ndarray:
        return self._get_model("text", lambda: self._load_text_embedder(self._settings))(texts)

    def _get_vgg(self) -> "VggEncoder":
        from scenefind.encoders.classic.vgg import VggEncoder

        return self._get_model("vgg", lambda: VggEncoder(self._settings, self.runtime))

    def _get_c3d(self) -> "MotionEncoder":
        from scenefind.encoders.classic.c3d import MotionEncoder

        return self._get_model("c3d", lambda: MotionEncoder(self._settings, str(self.config.c3d_digest)))


@cache
def get_classic_encoder(
    cache_directory: Path, runtime: str, threads: int | None, profile: Profile, config: ProfileConfig
) -> ClassicEncoder:
    """Return the process's one encoder for these arguments, so that libraries share their models."""
    return ClassicEncoder(Settings.load(cache=cache_directory, runtime=runtime, threads=threads), profile, config)
