"""The parsing stage: splits a sentence into noun phrases, and verb phrases joined to their subject."""

import re
from collections.abc import Iterable
from dataclasses import replace
from itertools import batched, pairwise
from typing import TYPE_CHECKING

from scenefind.query.parsing.negation import split_negations
from scenefind.query.parsing.normalization import normalize_query, strip_query_boilerplate
from scenefind.query.parsing.tagger import is_english
from scenefind.schemas.parsed_query import ParsedQuery
from scenefind.text.tokenization import tokenize_text

if TYPE_CHECKING:
    from spacy.language import Language
    from spacy.tokens import Doc, Span, Token

MAX_FRAGMENT_COUNT = 24

_LIST_SEPARATOR_PATTERN = re.compile(
    r"(?:(?:[,;&+]| (?:and|also|plus|but|(?:together |along )?with|as well as|alongside|next to|beside|near|close to"
    r"|accompanied by|in addition to|that also (?:has|have|shows?|contains?)|there (?:is|are)|showing)(?= )))+ ?"
)
_ARTICLES = ("a", "an", "the", "some")
_COLORS = frozenset("black white grey gray brown tan red orange yellow green blue purple pink gold silver".split())  # noqa: SIM905
_FUNCTION_WORD_TAGS = ("ADP", "AUX", "SCONJ", "CCONJ", "PART")
_FUNCTION_WORDS = (*_ARTICLES, "and", "with", "&", "+")
_MAX_CONCEPT_WORD_COUNT = 3
_MIN_KEYWORD_COUNT = 3


def parse_query(query: str, tagger: Language) -> ParsedQuery:
    """Parse `query` as keywords, a list of concepts or a scene. Raises `InputError` if it is empty or too long."""
    text = normalize_query(query)
    if not is_english(text):
        return ParsedQuery(text, (text,), (), is_list=False)
    doc = tagger(strip_query_boilerplate(text))
    sentence, negated_phrases = split_negations(doc)
    if negated_phrases:
        sentence = strip_query_boilerplate(sentence)
        doc = tagger(sentence)
    negated_fragments = _remove_duplicates(negated_phrases)

    list_items = _extract_list_items(doc)
    if keywords := _extract_keywords(doc, list_items):
        parsed = ParsedQuery(" ".join(keywords), _remove_duplicates(keywords), negated_fragments, is_list=False)
    else:
        positive_phrases = list_items or _extract_scene_fragments(doc) or [sentence]
        positive_fragments = _remove_duplicates(positive_phrases) if sentence else ()
        parsed = ParsedQuery(sentence, positive_fragments, negated_fragments, is_list=bool(list_items))
    return limit_fragments(parsed)


def limit_fragments(parsed: ParsedQuery, pinned_count: int = 0) -> ParsedQuery:
    """Return `parsed` with at most `MAX_FRAGMENT_COUNT` fragments, each of which costs one text embedding.

    Adjacent fragments are joined, so no word is lost. The first `pinned_count` positive fragments are joined last.
    """
    negated_limit = max(MAX_FRAGMENT_COUNT // 2, MAX_FRAGMENT_COUNT - len(parsed.positive_fragments))
    negated = _join_fragments(parsed.negated_fragments, negated_limit)
    positive_limit = MAX_FRAGMENT_COUNT - len(negated)
    pinned = parsed.positive_fragments[: min(pinned_count, positive_limit - 1)]
    positive = _join_fragments(parsed.positive_fragments[len(pinned) :], positive_limit - len(pinned))
    return replace(parsed, positive_fragments=(*pinned, *positive), negated_fragments=negated)


def _join_fragments(fragments: tuple[str, ...], limit: int) -> tuple[str, ...]:
    if len(fragments) <= limit:
        return fragments
    boundaries = (index * len(fragments) // limit for index in range(limit + 1))
    return tuple(", ".join(fragments[start:end]) for start, end in pairwise(boundaries))


def _remove_duplicates(phrases: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(phrases))


def _is_function_word(token: Token) -> bool:
    return token.pos_ in _FUNCTION_WORD_TAGS and token.is_stop


def _extract_keywords(doc: Doc, list_items: list[str]) -> list[str]:
    """Return the keywords if `doc` is three or more of them with no function words. Together they describe a scene."""
    if any(token.text in _FUNCTION_WORDS or _is_function_word(token) for token in doc):
        return []
    keywords = [item.strip() for item in re.split("[,;]", doc.text) if item.strip()]
    if len(keywords) == 1 and not list_items:
        keywords = re.findall(rf"(?:(?:{'|'.join(_COLORS)}) )*\S+", doc.text)
    return keywords if len(keywords) >= _MIN_KEYWORD_COUNT else []


def _extract_list_items(doc: Doc) -> list[str]:
    """Return the items if `doc` is a list of concepts. It splits at separators, because short texts tag unreliably."""
    separator_offsets = (offset for match in _LIST_SEPARATOR_PATTERN.finditer(doc.text) for offset in match.span())
    spans: list[Span] = []
    for start, end in batched([0, *separator_offsets, len(doc.text)], 2, strict=True):
        span = doc.char_span(start, end, alignment_mode="contract")
        if not span:
            continue
        # "A black and white dog" is one item, and "an orange and a banana" is two.
        if spans and spans[-1][-1].text in _COLORS and span[0].text in _COLORS:
            span = doc[spans.pop().start : span.end]
        spans.append(span)
    return [span.text.strip() for span in spans] if all(map(_is_concept_phrase, spans)) else []


def _is_concept_phrase(span: Span) -> bool:
    """Return whether `span` is a short noun phrase with no action or relation."""
    words = [token for token in span if token.text not in (*_ARTICLES, "and", "of", "-", "'s")]
    if not words or len(words) > _MAX_CONCEPT_WORD_COUNT + sum(token.text in _COLORS for token in words):
        return False
    if len(words) >= _MAX_CONCEPT_WORD_COUNT and len(words) == len(span) and words[0].pos_ not in ("ADJ", "NUM"):
        return False  # Keywords, such as "dog beach sunset".
    has_verb = any(token.tag_ == "VBG" or (token.pos_ == "VERB" and token.text.endswith("s")) for token in words[1:])
    has_inner_article = any(token.text in _ARTICLES and previous.text != "of" for previous, token in pairwise(span))
    return not (has_verb or has_inner_article or any(map(_is_function_word, words)))


def _extract_scene_fragments(doc: Doc) -> list[str]:
    """Return the noun phrases and verb phrases of `doc`, in order."""
    chunk_by_root = {chunk.root.i: chunk for chunk in doc.noun_chunks if chunk.root.pos_ != "PRON"}
    indexed_fragments = [(chunk.start, chunk.text) for chunk in chunk_by_root.values()]
    chunked_indices = {token.i for chunk in chunk_by_root.values() for token in chunk}
    for token in doc:
        if token.i in chunked_indices:
            continue
        if token.pos_ == "VERB":
            indexed_fragments.append((token.i, _build_verb_phrase(token, chunk_by_root)))
        elif token.pos_ in ("NOUN", "PROPN") and token.dep_ != "compound":
            # In keywords and truncated captions, spaCy assigns some nouns to no chunk.
            indexed_fragments.append((token.i, token.text))
    return [text for _, text in sorted(indexed_fragments) if tokenize_text(text)]


def _build_verb_phrase(verb: Token, chunk_by_root: dict[int, Span]) -> str:
    """Join the subject of `verb`, the verb, its particles, and its object or else its first prepositional phrase."""
    subject = _find_subject(verb)
    subject_texts = [chunk_by_root[subject.i].text] if subject is not None and subject.i in chunk_by_root else []
    particles = [child.text for child in verb.rights if child.dep_ == "prt"]
    objects = [
        chunk_by_root[child.i].text for child in verb.rights if child.dep_ == "dobj" and child.i in chunk_by_root
    ]
    prepositional_phrases = [
        f"{child.text} {chunk_by_root[noun.i].text}"
        for child in verb.rights
        if child.dep_ == "prep"
        for noun in child.rights
        if noun.i in chunk_by_root
    ]
    return " ".join([*subject_texts, verb.text, *particles, *(objects or prepositional_phrases)[:1]])


def _find_subject(verb: Token) -> Token | None:
    """Return the subject of `verb`, the noun that it modifies, or else the subject of the verb that governs it."""
    while True:
        if verb.dep_ in ("acl", "relcl", "amod"):
            return verb.head
        if subjects := [child for child in verb.children if child.dep_ in ("nsubj", "nsubjpass")]:
            return subjects[0]
        if verb.head.i == verb.i:
            return None
        if verb.head.pos_ in ("NOUN", "PROPN"):
            return verb.head
        verb = verb.head
