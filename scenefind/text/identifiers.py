"""Detects generated identifiers (hashes, UUIDs, base64), whose letters spell words only by chance.

A run is a sequence of ASCII letters and digits. A subword is a piece of a run, split at changes of case and at digits.
"""

import re
from itertools import groupby

_UUID = re.compile(r"(?<![0-9a-f])[0-9a-f]{8}(?:[-_][0-9a-f]{4}){3}[-_][0-9a-f]{12}", re.IGNORECASE)
_RUN_SEQUENCE = re.compile(r"(?<![^\W_])[A-Za-z0-9]++(?:[-_+]++[A-Za-z0-9]++)*(?![^\W_])")
_RUN = re.compile(r"[A-Za-z0-9]+")
_SUBWORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+")
_HEXADECIMAL = re.compile(r"[0-9a-f]+", re.IGNORECASE)
_SYLLABLES = re.compile(r"(?:[^aeiouy]{0,3}[aeiouy]+)(?:[^aeiouy]{1,5}[aeiouy]+)*[^aeiouy]{0,4}")
# Resolution, frame rate, codec, episode and version.
_TECHNICAL_SUFFIX = re.compile(r"\d{3,4}[xp]\d*(?:p\d*)?|[hx]26[45]|s\d\de\d\d|v\d+\b", re.IGNORECASE)
# Short words and abbreviations that people and cameras put in file names.
_SHORT_WORDS = frozenset(
    "an am as at by do go hd in is it me mr my nd no of on or pm rd st th to tv up us vs we dsc dscf dscn hdr jpg "  # noqa: SIM905
    "png pxl".split()
)
_MIN_LENGTH = 7
_MAX_LENGTH = 64
_MAX_RUN_COUNT = 8
_MAX_QUERY_TERM_COUNT = 256


def extract_identifiers(text: str) -> tuple[str, list[str]]:
    """Return `text` without its generated identifiers, and one index term for each identifier.

    >>> extract_identifiers("pizza_3f9bed41c07e2a58")
    ('pizza', ['#3f9bed41c07e2a58'])
    """
    terms = [_format_term(uuid) for uuid in _UUID.findall(text)]

    def remove_identifiers(match: re.Match[str]) -> str:
        remaining_runs = []
        # The separators are in the base64 alphabet, so adjacent runs that look like base64 are one candidate.
        for is_base64, group in groupby(_RUN.findall(match[0]), _resembles_base64):
            runs = list(group)
            if is_base64 and len(runs) > 1 and _is_generated(runs):
                terms.append(_format_term("".join(runs)))
            else:
                remaining_runs += [run for run in runs if not _is_generated([run])]
            terms.extend(_format_term(run) for run in runs if _is_generated([run]))
        return " ".join(remaining_runs)

    return _RUN_SEQUENCE.sub(remove_identifiers, _UUID.sub(" ", text)), terms


def list_identifier_candidates(query: str) -> dict[str, str]:
    """Map the index term of each substring of `query` that may be a complete identifier to that substring.

    A query is lower-cased, so its identifiers cannot be distinguished from its words.

    >>> list_identifier_candidates("a dqw4w9wgxcq")
    {'#dqw4w9wgxcq': 'dqw4w9wgxcq'}
    """
    candidates = {}
    for runs in map(_RUN.findall, _RUN_SEQUENCE.findall(query)):
        for start in range(len(runs)):
            for end in range(start + 1, min(start + _MAX_RUN_COUNT, len(runs)) + 1):
                identifier = "".join(runs[start:end])
                if len(identifier) >= _MIN_LENGTH:
                    candidates[_format_term(identifier)] = " ".join(runs[start:end])
                if len(candidates) == _MAX_QUERY_TERM_COUNT:
                    return candidates
    return candidates


def _format_term(identifier: str) -> str:
    return "#" + "".join(_RUN.findall(identifier)).lower()[:_MAX_LENGTH]


def _is_unpronounceable(subword: str) -> bool:
    """Return whether `subword` is neither a number nor a pronounceable word."""
    word = subword.lower()
    return not (word.isdigit() or word in _SHORT_WORDS or (len(word) > 2 and _SYLLABLES.fullmatch(word)))


def _is_hash(run: str) -> bool:
    """Return whether `run` is hexadecimal, and has more digit-letter changes than a name such as "cafe2019"."""
    if len(run) < _MIN_LENGTH or not _HEXADECIMAL.fullmatch(run):
        return False
    change_count = len(re.findall(r"\d+|\D+", run)) - 1
    return change_count >= (1 if len(run) >= 16 else 2)


def _resembles_base64(run: str) -> bool:
    subwords = _SUBWORD.findall(run)
    return run not in (run.lower(), run.upper()) and len(subwords) > 1 and any(map(_is_unpronounceable, subwords))


def _is_generated(runs: list[str]) -> bool:
    """Return whether `runs` contain a hash, or more unpronounceable subwords and numbers than a written name has."""
    text = _TECHNICAL_SUFFIX.sub(" ", " ".join(runs))
    subwords = _SUBWORD.findall(text)
    letter_count = sum(len(subword) for subword in subwords if not subword.isdigit())
    number_count = sum(subword.isdigit() for subword in subwords)
    noise_subwords = [subword for subword in subwords if _is_unpronounceable(subword)]
    is_random = (
        (len(noise_subwords) >= 3 and 3 * sum(map(len, noise_subwords)) >= letter_count)
        or len(noise_subwords) >= 5
        or (len(noise_subwords) >= 1 and number_count >= 3 and number_count + len(noise_subwords) >= 5)
    )
    return any(map(_is_hash, runs)) or (is_random and sum(map(len, runs)) >= _MIN_LENGTH)
