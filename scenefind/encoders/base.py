"""The base class of the encoders, which map images (f(x)) and texts (g(y)) to unit vectors."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import batched
from typing import Any

import numpy as np
from cachetools import LRUCache
from PIL.Image import Image

from scenefind.encoders.phrase_bank import PhraseBank, load_bank, load_phrases
from scenefind.encoders.runtimes.loader import choose_runtime, get_core_count
from scenefind.linalg import normalize_vectors
from scenefind.plugin_config.profiles import Profile
from scenefind.plugin_config.settings import Settings
from scenefind.schemas.features import Features

_TEXT_CACHE_SIZE = 20_000
_TEXT_BATCH_SIZE = 64

type FrameTimes = tuple[float, float, float]
"""In seconds: the time of a frame, and the start and the end of its shot."""


class Encoder(ABC):
    """Embeds images and texts with the models of a profile. Thread-safe. Each model is loaded on first use."""

    id: str
    """Identifies the stored features. It excludes the runtime, because all runtimes agree closely enough."""
    photo_decode_size: int
    text_dim: int
    uses_motion_model = False
    """Whether video has a separate model, whose input is a clip instead of a frame."""

    def __init__(self, settings: Settings, profile: Profile) -> None:
        self.profile = profile
        self.model = profile.checkpoint
        self.runtime = choose_runtime(settings)
        self.core_count = get_core_count(settings)
        self.embedded_image_count = 0
        self._settings = settings
        self._models: dict[str, Any] = {}
        self._models_lock = threading.RLock()
        self._text_cache: LRUCache[str, np.ndarray] = LRUCache(_TEXT_CACHE_SIZE)
        self._text_cache_lock = threading.Lock()

    @property
    def phrase_bank(self) -> PhraseBank | None:
        """The precomputed text vectors of the profile, if it has any."""
        return load_bank(self.profile.phrase_bank_file) if self.profile.phrase_bank_file else None

    @abstractmethod
    def compile_models(self) -> None:
        """Download and compile the image models, unless they are cached."""

    @abstractmethod
    def extract_features(self, image: Image, times: FrameTimes | None = None) -> Features:
        """Return the features to store for a photo or, with `times`, for a video frame."""

    @abstractmethod
    def embed_texts(self, texts: list[str]) -> np.ndarray:
        """Run the text model on one batch, bypassing the cache. Returns unnormalized vectors (texts, text_dim)."""

    def encode_texts(self, texts: Sequence[str]) -> np.ndarray:
        """Return unit vectors (texts, text_dim). Recent texts and the phrase bank's concepts skip the model."""
        with self._text_cache_lock:
            vectors = {text: self._text_cache[text] for text in texts if text in self._text_cache}
        vectors |= {text: self._vector_by_concept[text] for text in texts if text in self._vector_by_concept}
        missing_texts = [text for text in dict.fromkeys(texts) if text not in vectors]
        for batch in batched(missing_texts, _TEXT_BATCH_SIZE):
            batch_vectors = dict(zip(batch, normalize_vectors(self.embed_texts(list(batch))), strict=True))
            vectors |= batch_vectors
            with self._text_cache_lock:
                self._text_cache.update(batch_vectors)
        return np.array([vectors[text] for text in texts], np.float32).reshape(-1, self.text_dim)

    @cached_property
    def _vector_by_concept(self) -> dict[str, np.ndarray]:
        if self.phrase_bank is None:
            return {}
        return dict(zip(load_phrases()["things"], self.phrase_bank.concept_vectors, strict=True))

    def _get_model[T](self, name: str, load_model: Callable[[], T]) -> T:
        """Return the result of `load_model`, which is called only once for each `name`."""
        if name not in self._models:
            with self._models_lock:
                if name not in self._models:
                    self._models[name] = load_model()
        return self._models[name]
