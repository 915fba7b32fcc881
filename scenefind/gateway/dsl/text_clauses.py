"""Parses text clauses, and estimates whether each contains the user's search text or a restriction."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

from scenefind.gateway.dsl.text_fields import is_search_field_list, is_text_field
from scenefind.schemas.json_types import Json

_MULTI_FIELD_TYPES = ("multi_match", "combined_fields")
_QUERY_STRING_TYPES = ("query_string", "simple_query_string")
_MATCH_TYPES = ("match", "match_phrase", "match_phrase_prefix")
_LOOKUP_TYPES = ("match_bool_prefix", "term", "prefix", "fuzzy")
_UNSUPPORTED_SYNTAX = re.compile(r'[:*~^"()\[\]{}|/\\<>=]|\?\w|\bOR\b')
_EXCLUDED_WORD = re.compile(r"(?:\bNOT\s+|(?<!\S)[-!])([^\s!-]\S*)")
_AND_OPERATOR = re.compile(r"\bAND\b|&&|(?<!\S)\+")


class TextLikelihood(IntEnum):
    """How likely a clause is to contain the text of a search box, judged by the fields that it names."""

    NONE = 0
    OTHER_FIELDS = 1
    """Several fields, none of which is a text field."""
    ONE_FIELD = 2
    SOME_FIELDS = 3
    ALL_FIELDS = 4


@dataclass(frozen=True)
class TextClause:
    """A leaf clause that searches `fields` for `text`. The unparsed text is at `parent[key]`."""

    clause_type: str
    parent: Json
    key: str
    text: str
    fields: tuple[str, ...]
    likelihood: TextLikelihood
    is_full_text: bool
    """False for term-level and autocomplete clauses, which never count as the user's text on their own."""
    matches_any_word: bool = False
    """Whether a subset of the words is sufficient for a match."""
    excluded_words: tuple[str, ...] = ()
    """The words that the query string syntax excludes."""

    def replace_text(self, text: str) -> None:
        """Set the clause's text in place, unless its syntax already excludes the negated words."""
        if not self.excluded_words:
            has_syntax = self.clause_type in _QUERY_STRING_TYPES
            self.parent[self.key] = re.sub(r"[^\w\s']", " ", text) if has_syntax else text


def parse_text_clause(clause_type: str, options: Json, text_patterns: Sequence[str]) -> TextClause | None:
    """Parse the clause `{clause_type: options}`. Return None unless it searches for plain text."""
    if clause_type in _MULTI_FIELD_TYPES or clause_type in _QUERY_STRING_TYPES:
        return _parse_multi_field_clause(clause_type, options, text_patterns)
    if clause_type in _MATCH_TYPES or clause_type in _LOOKUP_TYPES:
        return _parse_single_field_clause(clause_type, options, text_patterns)
    return None


def _parse_single_field_clause(clause_type: str, options: Json, text_patterns: Sequence[str]) -> TextClause | None:
    if len(options) != 1:
        return None
    ((field, value),) = options.items()
    if isinstance(value, dict):
        parent = field_options = value
        key = "query" if "query" in value else "value"
    else:
        parent = options
        field_options = {}
        key = field
    if not isinstance(parent.get(key), str):
        return None
    is_full_text = clause_type in _MATCH_TYPES
    is_search_text = is_full_text and is_text_field(field, text_patterns)
    return TextClause(
        clause_type=clause_type,
        parent=parent,
        key=key,
        text=parent[key],
        fields=(field,),
        likelihood=TextLikelihood.ONE_FIELD if is_search_text else TextLikelihood.NONE,
        is_full_text=is_full_text,
        matches_any_word=clause_type == "match" and _matches_any_word(field_options),
    )


def _parse_multi_field_clause(clause_type: str, options: Json, text_patterns: Sequence[str]) -> TextClause | None:
    text = options.get("query")
    if not isinstance(text, str):
        return None
    field_option = options.get("fields") or options.get("default_field") or []
    field_names = [str(name) for name in (field_option if isinstance(field_option, list) else [field_option])]
    # On its own, `bool_prefix` completes a word that is being typed.
    is_full_text = options.get("type") != "bool_prefix"
    matches_any_word = is_full_text and _matches_any_word(options)
    excluded_words: tuple[str, ...] = ()
    if clause_type in _QUERY_STRING_TYPES:
        if phrase := re.fullmatch(r'\s*"([^"]*)"\s*', text):
            text = phrase[1]
            matches_any_word = False
        elif _UNSUPPORTED_SYNTAX.search(text):
            return None
        else:
            excluded_words = tuple(_EXCLUDED_WORD.findall(text))
            matches_any_word = matches_any_word and not _AND_OPERATOR.search(text)
            text = _convert_to_sentence(text, excluded_words)
    return TextClause(
        clause_type=clause_type,
        parent=options,
        key="query",
        text=text,
        fields=tuple(name for name in field_names if name != "*"),
        likelihood=_estimate_likelihood(field_names, text_patterns) if is_full_text else TextLikelihood.NONE,
        is_full_text=is_full_text,
        matches_any_word=matches_any_word,
        excluded_words=excluded_words,
    )


def _estimate_likelihood(field_names: list[str], text_patterns: Sequence[str]) -> TextLikelihood:
    if all(name == "*" for name in field_names):
        return TextLikelihood.ALL_FIELDS
    if any(name.partition("^")[0] == "*" or is_text_field(name, text_patterns) for name in field_names):
        return TextLikelihood.SOME_FIELDS
    # Any other clause may restrict the search to an owner, a tenant or a type.
    return TextLikelihood.OTHER_FIELDS if is_search_field_list(field_names) else TextLikelihood.NONE


def _convert_to_sentence(query_string: str, excluded_words: Sequence[str]) -> str:
    """Replace the operators of `query_string` with words.

    >>> _convert_to_sentence("+dog +ball -cat", ["cat"])
    'dog and ball without cat'
    """
    positive_text = " ".join(_AND_OPERATOR.sub(" and ", _EXCLUDED_WORD.sub(" ", query_string)).split())
    positive_text = positive_text.removeprefix("and ").removesuffix(" and")
    return f"{positive_text} without {' or '.join(excluded_words)}".strip() if excluded_words else positive_text


def _matches_any_word(options: Json) -> bool:
    operator = str(options.get("operator") or options.get("default_operator") or "or").lower()
    requires_all_words = str(options.get("type")).startswith("phrase") or options.get("minimum_should_match") == "100%"
    return operator == "or" and not requires_all_words
