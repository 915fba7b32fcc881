"""Keeps the secrets of URLs out of backups, and recovers them from the listings after a restore."""

from dataclasses import replace

from scenefind.errors import ScenefindError
from scenefind.indexer.sources.attached_index import list_attached_index
from scenefind.indexer.sources.listing import Listing
from scenefind.indexer.sources.manifest import list_manifest
from scenefind.redaction import build_placeholder, is_placeholder, redact_credentials, redact_json
from scenefind.schemas.assets import ATTACHED_ORIGIN_PREFIX, MANIFEST_ORIGIN_PREFIX
from scenefind.schemas.json_types import Json
from scenefind.storage.serializers import encode_path
from scenefind.storage.store import Store
from scenefind.system.console import console

_FAMILIES_WITH_URLS = ("access", "attachment")
_PLACEHOLDER_FAMILY = "placeholder_origin"
_REDACTED_VERSION_SUFFIX = "|redacted"


def redact_document(document: Json) -> Json:
    """Return a stored `document` with its URL secrets masked, and with a placeholder for a `source` that has any."""
    if document.get("note") in _FAMILIES_WITH_URLS:
        return document | {"value": redact_json(document["value"])}
    if "source" not in document:
        return document
    redacted = _redact_metadata(document)
    if "given" in document:
        redacted["given"] = _redact_metadata(document["given"])
    if redacted != document and document["version"]:
        # The changed version and fingerprint make the next run read the complete metadata again.
        redacted |= {"version": document["version"] + _REDACTED_VERSION_SUFFIX, "stamp": 0}
    return redacted | {"source": build_placeholder(document["source"])}


def record_placeholder_origins(store: Store) -> list[str]:
    """Record and return the origins whose restored assets have placeholders. Only those are searched for them."""
    store.assets.refresh()
    origins = sorted({asset.origin for asset in store.assets.scan_assets() if is_placeholder(asset.location)})
    store.open_state_store(_PLACEHOLDER_FAMILY).put_documents({encode_path(origin): {} for origin in origins})
    return origins


def recover_secret_urls(store: Store, listing: Listing) -> None:
    """Replace the placeholder of each restored asset whose complete URL is in `listing`."""
    state_store = store.open_state_store(_PLACEHOLDER_FAMILY)
    key = encode_path(listing.origin)
    if not listing.access_policy or state_store.get_document(key) is None:
        return
    store.assets.refresh()
    assets = [asset for asset in store.assets.scan_assets(listing.scope) if is_placeholder(asset.location)]
    urls = {build_placeholder(entry.source): entry.source for entry in listing.entries}
    recovered_assets = [replace(asset, source=urls[asset.location]) for asset in assets if asset.location in urls]
    if sum(store.assets.save_assets(recovered_assets)) == len(assets):
        state_store.delete_documents([key])
    store.assets.refresh()


def recover_from_origins(store: Store, origins: list[str]) -> None:
    """Recover the URLs of `origins` from their listings. An unavailable one is recovered by its next indexing run."""
    for origin in origins:
        try:
            recover_secret_urls(store, _list_origin(store, origin))
        except ScenefindError as error:
            console.print(f"The private URLs of {origin} can be downloaded once it is indexed again. {error}")


def _list_origin(store: Store, origin: str) -> Listing:
    if origin.startswith(MANIFEST_ORIGIN_PREFIX):
        return list_manifest(origin.removeprefix(MANIFEST_ORIGIN_PREFIX))
    return list_attached_index(store, origin.removeprefix(ATTACHED_ORIGIN_PREFIX), field=None)


def _redact_metadata(metadata: Json) -> Json:
    redacted = dict(metadata)
    if "fields" in metadata:
        redacted["fields"] = redact_json(metadata["fields"])
    for key in metadata.keys() & {"captions", "keywords"}:
        redacted[key] = [redact_credentials(text) for text in metadata[key]]
    return redacted
