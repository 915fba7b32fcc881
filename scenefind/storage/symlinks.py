"""The directory symlinks recorded during indexing, and the expansion of a path argument to stored paths."""

from collections.abc import Iterable, Mapping
from pathlib import PurePosixPath

from scenefind.storage.serializers import decode_path
from scenefind.storage.store import Store
from scenefind.system.paths import list_path_forms

SYMLINK_STATE_FAMILY = "symlink"


def load_symlinks(store: Store) -> dict[str, str]:
    """Return the resolved target of each recorded symlink, by the symlink's path."""
    documents = store.open_state_store(SYMLINK_STATE_FAMILY).scan_documents()
    return {decode_path(link): decode_path(document["target"]) for link, document in documents}


def list_ancestors(path: str) -> list[str]:
    """Return `path` and each directory above it."""
    return [path, *map(str, PurePosixPath(path).parents)]


def find_aliases(real_paths: Iterable[str], links: Mapping[str, str]) -> dict[str, str]:
    """Return each path that reaches a file at or under `real_paths` through one of `links`, with its real path.

    >>> find_aliases(["/b/c", "/d"], {"/a/x": "/b", "/a/y": "/d/e", "/a/z": "/f"})
    {'/a/y': '/d/e', '/a/x/c': '/b/c'}
    """
    paths = set(real_paths)
    aliases = {link: target for link, target in links.items() if not paths.isdisjoint(list_ancestors(target))}
    links_by_target: dict[str, list[str]] = {}
    for link, target in links.items():
        links_by_target.setdefault(target, []).append(link)
    for path in paths:
        for ancestor in list_ancestors(path):
            aliases |= {link + path.removeprefix(ancestor): path for link in links_by_target.get(ancestor, ())}
    return aliases


def expand_path(path: str, links: Mapping[str, str], include_targets: bool = False) -> list[str]:
    """Return every prefix under which the files at or under `path` may be stored.

    With `include_targets`, that covers the targets of the symlinks below `path` too.
    """
    paths = set(list_path_forms(path))
    while True:
        prefixes = paths | find_aliases(paths, links).keys()
        targets = {target for link, target in links.items() if not prefixes.isdisjoint(list_ancestors(link))}
        if not include_targets or targets <= paths:
            return sorted(prefixes)
        paths |= targets
