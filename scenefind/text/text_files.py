"""Reads the text files that users write."""

from pathlib import Path

from scenefind.errors import InputError
from scenefind.system.paths import expand_user_path


def read_text(path: Path) -> str:
    """Return the UTF-8 text of `path` without a BOM and with universal newlines. Raise `InputError` on failure."""
    try:
        return expand_user_path(path).read_text("utf-8-sig")
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 (byte {error.start:,}). Save it as UTF-8.") from None
