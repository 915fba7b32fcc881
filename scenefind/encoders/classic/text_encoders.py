"""The text representations g(y) of the classic profile, and the two baselines of Naha and Wang (2016)."""

from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any
from zlib import crc32

import numpy as np

from scenefind.artifacts.artifact_cache import ensure_cached_directory
from scenefind.artifacts.conda import ensure_spacy_model, extract_package
from scenefind.encoders.runtimes.loader import choose_runtime
from scenefind.encoders.runtimes.telemetry import disable_telemetry
from scenefind.plugin_config.profiles import MINILM
from scenefind.plugin_config.settings import Settings
from scenefind.text.tokenization import tokenize_text

type TextEmbedder = Callable[[list[str]], np.ndarray]

_WORD_VECTORS_MODEL = "en_core_web_md-3.8.0"
_WORD_DIM = 300
_BAG_DIM = 4096


def load_sentence_embedder(settings: Settings) -> TextEmbedder:
    """Return a sentence-transformers embedder, which replaces the paper's skip-thought vectors."""
    disable_telemetry()
    from sentence_transformers import SentenceTransformer
    from transformers.utils.logging import disable_progress_bar

    from scenefind.encoders.runtimes.torch_backend import lock_device, select_device

    def download_model(output_directory: Path) -> None:
        downloaded_model = SentenceTransformer(MINILM.repo, revision=MINILM.revision, device="cpu")
        downloaded_model.save(str(output_directory), create_model_card=False)

    disable_progress_bar()
    description = f"{MINILM.repo} ({MINILM.download_size})"
    model_directory = ensure_cached_directory(settings.cache / "models" / MINILM.slug, description, download_model)
    device = select_device(choose_runtime(settings))
    with lock_device(device):
        model = SentenceTransformer(str(model_directory), device=device)

    def embed_texts(texts: list[str]) -> np.ndarray:
        with lock_device(device):
            return model.encode(texts, show_progress_bar=False)

    return embed_texts


@cache
def _load_word_vectors(cache_directory: Path) -> Any:
    """Return a blank spaCy pipeline that has the word vectors."""
    import spacy

    package_spec = f"spacy-model-{_WORD_VECTORS_MODEL.replace('-', '==')}"
    directory = ensure_cached_directory(
        cache_directory / "conda" / _WORD_VECTORS_MODEL, "spaCy's word vectors", partial(extract_package, package_spec)
    )
    pipeline = spacy.blank("en")
    pipeline.vocab.from_disk(next(directory.glob(f"site-packages/*/{_WORD_VECTORS_MODEL}/vocab")))
    return pipeline


def load_word_embedder(settings: Settings) -> TextEmbedder:
    """Return an embedder that averages the word vectors of a text."""
    pipeline = _load_word_vectors(settings.cache)
    return lambda texts: np.array([pipeline.make_doc(text).vector for text in texts])


def load_verb_embedder(settings: Settings) -> TextEmbedder:
    """Return an embedder that uses the word vector of the first verb, or zeros if a text has none."""
    import spacy

    tagger = spacy.load(ensure_spacy_model(settings), enable=["tok2vec", "tagger", "attribute_ruler"])
    embed_words = load_word_embedder(settings)

    def embed_verbs(texts: list[str]) -> np.ndarray:
        verbs = [next((token.text for token in doc if token.pos_ == "VERB"), "") for doc in tagger.pipe(texts)]
        return embed_words(verbs)

    return embed_verbs


def load_bag_of_words_embedder(settings: Settings) -> TextEmbedder:
    """Return an embedder that counts words. Words are hashed to their indices, so no vocabulary is stored."""

    def count_words(text: str) -> np.ndarray:
        return np.bincount([crc32(word.encode()) % _BAG_DIM for word in tokenize_text(text)], minlength=_BAG_DIM)

    return lambda texts: np.array([count_words(text) for text in texts], np.float32)


TEXT_REPRESENTATIONS: dict[str, tuple[int, Callable[[Settings], TextEmbedder]]] = {
    "sentences": (MINILM.dim, load_sentence_embedder),
    "words": (_WORD_DIM, load_word_embedder),
    "verbs": (_WORD_DIM, load_verb_embedder),
    "bag": (_BAG_DIM, load_bag_of_words_embedder),
}
"""By name: the dimension of the vectors, and the function that loads the embedder."""
