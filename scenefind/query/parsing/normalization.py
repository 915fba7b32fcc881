"""Removes from a query what has no visual meaning: letter case, final punctuation and boilerplate words."""

import re
import unicodedata

from scenefind.errors import InputError

MAX_QUERY_CHARACTERS = 2000

_MEDIUM = r"(?:photo(?:graph)?|picture|pic|image|(?:snap)?shot|video|clip|scene|frame|footage|moment)s?"
_ARTICLE = r"(?:(?:an?|the|some|any|all(?: the| my)?|my|every|this|that) )?"
_SHOWS = r"(?:show|contain|feature|include|depict|ha[sv]e?)s?"
_REQUEST = (
    r"(?:(?:please|can you) )*"
    r"(?:show me|find(?: me)?|search for|look for|give me|get me|i want|i need|(?:i'm |i am )?looking for)"
)
_THERE_IS = r"(?:there(?: is| are|'s)|(?:you|we|i|one) can see|this is)"
_PREFIX_PATTERN = re.compile(
    rf"^(?:{_ARTICLE}(?:{_MEDIUM}(?: (?:or|and) {_MEDIUM})?|anything|something|everything) "
    rf"(?:(?:of|with|showing|containing|featuring|including|depicting|(?:that |which )?{_SHOWS}|where|in which) "
    r"|(?=(?:without|lacking|excluding|that do(?:es)?(?: not|n't)|not) )))?"
    rf"(?:{_THERE_IS} )?(?:both (?=.* and ))?"
)
# Starts of a query in which a word of `_MEDIUM` names the subject.
_LITERAL_PREFIX_PATTERN = re.compile(
    rf"{_ARTICLE}(?:frame (?:of|with|without|containing|lacking|ha[sv]e?|that has|that does)"
    r"|shots? (?:of|with) (?:espresso|coffee|liquor|alcohol|whiske?y|bourbon|vodka|tequila|rum|gin|insulin|lime)"
    r"|clips? (?:of|with) (?:ammo|ammunition|bullets)|frames (?:of|with|without) (?:glasses|lenses|honey|honeycomb)"
    r"|moments? of (?:silence|truth)|scenes? of (?:an?|the) (?:crime|accident|crash|murder))\b"
)
_IN_IMAGE = rf"in (?:the|one) (?:same )?(?:{_MEDIUM}|view)|in (?:sight|view|frame|shot)"
_VISIBLE = rf"(?:{_IN_IMAGE}|visible|present|shown)"
_SUFFIX_END = r"(?=$|,| (?:and|but|with|without) )"
_SUFFIX_PATTERN = re.compile(
    rf" (?P<copula>(?:is|are) (?:all |also )?|(?:are )?both )?"
    rf"(?P<suffix>{_VISIBLE}|of the (?:same )?(?:{_MEDIUM}|view)|(?:in|on) (?:it|them)|anywhere|at all|as well|too)"
    + _SUFFIX_END
)
# "Where the driver is not visible" is a negation of its subject.
_NOT_VISIBLE_PATTERN = re.compile(
    r"(?:^|,? (?:(?:and|but|where|whose|in which) )+|, )"
    r"(?P<subject>(?:(?!(?:and|but|where|whose|with|that) )\w+ ){1,3})"
    rf"(?:is|are)(?: not|n't) {_VISIBLE}(?: (?:{_IN_IMAGE}))?{_SUFFIX_END}"
)
# Text before a suffix that is incomplete without it, or that quotes it.
_INCOMPLETE_PATTERN = re.compile(
    r"(?:\b(?:an?|the|my|your|our|their|its|no|not|never|being|be|longer|very|more|less|most|half|me|barely|hardly"
    r"|partly|partially|fully|clearly|faintly|slightly)|n't)$|\b(?:says?|saying|reads)\b"
)
# For each kind of suffix, the text before it that gives it a meaning.
_LITERAL_CONTEXTS = {
    r"in (?:the |one )?frame": r"\b(?:photo(?:graph)?|picture|painting|portrait|poster|mirror|certificate|art)s?$",
    r"in (?:the|one) clip": r"\b(?:hair|papers?|money|bullets?)$",
    r"in the moment": "",
    r"(?:in|on) (?:it|them)": r"\b(?:sitting|standing|lying|laying|sleeping|riding|walking|playing|swimming|jumping)$",
    r"of .*": r"^(?!.*\b(?:left|right|top|bottom|middle|cent(?:er|re)|side|half|(?:back|fore)ground)$)",
}
# "Present" is the noun, except after a copula and in these contexts.
_PRESENT_AS_ADJECTIVE_PATTERN = re.compile(
    r"\b(?:no (?:other )?(?!(?:birthday|christmas|xmas|wedding|wrapped|big|small)$)\w+"
    r"|(?:with|without|no|any|and|or|both) (?:(?!an? )\w+ )?(?:(?!christmas|xmas)\w+[^s\W]s|people|children|(?:wo)?men)"
    r"|(?:no|any|some|every)(?:body| ?one)(?: else)?)$"
)


def normalize_query(query: str) -> str:
    """Return `query` in lower case, with single spaces and no final punctuation.

    Raises `InputError` if it is empty or longer than `MAX_QUERY_CHARACTERS`.

    >>> normalize_query("  A Dog , running !")
    'a dog, running'
    """
    if len(query) > MAX_QUERY_CHARACTERS:
        raise InputError(f"The query has {len(query):,} characters, and the limit is {MAX_QUERY_CHARACTERS:,}.")
    text = unicodedata.normalize("NFKC", query).lower().replace("\u2019", "'")
    text = "".join(" " if unicodedata.category(character) in ("Cc", "Cs") else character for character in text)
    text = re.sub(r" (?=[,.;:!?](?: |$)|'s\b|n't\b)", "", " ".join(text.split())).strip(" .,;:!?。、¿¡")
    # Letters, numbers and emoji.
    if not any(unicodedata.category(character).startswith(("L", "N", "So")) for character in text):
        raise InputError('The query is empty. Describe what to find, such as "a dog on a beach".')
    return text


def strip_query_boilerplate(text: str) -> str:
    """Remove from a normalized `text` the words that only state that an image is requested.

    >>> strip_query_boilerplate("show me photos of a cat with no collar in sight")
    'a cat with no collar'
    """
    stripped_text = _strip_prefix(text)
    stripped_text = _NOT_VISIBLE_PATTERN.sub(
        lambda match: f" without {match['subject'].strip()}", stripped_text
    ).strip()
    while (shorter_text := _SUFFIX_PATTERN.sub(_strip_suffix, stripped_text)) != stripped_text:
        stripped_text = shorter_text
    return stripped_text or text


def _strip_prefix(text: str) -> str:
    text = re.sub(rf"^{_REQUEST} ", "", text)
    return text if _LITERAL_PREFIX_PATTERN.match(text) else _PREFIX_PATTERN.sub("", text)


def _strip_suffix(match: re.Match[str]) -> str:
    """Return the replacement for a match of `_SUFFIX_PATTERN`: the match itself where it has a meaning."""
    prefix = match.string[: match.start()]
    suffix = match["suffix"]
    is_literal = _INCOMPLETE_PATTERN.search(prefix) or any(
        re.fullmatch(pattern, suffix) and re.search(context, prefix) for pattern, context in _LITERAL_CONTEXTS.items()
    )
    is_noun = suffix == "present" and not match["copula"] and not _PRESENT_AS_ADJECTIVE_PATTERN.search(prefix)
    return match[0] if is_literal or is_noun else ""
