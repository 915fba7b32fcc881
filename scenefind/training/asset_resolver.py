"""Resolves the file names in the tables of `train` and `eval` to asset ids."""

import re
from collections import defaultdict
from pathlib import Path

from scenefind.errors import InputError
from scenefind.indexer.sources.directory import resolve_path
from scenefind.storage.query_clauses import build_term_clause
from scenefind.storage.store import Store
from scenefind.storage.url_lookup import find_assets_by_private_url
from scenefind.system.paths import expand_user_path


class AssetResolver:
    """Resolves names to the ids of indexed assets.

    A name is an asset id, a complete or redacted URL, an unambiguous path suffix in any letter case, or a path
    relative to the directory of `table_path`.
    """

    def __init__(self, store: Store, table_path: Path) -> None:
        self._store = store
        self._table_directory = Path(resolve_path(table_path)).parent
        self._asset_ids: set[str] = set()
        self._locations_by_file_name: defaultdict[str, dict[str, str]] = defaultdict(dict)
        store.assets.refresh()
        for asset in store.assets.scan_assets(build_term_clause("state", "done")):
            self._asset_ids.add(asset.id)
            self._locations_by_file_name[_fold_file_name(asset.location)][asset.id] = asset.location

    def resolve_ids(self, cell: str) -> list[str]:
        """Return the asset ids for `cell`: one name, or several separated by ";" or "|".

        Raises `InputError` if a name does not match exactly one file.
        """
        names = [cell] if self.is_asset(cell) else _split_names(cell)
        asset_ids: list[str] = []
        for name in names:
            locations = self._find_locations(name)
            # Several documents of an attached index can refer to one file, and each has an asset.
            file_count = len(set(locations.values()))
            if file_count != 1:
                raise InputError(f"{name!r} names {file_count or 'no'} indexed files. Use an asset id or a longer path")
            asset_ids.extend(locations)
        return asset_ids

    def is_asset(self, name: str) -> bool:
        """Return whether `name` matches at least one indexed asset."""
        return bool(self._find_locations(name))

    def _find_locations(self, name: str) -> dict[str, str]:
        """Return the locations, by asset id, of the assets that `name` matches."""
        if name in self._asset_ids:
            return {name: name}
        if assets := find_assets_by_private_url(self._store, [name]).get(name):
            return {asset.id: asset.location for asset in assets if asset.id in self._asset_ids}

        name = name.replace("\\", "/")
        suffix = "/" + name.removeprefix("./").lstrip("/")
        candidates = self._locations_by_file_name.get(_fold_file_name(suffix), {})
        matches = {asset_id: location for asset_id, location in candidates.items() if f"/{location}".endswith(suffix)}
        if not matches:
            matches = {
                asset_id: location
                for asset_id, location in candidates.items()
                if f"/{location}".casefold().endswith(suffix.casefold())
            }
        if len(matches) == 1 or not candidates or "\0" in name:
            return matches

        path = self._table_directory / expand_user_path(name)
        resolved_path = str(Path(resolve_path(path.parent), path.name))
        exact_matches = {asset_id: location for asset_id, location in candidates.items() if location == resolved_path}
        return exact_matches or matches


def _split_names(cell: str) -> list[str]:
    return [name.strip() for name in re.split("[;|]", cell) if name.strip()]


def _fold_file_name(location: str) -> str:
    """Return the case-folded last component of `location`."""
    return location.rpartition("/")[2].casefold()
