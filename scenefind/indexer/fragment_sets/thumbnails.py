"""Deletes reference thumbnails. A thumbnail is stored only while a fragment set refers to it."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path

from scenefind.errors import MediaError
from scenefind.plugin_config.settings import Settings
from scenefind.schemas.assets import Asset
from scenefind.schemas.fragment_set import TAUGHT_SOURCE
from scenefind.schemas.json_types import Json
from scenefind.storage.blob_index import build_thumbnail_key
from scenefind.storage.serializers import encode_path
from scenefind.storage.store import Store
from scenefind.system.paths import expand_user_path

_FAMILY_PREFIX = "set:"
_KEY_SUFFIX = ":reference"
_DELETED_KEY = f"deleted{_KEY_SUFFIX}"
"""Replaces the key of a deleted thumbnail. No blob has it."""
_CLEANUP_FAMILY = "cleanup"
_CLEANUP_KEY = "reference-thumbnails"


@dataclass(frozen=True, kw_only=True)
class _StoredSet:
    """The location of a set's state document, with its source and its member metadata."""

    family: str
    key: str
    source: str
    images: list[Json]


def build_reference_key(thumbnail: bytes) -> str:
    """Return the blob key of a reference thumbnail. Sets with the same image share one blob."""
    return sha256(thumbnail).hexdigest() + _KEY_SUFFIX


def format_example_label(path: Path) -> str:
    """Return the `label` of the example at `path`: its file name, with "?" for undecodable bytes."""
    return path.name.encode(errors="replace").decode()


def list_path_aliases(path: str | Path) -> list[str]:
    """Return the stored absolute forms of `path`: unresolved, with its directory resolved, and fully resolved."""
    absolute_path = Path(os.path.normpath(expand_user_path(path).absolute()))
    aliases = (
        absolute_path,
        Path(os.path.realpath(absolute_path.parent), absolute_path.name),
        os.path.realpath(expand_user_path(path)),
    )
    return sorted({encode_path(str(alias)) for alias in aliases})


def get_thumbnail_keys(images: Iterable[Json]) -> set[str]:
    """Return the blob keys that `images`, the member metadata of a set, refer to."""
    return {image["thumbnail"] for image in images if "thumbnail" in image}


def delete_set_versions(store: Store, key: str, excluded_encoder_id: str | None = None) -> None:
    """Delete the set `key` of every encoder except `excluded_encoder_id`, and then all unreferenced thumbnails."""
    for stored_set in list(_scan_sets(store)):
        if stored_set.key == key and stored_set.family != f"{_FAMILY_PREFIX}{excluded_encoder_id}":
            store.open_state_store(stored_set.family).delete_documents([key])
    delete_orphaned_thumbnails(store)


def release_thumbnails(store: Store, keys: set[str]) -> None:
    """Delete the thumbnails among `keys` that no set of any encoder refers to."""
    if not keys:
        return
    referenced_keys = get_thumbnail_keys(image for stored_set in _scan_sets(store) for image in stored_set.images)
    if orphaned_keys := keys - referenced_keys:
        store.engine.write_bulk(({"delete": {"_index": store.blobs.index, "_id": key}}, None) for key in orphaned_keys)


def delete_orphaned_thumbnails(store: Store) -> None:
    """Delete obsolete sets, and every reference thumbnail that no remaining set refers to.

    A taught set is obsolete if its name was removed, and any other set if its encoder is not the live one.
    """
    live_family = _FAMILY_PREFIX + store.get_generation().encoder
    stored_sets = list(_scan_sets(store))
    taught_names = store.open_state_store("taught").get_documents(
        {stored_set.key for stored_set in stored_sets if stored_set.source == TAUGHT_SOURCE}
    )
    for stored_set in stored_sets:
        if stored_set.source == TAUGHT_SOURCE:
            is_obsolete = stored_set.key not in taught_names
        else:
            is_obsolete = stored_set.family != live_family
        if is_obsolete:
            store.open_state_store(stored_set.family).delete_documents([stored_set.key])
    # Blobs are listed before the references, and a set is written before its blobs, so a new set loses none.
    store.engine.send_request("POST", f"/{store.blobs.index}/_refresh")
    body = {"query": {"wildcard": {"id": f"*{_KEY_SUFFIX}"}}, "_source": False}
    release_thumbnails(store, {hit["_id"] for hit in store.engine.scan_hits(store.blobs.index, body, "id")})


def delete_legacy_thumbnails(store: Store) -> None:
    """Run `delete_orphaned_thumbnails` once for each library: its wildcard query is too slow for every rescan."""
    state_store = store.open_state_store(_CLEANUP_FAMILY)
    if state_store.get_document(_CLEANUP_KEY) is None:  # The marker is an empty document.
        delete_orphaned_thumbnails(store)
        state_store.put_documents({_CLEANUP_KEY: {}})


class ExampleSelection:
    """Selects taught examples by origin, and deletes their thumbnails. The taught names keep their vectors.

    Examples stored without `paths` are identified by file name and thumbnail hash.
    """

    def __init__(self, settings: Settings, store: Store) -> None:
        self._settings = settings
        self._store = store
        self._sets = [stored_set for stored_set in _scan_sets(store) if stored_set.source == TAUGHT_SOURCE]
        self._images = [
            image for stored_set in self._sets for image in stored_set.images if image["thumbnail"] != _DELETED_KEY
        ]
        self._legacy_names = {image["label"] for image in self._images if "paths" not in image}
        self._selected_images: list[Json] = []

    def select_path(self, path: str | Path) -> bool:
        """Select the examples at or under `path`, indexed or not. Return whether there are any."""
        prefixes = tuple(alias.rstrip("/") + "/" for alias in list_path_aliases(path))
        matches = [
            image for image in self._images if any(f"{alias}/".startswith(prefixes) for alias in image.get("paths", ()))
        ]
        matches += self._find_legacy_images(self._render_thumbnails(expand_user_path(path).absolute()))
        self._selected_images += matches
        return bool(matches)

    def select_assets(self, assets: list[Asset]) -> None:
        """Select the examples that are the files of `assets`. Call it before their blobs are deleted."""
        sources = {encode_path(asset.source) for asset in assets}
        self._selected_images += [image for image in self._images if sources.intersection(image.get("paths", ()))]
        content_hashes = {asset.content_hash for asset in assets if self._has_legacy_name(Path(asset.source))}
        thumbnails = self._store.blobs.get_blobs(map(build_thumbnail_key, filter(None, content_hashes)))
        self._selected_images += self._find_legacy_images(thumbnails.values())

    def delete_thumbnails(self) -> None:
        """Remove the selected examples' references, and delete every thumbnail that is then unreferenced."""
        for stored_set in self._sets:
            if any(image in self._selected_images for image in stored_set.images):
                state_store = self._store.open_state_store(stored_set.family)
                if document := state_store.get_document(stored_set.key):
                    images = [
                        {"label": image["label"], "thumbnail": _DELETED_KEY}
                        if image in self._selected_images
                        else image
                        for image in document["pictures"]
                    ]
                    state_store.put_documents({stored_set.key: document | {"pictures": images}})
        delete_orphaned_thumbnails(self._store)

    def _has_legacy_name(self, path: Path) -> bool:
        return format_example_label(path) in self._legacy_names

    def _find_legacy_images(self, thumbnails: Iterable[bytes]) -> list[Json]:
        keys = set(map(build_reference_key, thumbnails))
        return [image for image in self._images if "paths" not in image and image["thumbnail"] in keys]

    def _render_thumbnails(self, path: Path) -> Iterator[bytes]:
        """Yield the thumbnail of each file at or under `path` that has the name of an example without `paths`."""
        if not self._legacy_names:
            return
        from scenefind.media.decoder_pool import get_shared_decoder_pool
        from scenefind.storage.space_loader import load_space

        encoder = load_space(self._settings, self._store, self._store.get_generation()).encoder
        decoders = get_shared_decoder_pool(self._settings.decode_timeout)
        for file_path in filter(self._has_legacy_name, [path, *path.rglob("*")]):
            with suppress(MediaError):
                yield decoders.decode_photo(file_path, file_path.name, encoder.photo_decode_size).thumbnail


def _scan_sets(store: Store) -> Iterator[_StoredSet]:
    """Yield the sets of all encoders, without their vectors."""
    store.assets.refresh()
    fields = ["note", "key", "value.source", "value.pictures"]
    body = {"query": {"prefix": {"note": _FAMILY_PREFIX}}, "_source": fields}
    for hit in store.engine.scan_hits(store.assets.index, body, "id"):
        document = hit["_source"]
        yield _StoredSet(
            family=document["note"],
            key=document["key"],
            source=document["value"]["source"],
            images=document["value"].get("pictures", []),
        )
