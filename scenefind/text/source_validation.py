"""Validates the paths and URLs that manifests and attached indices reference."""

import re
from hashlib import sha256
from urllib.parse import urlsplit

from scenefind.redaction import redact_url

MAX_SOURCE_BYTES = 8000
_PREVIEW_LENGTH = 80
_DATA_URI = re.compile(r"data:(?:[\w.+-]+/[\w.+-]+)?[;,]", re.IGNORECASE)
# U+DC80 to U+DCFF are valid: they encode the bytes of a file name that is not UTF-8.
_INVALID_CHARACTER = re.compile(r"[\0\ud800-\udc7f\udd00-\udfff]")


def find_source_error(source: str) -> str | None:
    """Return why `source` cannot be stored and read as a path or URL, or None if it can."""
    if _DATA_URI.match(source):
        return "data URIs are not supported: use a path or a URL"
    if match := _INVALID_CHARACTER.search(source):
        return f"the path or URL contains the invalid character U+{ord(match[0]):04X}"
    if (byte_count := len(source.encode(errors="surrogateescape"))) > MAX_SOURCE_BYTES:
        return f"the path or URL has {byte_count:,} bytes, and the limit is {MAX_SOURCE_BYTES:,}"
    if re.match(r"\w+://", source):
        try:
            urlsplit(source)
        except ValueError:
            return "it is not a valid URL"
    return None


def abbreviate_source(source: str) -> str:
    """Return a short, printable replacement for a rejected `source`. A hash suffix keeps different values distinct."""
    preview = redact_url(source)[:_PREVIEW_LENGTH]
    escaped = "".join(character if character.isprintable() else ascii(character)[1:-1] for character in preview)
    return f"{escaped} [{sha256(source.encode(errors='surrogatepass')).hexdigest()[:8]}]"
