"""The encoder of the SigLIP profiles."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np
from PIL.Image import Image

from scenefind.encoders.base import Encoder, FrameTimes
from scenefind.encoders.runtimes.loader import Tower, ensure_compiled_model, open_tower
from scenefind.encoders.siglip.preprocessing import TokenEmbedder, resize_to_pixels
from scenefind.linalg import normalize_vectors
from scenefind.plugin_config.profiles import DEFAULT_PROFILE, Profile
from scenefind.plugin_config.settings import Settings
from scenefind.schemas.features import Features

_PHOTO_REGION_COUNT = 112
_FRAME_REGION_COUNT = 32


class SiglipEncoder(Encoder):
    """Embeds images, their regions and texts in one space, with the two towers of the profile's checkpoint."""

    def __init__(self, settings: Settings, profile: Profile = DEFAULT_PROFILE) -> None:
        super().__init__(settings, profile)
        self.id = f"{self.model.slug}-r1"
        # Photos are decoded larger than the model's input, so that a single resize keeps small objects sharp.
        self.photo_decode_size = self.model.image_size * 3 // 2
        self.text_dim = self.model.dim

    def compile_models(self) -> None:
        ensure_compiled_model(self._settings, self.profile, self.runtime)

    def get_tower(self, name: str) -> Tower:
        """Return the "text" tower, which is tuned for latency, or an image tower, which runs one input per core."""

        def load_tower() -> Tower:
            stream_count = max(1, self.core_count // 4) if name == "text" else self.core_count
            directory = ensure_compiled_model(self._settings, self.profile, self.runtime)
            return open_tower(directory, name, self.runtime, self.core_count, stream_count)

        return self._get_model(name, load_tower)

    def embed_images(self, images: Sequence[Image], *, is_video: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """Return unit global embeddings (images, dim) and patch embeddings (images, patches, dim), in row-major order.

        Token merging saves a fifth of the CPU time. Video frames skip it: they are blurrier, and would lose accuracy.
        """
        merges_tokens = self.profile.merged_token_counts and self.runtime != "torch" and not is_video
        tower = self.get_tower("merging" if merges_tokens else "vision")
        pixels = np.stack([resize_to_pixels(image, self.model.image_size) for image in images])
        global_embeddings, patch_embeddings = tower(pixels)
        self.embedded_image_count += len(images)
        return normalize_vectors(global_embeddings), normalize_vectors(patch_embeddings)

    def extract_features(self, image: Image, times: FrameTimes | None = None) -> Features:
        from scenefind.encoders.siglip.regions import merge_patches

        (global_embedding,), (patches,) = self.embed_images([image], is_video=bool(times))
        region_count = _FRAME_REGION_COUNT if times else _PHOTO_REGION_COUNT
        regions, boxes = merge_patches(patches, min(region_count, len(patches)))
        return Features.from_frame(global_embedding, regions, boxes, times or (0, 0, 0))

    def embed_texts(self, texts: list[str]) -> np.ndarray:
        token_embedder = self._get_model("words", self._load_token_embedder)
        return self.get_tower("text")(token_embedder.embed_tokens(texts))[0]

    def _load_token_embedder(self) -> TokenEmbedder:
        return TokenEmbedder(ensure_compiled_model(self._settings, self.profile, "words"), self.model.max_tokens)


@cache
def get_siglip_encoder(cache_directory: Path, runtime: str, threads: int | None, profile: Profile) -> SiglipEncoder:
    """Return the process's one encoder for these arguments, so that libraries share their towers."""
    return SiglipEncoder(Settings.load(cache=cache_directory, runtime=runtime, threads=threads), profile)


def get_default_encoder(settings: Settings) -> SiglipEncoder:
    """Return the shared encoder of the default profile."""
    return get_siglip_encoder(settings.cache, settings.runtime, settings.threads, DEFAULT_PROFILE)
