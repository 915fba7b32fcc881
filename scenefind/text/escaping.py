"""Escapes untrusted text, such as a file name, so that it cannot inject terminal control sequences."""

import re


def escape_control_characters(line: str) -> str:
    """Return `line` with each C0 and C1 control character replaced by its hexadecimal escape."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda match: f"\\x{ord(match[0]):02x}", line)
