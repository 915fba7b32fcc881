"""Keeps the credentials, signatures and tokens of URLs out of everything that is shown or exported."""

import re
from hashlib import sha256
from typing import Any
from urllib.parse import unquote

MASK = "***"

_SCHEME = r"[a-zA-Z][\w+]{1,15}:"
_URL_PREFIX = re.compile(rf"(?:{_SCHEME})?//")
# The last form is the query string of a URL whose path contains a space.
_URL_IN_TEXT = re.compile(rf"(?:\b{_SCHEME}|(?<!\S))//\S+|\?[^\s=?]{{1,100}}=\S+")
# The second form is a password with an unescaped "/", "?" or "#". A port has only digits, so it does not match.
_USERINFO = re.compile(rf"^({_URL_PREFIX.pattern})(?:[^/?#]*|[^/?#@:\[]*:(?!\d*[/?#])[^@]*)@")
_AFTER_PATH = re.compile(r"[?;#].*", re.DOTALL)
_PARAMETER = re.compile(r"(?<=[?&;#])([^=?&;#/]{1,100}=)([^&#]*)|(?<=[?&])([^=&#]+)(?=[&#]|$)")
_NESTED_NAME = re.compile(r";([^=;]*)=")
_SECRET_NAME = re.compile("sig|token|key|secret|cred|pass|pwd|auth|hmac|sess|jwt", re.IGNORECASE)
_FILE_NAME = re.compile(r"[^=]*\.[a-zA-Z]\w{2,3}")
_MAX_PUBLIC_VALUE_LENGTH = 15
_MAX_NESTED_URL_LENGTH = 500
_PLACEHOLDER_SUFFIX = re.compile(r"#redacted-[0-9a-f]{16}$")


class SecretUrl:
    """A URL that contains a secret. `str`, `repr` and `format` give the redacted form, and JSON encoders reject it."""

    def __init__(self, url: str) -> None:
        self._url = url

    def __repr__(self) -> str:
        return redact_url(self._url)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, SecretUrl) and self._url == other._url

    def __hash__(self) -> int:
        return hash(self._url)

    def reveal_url(self) -> str:
        """Return the complete URL, to download it or to compare it with a listing."""
        return self._url


def redact_url(source: str) -> str:
    """Return `source` with its user info and secret parameter values masked. A path is returned unchanged.

    A value is secret if its parameter is named like one, or if it is long and not a file name.

    >>> redact_url("https://me:pa/ss@host/my pets/a.jpg?id=7&X-Amz-Signature=abc")
    'https://***@host/my pets/a.jpg?id=7&X-Amz-Signature=***'
    """
    return _mask_secrets(source, mask_long_values=True) if _URL_PREFIX.match(source) else source


def redact_text(text: str) -> str:
    """Apply `redact_url` to every URL in `text`.

    >>> redact_text("redis://:hunter2@host/0 and https://host/a.jpg?token=abc")
    'redis://***@host/0 and https://host/a.jpg?token=***'
    """
    if "//" not in text:
        return text
    return _URL_IN_TEXT.sub(lambda match: _mask_secrets(match[0], mask_long_values=True), text)


def redact_credentials(text: str) -> str:
    """Mask only the user info and the secret-named parameters of the URLs in `text`, such as a caption.

    >>> redact_credentials("See https://host/p?id=1234567890123456789 and https://me:pw@host/a.jpg?token=abc")
    'See https://host/p?id=1234567890123456789 and https://***@host/a.jpg?token=***'
    """
    if "//" not in text:
        return text
    return _URL_IN_TEXT.sub(lambda match: _mask_secrets(match[0], mask_long_values=False), text)


def redact_json(value: Any) -> Any:
    """Mask the secrets of the URLs in every string of the JSON `value`."""
    if isinstance(value, dict):
        return {key: redact_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [redact_json(item) for item in value]
    return redact_text(redact_url(value)) if isinstance(value, str) else value


def build_placeholder(source: str) -> str:
    """Return what a backup stores for `source`: the redacted URL, and a digest that identifies the complete one."""
    if (redacted := redact_url(source)) == source or is_placeholder(source):
        return source
    return f"{redacted}#redacted-{sha256(source.encode(errors='surrogatepass')).hexdigest()[:16]}"


def is_placeholder(source: str) -> bool:
    """Return whether `source` is a result of `build_placeholder` that lacks the secrets of its URL."""
    return bool(_PLACEHOLDER_SUFFIX.search(source))


def _mask_secrets(url: str, *, mask_long_values: bool) -> str:
    def mask_parameter(match: re.Match[str]) -> str:
        name = match[1] or ""
        value = match[2] or match[3]
        return name + MASK if value and _is_secret(name, value, mask_long_values=mask_long_values) else match[0]

    url = _USERINFO.sub(rf"\1{MASK}@", _PLACEHOLDER_SUFFIX.sub("", url))
    return _AFTER_PATH.sub(lambda match: _PARAMETER.sub(mask_parameter, match[0]), url)


def _is_secret(name: str, value: str, *, mask_long_values: bool) -> bool:
    """Return whether the parameter is a secret. Its `value` may contain `;name=value` pairs or an encoded URL."""
    if mask_long_values and len(value) > _MAX_PUBLIC_VALUE_LENGTH and not _FILE_NAME.fullmatch(value):
        return True
    if any(map(_SECRET_NAME.search, [name, *_NESTED_NAME.findall(value)])):
        return True
    nested_url = unquote(value)
    if not _URL_PREFIX.match(nested_url):
        return False
    # The length limit bounds the recursion on URLs that are nested repeatedly.
    return (
        len(value) > _MAX_NESTED_URL_LENGTH
        or _mask_secrets(nested_url, mask_long_values=mask_long_values) != nested_url
    )
