"""Measures a JSON text without parsing it, because parsing a hostile text is expensive."""

import re

import numpy as np

_JSON_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)
# Maps each bracket to its change in depth, +1 or -1, as a signed byte.
_DEPTH_CHANGES = bytes.maketrans(b"{[]}", b"\x01\x01\xff\xff")
_NON_BRACKET_BYTES = bytes(set(range(256)) - set(b"{[]}"))


def strip_json_strings(body: bytes) -> bytes:
    """Return the JSON text `body` without its string literals."""
    return _JSON_STRING.sub(b"", body)


def exceeds_nesting_limit(body: bytes, max_depth: int) -> bool:
    """Return whether the JSON text `body` is nested more than `max_depth` levels deep.

    >>> exceeds_nesting_limit(b"[[[", 2), exceeds_nesting_limit(b"[][][]", 2), exceeds_nesting_limit(b'"[[["', 2)
    (True, False, False)
    """
    if body.count(b"{") + body.count(b"[") <= max_depth:
        return False
    depth_changes = np.frombuffer(strip_json_strings(body).translate(_DEPTH_CHANGES, _NON_BRACKET_BYTES), np.int8)
    return bool(depth_changes.cumsum(dtype=np.int32).max(initial=0) > max_depth)
