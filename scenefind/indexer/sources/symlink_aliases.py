"""Gives a file one asset, although symlinked directories give it several paths.

A file is stored under the path that first reached it. When another source reaches it too, it moves to its real path.
"""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import batched
from pathlib import Path

from scenefind.indexer.sources.directory import DirectoryListing
from scenefind.indexer.sources.listing import Listing
from scenefind.schemas.assets import DIRECTORY_ORIGIN
from scenefind.schemas.json_types import Json
from scenefind.storage.query_clauses import (
    UNATTACHED_CLAUSE,
    build_all_clause,
    build_any_clause,
    build_path_clause,
    build_term_clause,
)
from scenefind.storage.serializers import decode_path, encode_path
from scenefind.storage.store import Store
from scenefind.storage.symlinks import SYMLINK_STATE_FAMILY, find_aliases, list_ancestors, load_symlinks
from scenefind.system.paths import DirectoryResolver

_MAX_PREFIXES_PER_QUERY = 200
_PAGE_SIZE = 5000
_MAX_TERMS_PER_CLAUSE = 60_000


def record_links(store: Store, listing: Listing) -> None:
    """Store the directory symlinks of `listing`, and delete the records of those that no longer exist."""
    if not isinstance(listing, DirectoryListing):
        return
    stored_links = load_symlinks(store)
    state_store = store.open_state_store(SYMLINK_STATE_FAMILY)
    changed_documents = {
        encode_path(link): {"target": encode_path(target)}
        for link, target in listing.links.items()
        if stored_links.get(link) != target
    }
    state_store.put_documents(changed_documents, refresh=True)
    readable_roots = set(listing.roots) - listing.unreadable_paths.keys()
    deleted_keys = [
        encode_path(link)
        for link in stored_links.keys() - listing.links.keys()
        if not readable_roots.isdisjoint(list_ancestors(link)) and not Path(link).is_symlink()
    ]
    state_store.delete_documents(deleted_keys, refresh=True)


def align_paths(store: Store, listing: Listing) -> Listing:
    """Return `listing` with the paths, scope and `renamed_sources` that match it to the assets of the same files."""
    aliases = _find_listing_aliases(store, listing)
    prefixes = list(_filter_indexed_prefixes(store, sorted(aliases))) if aliases else []
    if not prefixes:
        return listing
    argument_links = listing.argument_links if isinstance(listing, DirectoryListing) else {}
    argument_links = {link: target for link, target in argument_links.items() if link in prefixes}
    resolver = DirectoryResolver()
    stored_paths_by_real_path = defaultdict(set)
    for batch in batched([*prefixes, *argument_links.values()], _MAX_PREFIXES_PER_QUERY):
        for path in _scan_stored_paths(store, batch):
            stored_paths_by_real_path[resolver.resolve_path(path)].add(path)

    entries = []
    renamed_sources: dict[str, str] = {}
    for entry in listing.entries:
        source = entry.source
        if entry.root:
            real_path = resolver.resolve_path(entry.source)
            stored_paths = stored_paths_by_real_path.get(real_path, set())
            source = _select_source(entry.source, real_path, stored_paths, argument_links)
            renamed_sources |= dict.fromkeys((stored_paths | {entry.source}) - {source}, source)
        entries.append(entry._replace(source=source))
    listing = replace(listing, entries=entries, renamed_sources=renamed_sources)
    if not isinstance(listing, DirectoryListing):
        return listing

    prefixes += [aliases[prefix] for prefix in prefixes]
    sources = {entry.source for entry in entries}.union(*stored_paths_by_real_path.values())
    alias_scope = build_all_clause(build_term_clause("origin", DIRECTORY_ORIGIN), _build_path_query(prefixes, sources))
    indexed_paths = {ancestor for prefix in prefixes for ancestor in list_ancestors(aliases.get(prefix, prefix))}
    # A missing path that has assets under an alias is offline, and not an error.
    missing_paths = {path: query for path, query in listing.missing_paths.items() if path not in indexed_paths}
    return replace(listing, scope=build_any_clause([listing.scope, alias_scope]), missing_paths=missing_paths)


def _select_source(listed_path: str, real_path: str, stored_paths: set[str], argument_links: dict[str, str]) -> str:
    """Return the path to store a file under. `stored_paths` are those of its existing assets."""
    if argument_links and real_path not in stored_paths:
        argument_paths = set(find_aliases([real_path], argument_links))
        if stored_paths:
            argument_paths &= stored_paths
        if argument_paths:
            return min(argument_paths)
    return real_path if stored_paths - {listed_path} else listed_path


def _find_listing_aliases(store: Store, listing: Listing) -> dict[str, str]:
    """Return the prefixes that reach the files of `listing`, except the listed ones, each with its real path."""
    links = {link: target for link, target in load_symlinks(store).items() if os.path.realpath(link) == target}
    if not isinstance(listing, DirectoryListing):
        return find_aliases({entry.root for entry in listing.entries if entry.root}, links) if links else {}
    roots = set(listing.roots)
    targets = set(listing.links.values())
    aliases = find_aliases(roots | targets, links | listing.links | listing.argument_links)
    aliases |= {target: target for target in targets if roots.isdisjoint(list_ancestors(target))}
    return {alias: real_path for alias, real_path in aliases.items() if alias not in listing.followed_links}


def _filter_indexed_prefixes(store: Store, prefixes: list[str]) -> Iterator[str]:
    """Yield those of `prefixes` that have an asset at or under them."""
    store.assets.refresh()
    for batch in batched(prefixes, _MAX_PREFIXES_PER_QUERY):
        if store.assets.count_by_field("state", build_any_clause(map(build_path_clause, batch)), UNATTACHED_CLAUSE):
            yield from (
                prefix
                for prefix in batch
                if store.assets.count_by_field("state", build_path_clause(prefix), UNATTACHED_CLAUSE)
            )


def _scan_stored_paths(store: Store, prefixes: Iterable[str]) -> Iterator[str]:
    """Yield the path of each asset at or under `prefixes`. Every rescan does this, so no other field is fetched."""
    query = build_all_clause(build_any_clause(map(build_path_clause, prefixes)), UNATTACHED_CLAUSE)
    body = {"query": query, "_source": ["source"], "size": _PAGE_SIZE}
    for hit in store.engine.scan_hits(store.assets.index, body, "id"):
        yield decode_path(hit["_source"]["source"])


def _build_path_query(prefixes: list[str], sources: set[str]) -> Json:
    """Match the assets under `prefixes`, or by their `sources` if that would exceed the engine's clause limit."""
    if len(prefixes) <= _MAX_PREFIXES_PER_QUERY:
        return build_any_clause(map(build_path_clause, prefixes))
    batches = batched(map(encode_path, sources), _MAX_TERMS_PER_CLAUSE)
    return build_any_clause({"terms": {"source": list(batch)}} for batch in batches)
