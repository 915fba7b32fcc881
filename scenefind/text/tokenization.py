"""Tokenizes names, captions and keywords for lexical matching. Queries go through the same `tokenize_text`."""

import re
import unicodedata
from functools import cache
from itertools import pairwise
from pathlib import Path

from scenefind.text.identifiers import extract_identifiers

PLURALS_PATH = Path(__file__).with_name("plurals.txt")

_MAX_WORD_LENGTH = 64
_CAMEL_CASE_BOUNDARY = re.compile(r"(?<=[a-z])(?=[A-Z])")
# Scripts without spaces match character by character.
_UNSPACED_SCRIPTS = "\u3040-\u30ff\u3400-\u9fff\u0e00-\u0e7f"
_WORD = re.compile(rf"[{_UNSPACED_SCRIPTS}]|\d+|[^\W\d_{_UNSPACED_SCRIPTS}]+")
_COMBINING_ACCENT = re.compile("[\u0300-\u036f]")
_STOP_WORDS = frozenset(
    "a an the some any this that these those my our your his her its their is are was were be being s of in on at to "  # noqa: SIM905
    "by for from with and or".split()
)


def strip_plural_suffix(word: str) -> str:
    """Return the singular of `word` by the regular English rules, regardless of its meaning."""
    if len(word) > 4 and word.endswith("ies"):
        return word[:-3] + "y"
    if len(word) > 4 and word.endswith(("sses", "shes", "ches", "xes")):
        return word[:-2]
    if len(word) > 3 and word.endswith("s") and not word.endswith(("ss", "us", "is")):
        return word[:-1]
    return word


@cache
def _load_lexical_plurals() -> frozenset[str]:
    """Return the words whose meaning `strip_plural_suffix` changes, and the compounds in which it does not."""
    return frozenset(line for line in PLURALS_PATH.read_text().splitlines() if not line.startswith("#"))


def get_legacy_word(word: str) -> str:
    """Return the term under which version 0.2.0 indexed `word`, which is a result of `tokenize_text`."""
    return strip_plural_suffix(word) if word in _load_lexical_plurals() else word


def tokenize_text(text: str) -> list[str]:
    """Return the words and numbers of `text`: case-folded, singular, and without accents or stop words.

    A lexical plural, whose meaning differs from that of its singular, is not changed.

    >>> tokenize_text("The Cafés of IMG_2041")
    ['cafe', 'img', '2041']
    >>> tokenize_text("glasses and wine glasses")
    ['glasses', 'wine', 'glass']
    """
    folded_text = _COMBINING_ACCENT.sub("", unicodedata.normalize("NFKD", text)).casefold()
    plurals = _load_lexical_plurals()
    return [
        word
        if word in plurals and f"{previous} {word}" not in plurals
        else strip_plural_suffix(word)[:_MAX_WORD_LENGTH]
        for previous, word in pairwise(["", *_WORD.findall(folded_text)])
        if word not in _STOP_WORDS
    ]


def extract_index_terms(text: str) -> set[str]:
    """Return the terms to index `text` under: "RedBicycle" has "red", "bicycle" and "redbicycle".

    A generated identifier, such as a hash, yields one term and no words.
    """
    text, identifier_terms = extract_identifiers(text)
    return {*identifier_terms, *tokenize_text(text), *tokenize_text(_CAMEL_CASE_BOUNDARY.sub(" ", text))}
