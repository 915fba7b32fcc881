"""Vectors of common concepts and scenes. They ship precomputed, so that they are identical on every machine."""

import itertools
import random
import re
import tomllib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save

from scenefind import plugin_config
from scenefind.linalg import normalize_vectors
from scenefind.text.tokenization import tokenize_text

BANK_DIRECTORY = Path(plugin_config.__file__).parent / "bank"
_ARTICLE = re.compile("^(?:an?|the|some|any) ")


@dataclass(frozen=True)
class PhraseBank:
    """One model's unit vectors for the result of `load_phrases`: (concepts, dim) and (scenes, dim)."""

    concept_vectors: np.ndarray
    scene_vectors: np.ndarray


def _split_items(text: str) -> list[str]:
    return [" ".join(item.split()) for item in text.split(",")]


def _add_article(noun: str) -> str:
    if noun.endswith("s") and not noun.endswith(("ss", "us")):
        return noun
    return f"{'an' if noun[0] in 'aeiou' else 'a'} {noun}"


@cache
def load_phrases() -> dict[str, list[str]]:
    """Return the concepts under "things" and the scenes under "scenes", which are also the keys of a bank file."""
    document = tomllib.loads((BANK_DIRECTORY / "phrases.toml").read_text())
    scenes = []
    for group in document["scenes"]:
        combinations = itertools.product(_split_items(group["subjects"]), _split_items(group["scenes"]))
        scenes += random.Random(0).sample([" ".join(words) for words in combinations], group["count"])
    concepts = [_add_article(noun) for text in document["things"].values() for noun in _split_items(text)]
    return {"things": concepts, "scenes": scenes}


@cache
def _index_concepts_by_noun() -> dict[str, str]:
    return {_ARTICLE.sub("", concept): concept for concept in load_phrases()["things"]}


def canonicalize_concept(fragment: str) -> str:
    """Return the concept that `fragment` names, with any article or as a plural, or else `fragment` unchanged.

    >>> [canonicalize_concept(text) for text in ("the dogs", "apple", "glasses", "glass")]
    ['a dog', 'an apple', 'glasses', 'a glass']
    >>> [canonicalize_concept(text) for text in ("two dogs", "on ice", "sweet")]
    ['two dogs', 'on ice', 'sweet']
    """
    concept_by_noun = _index_concepts_by_noun()
    noun = _ARTICLE.sub("", fragment)
    if noun in concept_by_noun:
        return concept_by_noun[noun]
    tokens = tokenize_text(noun) if noun.isascii() else []
    # Tokenization drops stop words, and "on ice" is not "ice".
    if len(tokens) != len(noun.replace("-", " ").split()):
        return fragment
    return concept_by_noun.get(" ".join(tokens), fragment)


@cache
def load_bank(file_name: str) -> PhraseBank:
    """Load `file_name` from `BANK_DIRECTORY`."""
    tensors = load_file(BANK_DIRECTORY / file_name)
    return PhraseBank(
        concept_vectors=normalize_vectors(tensors["things"].astype(np.float32)),
        scene_vectors=normalize_vectors(tensors["scenes"].astype(np.float32)),
    )


def write_bank(file_name: str, embed_texts: Callable[[list[str]], np.ndarray]) -> None:
    """Embed all phrases, and write them as int8 to `file_name` in `BANK_DIRECTORY`."""
    tensors = {}
    for key, texts in load_phrases().items():
        vectors = embed_texts(texts)
        tensors[key] = np.round(127 * vectors / np.abs(vectors).max(1, keepdims=True)).astype(np.int8)
    (BANK_DIRECTORY / file_name).write_bytes(save(tensors))
