"""Parses a rerank document that lists several ids, paths or URLs. OpenSearch sends a list as `[a, b]` or as `a b`."""

import re
from collections.abc import Container

from scenefind.server.request_media import is_media_reference

MAX_NAMES = 30_000
_BEFORE_ABSOLUTE_NAME = r"(?=/|(?:https?|s3|file)://|data:)"
_AFTER_EXTENSION = r"(?:(?<=\.\w{3})|(?<=\.\w{4}))"


def split_values(document: str) -> list[str]:
    """Split `document` only before an absolute path or URL and after a file extension.

    A path or URL may contain the separator, so only these positions are likely to be boundaries.

    >>> split_values("[a.jpg, b, c.jpg]"), split_values("a b"), split_values("http://h/a 1.jpg http://h/b")
    (['a.jpg', 'b, c.jpg'], ['a b'], ['http://h/a 1.jpg', 'http://h/b'])
    """
    text, separator = _unwrap_list(document)
    if separator not in text:
        return [text]
    pattern = separator + _BEFORE_ABSOLUTE_NAME
    if not is_media_reference(text):
        pattern += f"|{_AFTER_EXTENSION}{separator}"
    return re.split(pattern, text, maxsplit=MAX_NAMES)


def list_lookup_names(document: str) -> set[str]:
    """Return every string that `resolve_names` may test as an asset name."""
    text, separator = _unwrap_list(document)
    return {document, *split_values(document), *_split_words(text, separator)}


def resolve_names(document: str, asset_names: Container[str]) -> list[str]:
    """Return the ids, paths and URLs that `document` lists.

    A value is split at every separator only if it is certainly a list of ids. Otherwise a word of an unindexed path or
    of a text could equal the id of an unrelated asset.

    >>> resolve_names("1 2", {"1", "2"}), resolve_names("trip 2", {"1", "2"}), resolve_names("[2, 9]", {"1", "2"})
    (['1', '2'], ['trip 2'], ['2', '9'])
    """
    if document in asset_names:
        return [document]
    _, separator = _unwrap_list(document)
    names = []
    for value in split_values(document):
        words = _split_words(value, separator)
        is_bracketed_ids = separator != " " and "/" not in value
        if value not in asset_names and (is_bracketed_ids or all(word in asset_names for word in words)):
            names += words
        else:
            names.append(value)
    return names


def _unwrap_list(document: str) -> tuple[str, str]:
    """Return `document` without its brackets, and the separator of its items."""
    if document.startswith("[") and document.endswith("]"):
        return document[1:-1], ", "
    return document, " "


def _split_words(text: str, separator: str) -> list[str]:
    return [word for word in text.split(separator, MAX_NAMES) if word]
