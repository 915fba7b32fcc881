"""Expansion and symlink resolution of user-supplied paths."""

import os
from functools import cache
from pathlib import Path


def expand_user_path(path: str | Path) -> Path:
    """Expand a leading `~`. Unlike `Path.expanduser`, return a name such as `~draft.jpg` unchanged."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def list_path_forms(path: str | Path) -> list[str]:
    """Return the absolute forms of `path` that result from resolving the symlinks in each of its prefixes.

    A directory walk resolves its root but not the symlinks below it, so a stored path can have any of these forms.
    """
    components = expand_user_path(path).absolute().parts
    forms = (
        Path(os.path.realpath(Path(*components[:prefix_length])), *components[prefix_length:])
        for prefix_length in range(1, len(components) + 1)
    )
    return sorted({str(form) for form in forms if ".." not in form.parts})


class DirectoryResolver:
    """Resolves the symlinks in the parent directory of file paths, and caches the result per directory."""

    def __init__(self) -> None:
        self._resolve_directory = cache(os.path.realpath)

    def resolve_path(self, path: str) -> str:
        """Return the absolute `path` with its directory resolved. The last component can remain a symlink."""
        directory, _, file_name = path.rpartition("/")
        return f"{self._resolve_directory(directory or '/').rstrip('/')}/{file_name}"
