"""Separates the negated phrases from a sentence. A pattern finds each cue, and part-of-speech tags give its scope."""

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from spacy.tokens import Doc, Token

_CONJUNCTIONS = r"(?:(?:,|\b(?:but|and|yet|though|although|while|where|that|which|who|with|there)\b) ?)*"
_AUXILIARY = r"(?:is|are|was|were|do|does|did|has|have|can)"
_CONTAINMENT = (
    r"(?: (?:with|show(?:ing)?|contain(?:ing)?|includ(?:e|ing)|featur(?:e|ing)|hav(?:e|ing)|got|see|near|next to))?"
)
_CUE_PATTERN = re.compile(
    rf"{_CONJUNCTIONS}(?:"
    r"\b(?P<without>without|w/o|sans|minus|lack(?:ing|s)|except(?: for)?|excluding|other than|apart from|instead of"
    r"|rather than|(?:free|devoid|empty|clear) of"
    rf"|(?:{_AUXILIARY} |'s |having |showing )?(?:no|zero|neither)){_CONTAINMENT} "
    rf"|\b(?P<not>(?:{_AUXILIARY} )?(?:not|never)|{_AUXILIARY}n'?t|cannot){_CONTAINMENT}"
    r"(?! (?:only|just|very|quite|far)\b) "
    r"|\b(?P<nobody>(?:is )?(?:nobody|no[ -]one))(?: else)?(?: around| there)?\b"
    r"|(?<![^ ])-(?P<minus>[^\W\d]+)"
    r"|\b(?P<free>(?:car|people|traffic|cloud|snow|crowd|text|logo|tourist|person))-free\b)"
)
# "A no smoking sign" and "no 5" are not negations.
_LITERAL_CUE_PREFIX_PATTERN = re.compile(r"""(?:\b(?:an?|the|says?|saying|reads?|reading|word) |["'“])$""")
_LITERAL_CUE_PATTERN = re.compile(r"zero gravity|no \d|no (?:smoking|parking|entry|trespassing|\w+ing) signs?\b")
_DANGLING_CONJUNCTION_PATTERN = re.compile(r"^(?:(?:,|and\b|but\b|just\b|only\b) ?)+|[ ,]+$")

_SCOPE_TERMINATORS = frozenset(
    {"but", "while", "that", "which", "who", "where", "when", "with", "without", "just", "only", "no", "not", ";", "."}
)
_LIST_SEPARATORS = frozenset({"or", "nor", "and", ","})
_DETERMINERS = frozenset({"a", "an", "the", "any", "some", "single", "either", "his", "her", "its", "their", "no"})
_LOCATION_ADVERBS = frozenset({"next", "nearby", "around", "outside", "inside", "outdoors", "indoors"})
# "Not wearing a hat" and "without any hat" both negate the hat.
_REDUNDANT_PREFIXES = frozenset({"wear", "wearing", "hold", "holding", "carry", "carrying", "any", "no", "either"})


def split_negations(doc: Doc) -> tuple[str, list[str]]:
    """Return the text of `doc` without its negated phrases, and those phrases."""
    text = doc.text
    positive_texts, negated_phrases = [], []
    offset = 0
    for cue in _CUE_PATTERN.finditer(text):
        cue_start = cue.start(cue.lastgroup or 0)
        is_literal = _LITERAL_CUE_PREFIX_PATTERN.search(text[:cue_start]) or _LITERAL_CUE_PATTERN.match(text, cue_start)
        if cue_start < offset or is_literal:
            continue
        phrases, scope_end = _resolve_cue_scope(doc, cue)
        if phrases:
            positive_texts.append(text[offset : max(offset, cue.start())])
            negated_phrases += phrases
            offset = scope_end
    if not negated_phrases:
        return text, []
    positive_words = " ".join([*positive_texts, text[offset:]]).split()
    return _DANGLING_CONJUNCTION_PATTERN.sub("", " ".join(positive_words).replace(" ,", ",")), negated_phrases


def _resolve_cue_scope(doc: Doc, cue: re.Match[str]) -> tuple[list[str], int]:
    """Return the phrases that `cue` negates, and the character offset at which its scope ends."""
    if cue.lastgroup == "nobody":
        return ["a person"], cue.end()
    if cue.lastgroup in ("minus", "free"):
        return [cue[cue.lastgroup]], cue.end()
    following_tokens = [token for token in doc if token.idx >= cue.end()]
    items = list(_split_scope(following_tokens, allows_articles=not re.search(r"\bno\b", cue[0])))
    if not items:
        return [], cue.end()
    subject = _find_first_noun_phrase(doc, cue.start()) if cue.lastgroup == "not" else ""
    last_token = items[-1][-1]
    return [_format_negated_phrase(item, subject) for item in items], last_token.idx + len(last_token)


def _split_scope(tokens: list[Token], allows_articles: bool) -> Iterator[list[Token]]:
    """Yield the phrase at the start of `tokens`, and each further item if it starts a list.

    With `allows_articles`, "and a dog" continues the list: it does after "without a cat", and not after "no cat".
    """
    while length := _count_phrase_tokens(tokens):
        yield tokens[:length]
        tokens = tokens[length:]
        separators = []
        while tokens and tokens[0].text in _LIST_SEPARATORS:
            separators.append(tokens.pop(0).text)
        if not _is_list_continued(separators, tokens, allows_articles):
            return


def _is_list_continued(separators: list[str], tokens: list[Token], allows_articles: bool) -> bool:
    """Return whether `tokens`, which follow `separators`, start another negated item."""
    if not separators or not tokens or tokens[0].text in ("also", "not", "is", "are", "there"):
        return False
    if "or" in separators or "nor" in separators or tokens[0].text == "no":
        return True
    next_tokens = tokens[_count_phrase_tokens(tokens) :]
    if separators == [","] and not (next_tokens and next_tokens[0].text in _LIST_SEPARATORS):
        return False
    if tokens[0].tag_ in ("VBG", "VBZ") and len(tokens) > 1 and tokens[1].pos_ in ("DET", "ADP"):
        return False  # A verb phrase, as in "without a hat and riding a bike".
    return allows_articles or tokens[0].text not in ("a", "an", "the", "some")


def _count_phrase_tokens(tokens: list[Token]) -> int:
    """Return the length of the noun phrase at the start of `tokens`, including a leading verb or preposition."""
    has_head = False
    for index, token in enumerate(tokens):
        is_leading_no = index == 0 and token.text == "no"
        if (token.text in _SCOPE_TERMINATORS and not is_leading_no) or token.text in _LIST_SEPARATORS:
            return index
        next_token = tokens[index + 1] if index + 1 < len(tokens) else None
        # spaCy tags many nouns as verbs ("a kitchen sink"), so a verb must be inflected or have an object.
        has_object = next_token is not None and next_token.pos_ in ("DET", "ADP")
        is_verb = token.pos_ == "VERB" and (token.tag_ in ("VBG", "VBN", "VBD") or has_object)
        is_preposition = token.pos_ in ("ADP", "SCONJ") and token.text != "of"
        if has_head and (is_verb or is_preposition or token.pos_ == "AUX" or token.text in _LOCATION_ADVERBS):
            return index
        is_leading_verb = index == 0 and is_verb and next_token is not None
        is_modifier = token.pos_ == "ADJ" and next_token is not None and next_token.pos_ != "ADP"
        if token.text in ("of", "-"):
            has_head = False
        elif not (token.text in _DETERMINERS or token.pos_ == "ADP" or is_leading_verb or is_modifier):
            has_head = True
    return len(tokens)


def _find_first_noun_phrase(doc: Doc, end_offset: int) -> str:
    return next((chunk.text for chunk in doc.noun_chunks if chunk.end_char <= end_offset), "")


def _format_negated_phrase(tokens: list[Token], subject: str) -> str:
    """Return the fragment for `tokens`, with `subject` added to a verb or adjective: "a dog running"."""
    while len(tokens) > 1 and tokens[0].text in _REDUNDANT_PREFIXES:
        tokens = tokens[1:]
        subject = ""
    text = "".join(token.text_with_ws for token in tokens).strip().replace("a single ", "a ")
    if subject and len(tokens) == 1 and tokens[0].pos_ == "ADJ":
        return f"a {text} {subject.split()[-1]}"
    return f"{subject} {text}" if subject and tokens[0].tag_ == "VBG" else text
