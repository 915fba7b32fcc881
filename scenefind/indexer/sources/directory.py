"""Lists the media under directories, and distinguishes a deleted file from a temporarily unavailable one."""

import errno
import os
from collections import defaultdict, deque
from collections.abc import Container, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from stat import S_ISREG
from typing import NamedTuple

from scenefind.errors import InputError
from scenefind.indexer.sources.listing import Listing, ListingEntry, format_file_fingerprint
from scenefind.media.file_types import find_sidecars, guess_media_kind
from scenefind.schemas.assets import DIRECTORY_ORIGIN, Asset, FileWarning
from scenefind.storage.query_clauses import build_all_clause, build_any_clause, build_path_clause, build_term_clause
from scenefind.storage.serializers import encode_path
from scenefind.storage.symlinks import list_ancestors
from scenefind.system.paths import DirectoryResolver, expand_user_path, list_path_forms

# Created by file servers and desktop environments. Names that start with a dot are ignored too.
_IGNORED_NAMES = frozenset(
    {"@eadir", "@recycle", "#recycle", "#snapshot", "@__thumb", "$recycle.bin", "__macosx", "lost+found", "thumbs.db"}
    | {"system volume information", "desktop.ini"}
)
_MOUNT_HINT = "if it is a drive or a share, is it mounted?"
_OFFLINE_REASON = f"is empty or unreachable: {_MOUNT_HINT}"
_NO_DEVICE = -1


@dataclass
class DirectoryListing(Listing):
    """The listing of files and directories that were passed as arguments."""

    unreadable_paths: dict[str, str] = field(default_factory=dict)
    """The reason why each of these paths could not be listed."""
    roots: list[str] = field(default_factory=list)
    """The real paths of the listed files and directories."""
    links: dict[str, str] = field(default_factory=dict)
    """The resolved target of each directory symlink under `roots`."""
    followed_links: set[str] = field(default_factory=set)
    """Those of `links` under which the files of the target are listed."""
    argument_links: dict[str, str] = field(default_factory=dict)
    """The real path of each directory that was passed through a symlink."""

    @property
    def name(self) -> str:
        return ", ".join(self.roots[:3])

    def verify_deletion(self, asset: Asset) -> bool:
        """Trust the file system, unless `asset` was on a mount point that is now a plain directory."""
        mount = asset.mount or ""
        return not mount.endswith("/") or os.path.ismount(os.path.realpath(mount))

    def get_retention_reason(self, asset: Asset) -> str | None:
        if unreadable_path := self._find_unreadable_ancestor(asset.source):
            return f"{unreadable_path} {self.unreadable_paths[unreadable_path]}"
        path = Path(asset.source)
        with suppress(OSError):
            if path.is_file():
                # Unless it is listed under another path, it was created after the walk or is under a hidden root.
                return None if path.stat().st_ino in self._listed_inodes else ""
        # A mount point may disappear with its drive. A symlink or a nested root that has disappeared was deleted.
        if asset.mount and asset.mount.endswith("/") and not os.path.lexists(asset.mount):
            return f"{asset.mount.rstrip('/')} no longer exists: {_MOUNT_HINT}"
        for ancestor in (asset.mount, asset.root):
            if ancestor and _is_offline(ancestor):
                return f"{ancestor.rstrip('/')} {_OFFLINE_REASON}"
        return None

    def _find_unreadable_ancestor(self, path: str) -> str | None:
        """Return the key of `unreadable_paths` that contains `path`, before or after resolving symlinks."""
        if not self.unreadable_paths:
            return None
        for ancestor in list_ancestors(path):
            if ancestor in self.unreadable_paths:
                return ancestor
        for ancestor in list_ancestors(os.path.realpath(path)):
            if ancestor in self._unreadable_by_real_path:
                return self._unreadable_by_real_path[ancestor]
        return None

    @cached_property
    def _unreadable_by_real_path(self) -> dict[str, str]:
        return {os.path.realpath(path): path for path in self.unreadable_paths}

    @cached_property
    def _listed_inodes(self) -> set[int | None]:
        return {entry.inode for entry in self.entries}


class _QueuedDirectory(NamedTuple):
    path: str
    mount: str | None
    """The `Asset.mount` of its files, unless it is a mount point itself."""
    parent_device: int | None
    """A directory on another device is a mount point. None disables that check."""


def list_directories(paths: Sequence[str | Path]) -> DirectoryListing:
    """List the files and directories `paths`. Symlinks are followed, and each directory is listed only once."""
    if any(":/" in str(path)[:7] and not os.path.lexists(path) for path in paths):
        raise InputError("URLs are indexed from a manifest: list them under the header `url`, and pass --manifest.")
    real_paths = {Path(resolve_path(path)) for path in paths}
    roots = sorted(str(path) for path in real_paths if real_paths.isdisjoint(path.parents))
    files = set(filter(os.path.isfile, roots))
    directories = [root for root in roots if root not in files]
    path_clauses = [{"terms": {"source": sorted(map(encode_path, files))}}, *map(build_path_clause, directories)]
    scope = build_all_clause(build_term_clause("origin", DIRECTORY_ORIGIN), build_any_clause(path_clauses))
    listing = DirectoryListing(DIRECTORY_ORIGIN, scope, roots=roots, argument_links=_find_argument_links(paths))

    names_by_parent = defaultdict(set)
    for file in map(Path, files):
        names_by_parent[str(file.parent)].add(file.name)
    for parent, names in names_by_parent.items():
        _scan_directory(listing, parent, root=parent, mount=None, selected_names=names)
    for root in directories:
        previous_count = len(listing.entries)
        _walk_root(listing, root)
        if len(listing.entries) == previous_count:
            listing.unreadable_paths.setdefault(root, f"contains no photos or videos: {_MOUNT_HINT}")
    listing.warnings += [f"{path} {reason}" for path, reason in listing.unreadable_paths.items()]
    if len(roots) > 1 and listing.followed_links:
        _drop_duplicate_entries(listing)
    return listing


def resolve_path(path: str | Path) -> str:
    """Return the stored form of a path argument: absolute, with `~` and symlinks resolved."""
    return os.path.realpath(expand_user_path(path))


def is_on_offline_mount(path: str) -> bool:
    """Return whether the nearest existing ancestor of `path`, or `path` itself, appears to be offline."""
    return _is_offline(next(filter(os.path.lexists, list_ancestors(str(Path(path))))))


def attach_sidecars(entry: ListingEntry, sidecar_names: dict[str, tuple[str, ...]]) -> ListingEntry:
    """Return `entry` with its sidecars, whose fingerprints extend its version. `sidecar_names` is by media name."""
    directory, _, name = entry.source.rpartition("/")
    if name not in sidecar_names:
        return entry
    version = entry.version
    sidecar_paths = []
    for sidecar_name in sidecar_names[name]:
        path = f"{directory}/{sidecar_name}"
        with suppress(OSError):
            status = os.stat(path)  # noqa: PTH116
            if S_ISREG(status.st_mode):
                version += f"|{format_file_fingerprint(status)}"
                sidecar_paths.append(path)
    return entry._replace(version=version, sidecars=tuple(sidecar_paths))


def _is_offline(path: str) -> bool:
    """Return whether the mount point or symlink `path` exists, but is dangling, unreadable or has no visible entry."""
    try:
        with os.scandir(path) as children:
            return all(child.name.startswith(".") for child in children)
    except OSError:
        return os.path.lexists(path) and not os.path.isfile(path)  # noqa: PTH113


def _find_argument_links(paths: Sequence[str | Path]) -> dict[str, str]:
    """Return the real path of each directory that `paths` reach through a symlink."""
    links: dict[str, str] = {}
    for path in map(expand_user_path, paths):
        directory = path.parent if path.is_file() else path
        target = resolve_path(directory)
        links |= {form: target for form in list_path_forms(directory) if form != target}
    return links


def _drop_duplicate_entries(listing: DirectoryListing) -> None:
    """Keep one entry of a file that several roots reach: the one with its real path, or else the first."""
    resolver = DirectoryResolver()
    entries: dict[str, ListingEntry] = {}
    for entry in listing.entries:
        real_path = resolver.resolve_path(entry.source)
        if real_path == entry.source or real_path not in entries:
            entries[real_path] = entry
    if len(entries) < len(listing.entries):
        listing.entries = list(entries.values())
        listing.followed_links.clear()


def _walk_root(listing: DirectoryListing, root: str) -> None:
    """Add the media under the directory `root` to `listing`."""
    visited_ids: set[tuple[int, int]] = set()
    with suppress(OSError):  # A symlink to an ancestor of `root` is a loop, and must not expose its siblings.
        visited_ids = {(status.st_dev, status.st_ino) for status in map(os.stat, Path(root).parents)}
    # Symlinks are queued last, so that a directory under `root` is listed by its real path.
    queue = deque([_QueuedDirectory(root, mount=None, parent_device=_NO_DEVICE if os.path.ismount(root) else None)])
    while queue:
        directory, mount, parent_device = queue.popleft()
        try:
            status = os.stat(directory)  # noqa: PTH116
            is_visited = (status.st_dev, status.st_ino) in visited_ids
            if directory == mount:
                _add_link(listing, directory, root, is_visited=is_visited)
            if is_visited:
                continue
            visited_ids.add((status.st_dev, status.st_ino))
            if parent_device not in (None, status.st_dev):
                mount = f"{directory.rstrip('/')}/"
            for child, is_link in sorted(_scan_directory(listing, directory, root, mount)):
                if is_link:
                    queue.append(_QueuedDirectory(child, mount=child, parent_device=None))
                else:
                    queue.appendleft(_QueuedDirectory(child, mount, status.st_dev))
        except OSError as error:
            if directory == root and isinstance(error, FileNotFoundError | NotADirectoryError):
                listing.unreadable_paths[root] = f"does not exist: {_MOUNT_HINT}"
                listing.missing_paths[root] = build_path_clause(root)
            else:
                listing.unreadable_paths[directory] = f"cannot be read: {error.strerror}"


def _add_link(listing: DirectoryListing, link: str, root: str, *, is_visited: bool) -> None:
    """Record a directory symlink, or warn if it is a loop. `is_visited` is whether the walk skips its target."""
    target = os.path.realpath(link)
    containing_paths = (root, os.path.realpath(Path(link).parent))
    if is_visited and any(Path(path).is_relative_to(target) for path in containing_paths):
        listing.warnings.append(FileWarning(f"{link} links to its ancestor {target}, and was not followed"))
        return
    listing.links[link] = target
    if not is_visited:
        listing.followed_links.add(link)


def _scan_directory(
    listing: DirectoryListing, directory: str, root: str, mount: str | None, selected_names: Container[str] = ()
) -> list[tuple[str, bool]]:
    """Add the media in `directory` to `listing`. Return its subdirectories, each with whether it is a symlink.

    If there are `selected_names`, only those files are added, even if they are hidden.
    """
    prefix = f"{directory.rstrip('/')}/"
    subdirectories = []
    entries = listing.entries
    first_index = len(entries)
    previous_skipped_count = listing.skipped_count
    # With a descriptor, the kernel does not resolve the full path again for each file.
    descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
    try:
        with os.scandir(descriptor) as iterator:
            children = list(iterator)
        for child in children:
            name = child.name
            is_excluded = name not in selected_names if selected_names else name[0] == "."
            if is_excluded:
                continue
            try:
                if guess_media_kind(name) and child.is_file():
                    status = child.stat()
                    path = prefix + name
                    version = format_file_fingerprint(status)
                    file_mount = path if child.is_symlink() else mount
                    # Positional arguments are faster, and this line runs for each file of every rescan.
                    entries.append(ListingEntry(path, version, status.st_size, status.st_ino, root, file_mount))
                elif name.lower() in _IGNORED_NAMES:
                    continue
                elif child.is_dir():
                    subdirectories.append((prefix + name, child.is_symlink()))
                elif child.is_file():
                    listing.skipped_count += 1
                elif child.is_symlink():
                    child.stat()  # Raises if the symlink is dangling.
            except OSError as error:
                if error.errno not in (errno.ENOENT, errno.ELOOP):
                    listing.unreadable_paths[prefix + name] = f"cannot be read: {error.strerror}"
                elif child.is_symlink():
                    listing.warnings.append(FileWarning(f"{prefix}{name} {_OFFLINE_REASON}"))
    finally:
        os.close(descriptor)
    may_have_sidecars = selected_names or listing.skipped_count > previous_skipped_count
    if may_have_sidecars and (sidecar_names := find_sidecars([child.name for child in children])):
        entries[first_index:] = [attach_sidecars(entry, sidecar_names) for entry in entries[first_index:]]
    return subdirectories
