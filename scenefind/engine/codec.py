"""JSON encoding and decoding of request and response bodies, with support for numpy arrays.

opensearch-py's `JSONSerializer` is not used: it converts each vector to a Python list, and emits lone surrogates (the
undecodable bytes of a file name) unescaped, which is not valid UTF-8.
"""

import json
from typing import Any

import orjson


def encode_json(value: Any) -> bytes:
    """Return `value` as compact JSON. Lone surrogates are escaped."""
    try:
        return orjson.dumps(value, default=_convert_array, option=orjson.OPT_SERIALIZE_NUMPY)
    except orjson.JSONEncodeError:  # orjson rejects lone surrogates.
        return json.dumps(value, default=_convert_array, separators=(",", ":")).encode()


def decode_json(text: str) -> Any:
    """Parse `text`, which may contain escaped lone surrogates. Raise `ValueError` if it is not JSON."""
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError:
        return json.loads(text)


def encode_ndjson(*values: Any) -> bytes:
    """Return `values` as newline-delimited JSON."""
    return b"".join(encode_json(value) + b"\n" for value in values)


def _convert_array(value: Any) -> Any:
    """Convert an array that is not contiguous, or whose dtype orjson does not support, to a list."""
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"A value of type {type(value).__name__} is not JSON serializable")
