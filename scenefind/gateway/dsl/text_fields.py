"""Classifies fields by name. A clause on text fields is widened; a clause on other fields may restrict access."""

import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from functools import lru_cache

from scenefind.plugin_config.gateway_settings import DEFAULT_TEXT_PATTERNS

_MAX_NAME_LENGTH = 256
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[^\W_A-Z]+")
# A name with one of these words is never a text field by default, not even `tenant_title`.
_ACCESS_WORDS = frozenset({"owner", "tenant", "acl"})
# A name with one of these words identifies a principal, a permission or a record.
_PRINCIPAL_WORDS = _ACCESS_WORDS | frozenset(
    """
    id uuid guid by to cc user username member account customer client org organization organisation company
    department group team role permission access visibility security scope shared allowed reader viewer editor
    assignee recipient audience author creator seller vendor
    """.split()  # noqa: SIM905
)
# A name with one of these words identifies a principal, a container or a class, as in `team.title` or `title.id`.
_RESTRICTING_WORDS = _PRINCIPAL_WORDS | frozenset(
    """
    key hash code keyword raw exact no nr job license licence
    project workspace site channel album collection folder directory parent
    type kind format status state category class label tag language lang locale
    """.split()  # noqa: SIM905
)
# A top-level name that ends with one of these words is prose, even with a restricting word: `project_title`.
_PROSE_WORDS = frozenset({"title", "caption", "description"})
# Suffixes for a language, a region or an analyzer, as in `title_en_us` or `description_ngram`.
_VARIANT_WORD = re.compile(
    r"ar|bg|bn|ca|cs|da|de|el|en|es|et|eu|fa|fi|fr|ga|gl|he|hi|hr|hu|hy|it|ja|ko|lt|lv|ms|nb|nl|nn|no|pl|pt|ro|ru|"
    r"sk|sl|sr|sv|ta|th|tr|uk|ur|vi|zh|at|au|be|br|ch|cn|gb|hk|jp|kr|mx|tw|us|"
    r"english|german|french|spanish|italian|portuguese|dutch|russian|arabic|chinese|japanese|korean|"
    r"\d+|t|txt|text|search|plain|html|short|long|full|analy[sz]ed|stem(med)?|folded|\d?n?grams?|"
    r"autocomplete|suggest|prefix|joined|delimiter|standard|edge"
)
# These are often objects, so `content.audience` is not a multi-field of `content`, nor `name.first` of `name`.
_OBJECT_NAMES = frozenset({"file", "content", "body", "search", "text", "name"})


def is_text_field(field: str, patterns: Sequence[str]) -> bool:
    """Return whether `field`, which may have a boost, holds free text according to the lower-case glob `patterns`.

    A restricting word in the name overrides the default globs, but not an exact name or a custom glob.

    >>> [is_text_field(field, ["*title"]) for field in ("productTitle^2", "title.folded", "title_id", "team.title")]
    [True, True, False, False]
    """
    return len(field) <= _MAX_NAME_LENGTH and _matches_patterns(field.partition("^")[0], tuple(patterns))


def is_search_field_list(fields: Iterable[str]) -> bool:
    """Return whether `fields` include at least two that identify no principal, as the fields of a search box do.

    A wildcard counts as several fields, unless it has a restricting word.

    >>> [is_search_field_list(fields) for fields in (["tags", "brand"], ["*_en"], ["type", "tenant"], ["acl.*"])]
    [True, True, False, False]
    """
    other_names = set()
    for field in fields:
        name = field[:_MAX_NAME_LENGTH].partition("^")[0]
        words = _split_words(name)
        if "*" in name and not _contains_word(words, _RESTRICTING_WORDS):
            return True
        if not _contains_word(words, _PRINCIPAL_WORDS):
            other_names.add(name.partition(".")[0])  # A field and its multi-fields count once.
    return len(other_names) >= 2


@lru_cache(4096)
def _matches_patterns(name: str, patterns: tuple[str, ...]) -> bool:
    custom_patterns = [pattern for pattern in patterns if pattern not in DEFAULT_TEXT_PATTERNS]
    if name.lower() in patterns or _matches_any_pattern([name.lower()], custom_patterns):
        return True
    parent, _, subfield = name.partition(".")
    if _is_restricting_name(parent, subfield):
        return False
    base_names = _list_base_names(_split_words(name))
    if any(base_name in patterns for base_name in base_names):
        return True
    candidates = [name.lower()]
    # `manager.text` is the analyzed multi-field of `manager`, so it must not match `*_text`.
    if not name.endswith(".text"):
        candidates += base_names
    if parent.lower() not in _OBJECT_NAMES:
        candidates += [parent.lower(), *_list_base_names(_split_words(parent))]
    return _matches_any_pattern(candidates, patterns)


def _matches_any_pattern(names: Sequence[str], patterns: Sequence[str]) -> bool:
    return any(fnmatchcase(name, pattern) for name in names for pattern in patterns)


def _is_restricting_name(parent: str, subfield: str) -> bool:
    """Return whether the field `parent.subfield` has a restricting word. `subfield` may be empty."""
    parent_words = _split_words(parent)
    last_word = _list_base_names(parent_words)[-1].rpartition("_")[2]
    parent_vocabulary = _ACCESS_WORDS if last_word in _PROSE_WORDS else _RESTRICTING_WORDS
    return _contains_word(parent_words, parent_vocabulary) or _contains_word(_split_words(subfield), _RESTRICTING_WORDS)


def _contains_word(words: Iterable[str], vocabulary: frozenset[str]) -> bool:
    """Return whether `vocabulary` has one of `words` or its singular. Unlike the type `keyword`, `keywords` is text."""
    return any(word in vocabulary or word.removesuffix("s") in vocabulary for word in words if word != "keywords")


def _split_words(name: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(name)]


def _list_base_names(words: list[str]) -> list[str]:
    """Return the name in snake case, and the names that remain as each variant suffix is removed.

    `file` takes no suffix, because `file_hr` is an attribute of the file and not its name in Croatian.
    """
    names = ["_".join(words)]
    while len(words) > 1 and _VARIANT_WORD.fullmatch(words[-1]) and words[:-1] != ["file"]:
        words = words[:-1]
        names.append("_".join(words))
    return names
