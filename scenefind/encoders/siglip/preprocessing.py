"""Converts images and texts to the inputs of the towers."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image
from sentencepiece import SentencePieceProcessor

TOKENIZER_FILE = "tokenizer.model"
TOKEN_EMBEDDINGS_FILE = "words.npy"


def resize_to_pixels(image: Image.Image, size: int) -> np.ndarray:
    """Return `image` as uint8 (size, size, 3). It is not cropped, because SigLIP was trained on stretched images."""
    return np.asarray(image.resize((size, size), Image.Resampling.BILINEAR))


class TokenEmbedder:
    """Converts texts to sequences of `max_tokens` token embeddings."""

    def __init__(self, directory: Path, max_tokens: int) -> None:
        self._tokenizer = SentencePieceProcessor(str(directory / TOKENIZER_FILE))
        self._embedding_table = np.load(directory / TOKEN_EMBEDDINGS_FILE, mmap_mode="r")
        self._max_tokens = max_tokens

    def encode_token_ids(self, texts: Sequence[str]) -> np.ndarray:
        """Return (texts, max_tokens), truncated or padded. The tower attends to the padding, so all of it is needed."""
        token_ids = np.full((len(texts), self._max_tokens), self._tokenizer.pad_id())
        for row, text in zip(token_ids, texts, strict=True):
            text_ids = [*self._tokenizer.encode(text.lower())[: self._max_tokens - 1], self._tokenizer.eos_id()]
            row[: len(text_ids)] = text_ids
        return token_ids

    def embed_tokens(self, texts: Sequence[str]) -> np.ndarray:
        """Return float32 (texts, max_tokens, dim)."""
        return self._embedding_table[self.encode_token_ids(texts)].astype(np.float32)
