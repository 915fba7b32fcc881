"""Loads spaCy's English pipeline, and detects whether a text is English."""

import sys
import threading
from functools import cache
from importlib.machinery import SourceFileLoader
from importlib.resources import files
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from spacy.language import Language

_LOAD_LOCK = threading.Lock()
_LAST_LATIN_CHARACTER = "\u024f"
_OTHER_LANGUAGES = ("de", "es", "fr", "it", "nl", "pt")
# Common in English queries, and stop words in one of `_OTHER_LANGUAGES`.
_AMBIGUOUS_WORDS = frozenset(
    "man men door hat war die car pot van mare pain bin tag gut sale red son pie dos lot fine".split()  # noqa: SIM905
)


def load_tagger(model_directory: Path) -> Language:
    """Return the cached pipeline in `model_directory`, without its entity recognizer and lemmatizer."""
    with _LOAD_LOCK:
        return _load_pipeline(model_directory)


def is_english(text: str) -> bool:
    """Return False if most letters are not Latin, or if another language's stop words outnumber the English ones."""
    letters = [character for character in text if character.isalpha()]
    if sum(letter > _LAST_LATIN_CHARACTER for letter in letters) * 2 > len(letters):
        return False
    words = text.split()
    english_stop_words = _load_stop_words("en")
    english_count = sum(word in english_stop_words for word in words)
    remaining_words = [word for word in words if word not in english_stop_words and word not in _AMBIGUOUS_WORDS]
    if len(remaining_words) < 2:
        return True
    other_counts = (sum(word in _load_stop_words(code) for word in remaining_words) for code in _OTHER_LANGUAGES)
    return max(other_counts) <= max(english_count, 1)


@cache
def _load_pipeline(model_directory: Path) -> Language:
    # spaCy's thinc imports torch if it is installed. That takes seconds and 500 MB, and this pipeline does not use it.
    hides_torch = "torch" not in sys.modules
    if hides_torch:
        sys.modules["torch"] = None  # type: ignore[assignment]
    try:
        import spacy
    finally:
        if hides_torch:
            del sys.modules["torch"]
    return spacy.load(model_directory, exclude=["ner", "lemmatizer", "senter"])


@cache
def _load_stop_words(language_code: str) -> frozenset[str]:
    """Execute only the language's `stop_words.py`. Importing its package compiles a tokenizer, which takes seconds."""
    module = ModuleType("stop_words")
    SourceFileLoader(module.__name__, str(files("spacy.lang") / language_code / "stop_words.py")).exec_module(module)
    return frozenset(module.STOP_WORDS)
