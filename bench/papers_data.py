"""The datasets of `bench.papers`, as libraries and as arrays, with a disk cache of all model outputs."""

import sqlite3
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from hashlib import sha1
from pathlib import Path
from unittest import mock

import numpy as np
from PIL.Image import Image

from bench.common import read_json_lines
from scenefind import Library
from scenefind.encoders.base import Encoder
from scenefind.encoders.classic import proposals
from scenefind.encoders.classic.classic_encoder import ClassicEncoder
from scenefind.encoders.classic.vgg import VggEncoder
from scenefind.encoders.registry import get_encoder
from scenefind.encoders.siglip_encoder import SiglipEncoder
from scenefind.indexer.sources.manifest import list_manifest
from scenefind.media import read_photo
from scenefind.plugin_config.profiles import PROFILES
from scenefind.plugin_config.settings import Settings
from scenefind.schemas.json_types import Json
from scenefind.training.captions import read_captions
from scenefind.training.trainer import TrainingExamples, collect_examples

type PhotoActivations = tuple[np.ndarray, np.ndarray]
"""The 20 boxes of a photo, and their fc6 and fc7 activations."""
type EmbedTexts = Callable[[Encoder, list[str]], np.ndarray]


class PaperDatasets:
    """`directory` contains NAME/ and NAME.jsonl for each dataset, and tasks/flickr-captions.jsonl."""

    def __init__(self, directory: Path, cache_directory: Path, existing_libraries: Sequence[str] = ()) -> None:
        self.directory = directory
        self.cache_directory = cache_directory
        self.settings = Settings.load()
        self._existing_libraries = existing_libraries
        cache_directory.mkdir(parents=True, exist_ok=True)

    def read_rows(self, name: str) -> list[Json]:
        return read_json_lines(self.directory / f"{name}.jsonl")

    def ensure_library(self, profile: str, name: str) -> Library:
        """Index the dataset `name`. Only the training photos get their captions, so no test query matches by terms."""
        if profile == "default" and name in self._existing_libraries:
            return Library(name, self.settings)
        library = Library(f"papers-{profile}-{name}", self.settings)
        if name == "flickr8k-train":
            library.sync_listing(list_manifest(self.directory / f"{name}.jsonl", [], []), profile=profile)
        else:
            library.index(self.directory / name, profile=profile)
        return library

    def get_classic_encoder(self, text_representation: str = "sentences") -> Encoder:
        config = replace(PROFILES["classic"].default_config, text_representation=text_representation)
        return get_encoder(self.settings, config)

    def load_classic_examples(self, name: str) -> TrainingExamples:
        library = self.ensure_library("classic", name)
        captions = read_captions(library.store, self.directory / f"{name}.jsonl")
        (examples,) = collect_examples(library.store, library.searcher.get_context().space.encoder, captions).values()
        return examples

    def compute_activations(self, name: str) -> list[PhotoActivations]:
        network = VggEncoder(self.settings, "onnx")
        activations = []
        for row in self.read_rows(name):
            image = read_photo(self.directory / row["file"])
            boxes = proposals.propose_boxes(image, 19)
            activations.append((boxes, network.compute_activations(image, boxes)))
        return activations


@contextmanager
def cache_model_outputs(cache_directory: Path) -> Iterator[None]:
    """In this context, activations, proposals and text embeddings are computed once and stored on disk."""
    compute_activations = VggEncoder.compute_activations
    propose_boxes = proposals.propose_boxes
    lock = threading.Lock()
    database = sqlite3.connect(cache_directory / "texts.db", check_same_thread=False)
    database.execute("create table if not exists vectors (key text primary key, vector blob)")

    def get_cached_activations(network: VggEncoder, image: Image, boxes: np.ndarray) -> np.ndarray:
        path = cache_directory / f"{sha1(image.tobytes() + boxes.tobytes()).hexdigest()}.npy"
        if not path.exists():
            np.save(path, compute_activations(network, image, boxes).astype(np.float16))
        return np.load(path)

    def get_cached_boxes(image: Image, count: int) -> np.ndarray:
        path = cache_directory / f"{sha1(image.tobytes()).hexdigest()}-{count}.npy"
        if not path.exists():
            np.save(path, propose_boxes(image, count))
        return np.load(path)

    def add_text_cache(embed_texts: EmbedTexts) -> EmbedTexts:
        def get_cached_embeddings(encoder: Encoder, texts: list[str]) -> np.ndarray:
            model = encoder.config.text_representation if isinstance(encoder, ClassicEncoder) else "siglip"
            statement = "select vector from vectors where key = ?"
            with lock, database:
                rows = {text: database.execute(statement, [f"{model}:{text}"]).fetchone() for text in texts}
                if new_texts := [text for text in texts if not rows[text]]:
                    for text, vector in zip(new_texts, embed_texts(encoder, new_texts), strict=True):
                        rows[text] = (vector.astype(np.float32).tobytes(),)
                        database.execute(
                            "insert or ignore into vectors values (?, ?)", [f"{model}:{text}", *rows[text]]
                        )
            return np.stack([np.frombuffer(rows[text][0], np.float32) for text in texts])

        return get_cached_embeddings

    with ExitStack() as stack:
        stack.enter_context(mock.patch.object(VggEncoder, "compute_activations", get_cached_activations))
        stack.enter_context(mock.patch.object(proposals, "propose_boxes", get_cached_boxes))
        for encoder_class in (ClassicEncoder, SiglipEncoder):
            cached_method = add_text_cache(encoder_class.embed_texts)
            stack.enter_context(mock.patch.object(encoder_class, "embed_texts", cached_method))
        yield
