"""Converts assets and access policies to and from their stored documents. The keys are frozen by the format."""

from scenefind.media.remote import AccessPolicy
from scenefind.schemas.assets import Asset
from scenefind.schemas.json_types import Json

# A file name may contain bytes that are not UTF-8. Python decodes them to lone surrogates, which JSON cannot encode,
# so they are stored as code points of the last private-use plane.
_SURROGATE_TO_PRIVATE_USE = {0xDC00 + byte: 0x10FE00 + byte for byte in range(0x80, 0x100)}
_PRIVATE_USE_TO_SURROGATE = {private_use: surrogate for surrogate, private_use in _SURROGATE_TO_PRIVATE_USE.items()}


def serialize_asset(asset: Asset) -> Json:
    """Return the document of `asset` in the `assets` index and in backups. Null and empty values are omitted."""
    document = {
        "id": asset.id,
        "source": encode_path(asset.location),
        "origin": encode_path(asset.origin),
        "version": encode_path(asset.version),
        "state": asset.state,
        "owner": asset.owner,
        "given": asset.listing_metadata,
        "root": _encode_optional_path(asset.root),
        "mount": _encode_optional_path(asset.mount),
        "inode": asset.inode,
        "size": asset.size,
        "content": asset.content_hash,
        "kind": asset.kind,
        "width": asset.width,
        "height": asset.height,
        "duration": asset.duration,
        "captions": asset.captions,
        "keywords": asset.keywords,
        "taken": asset.taken,
        "fields": asset.fields,
        "labels": asset.labels,
        "attempts": asset.attempts,
        "reason": _encode_optional_path(asset.reason),
        "stale": asset.has_stale_rows,
    }
    sidecars = [encode_path(path) for path in asset.sidecars]
    return {key: value for key, value in document.items() if value not in (None, [], {})} | {"sidecars": sidecars}


def deserialize_asset(document: Json, revision: tuple[int, int] | None) -> Asset:
    """Return the asset of a stored `document` that was read at `revision`."""
    return Asset(
        id=document["id"],
        source=decode_path(document["source"]),
        origin=decode_path(document["origin"]),
        version=decode_path(document["version"]),
        state=document["state"],
        owner=document.get("owner"),
        listing_metadata=document.get("given", {}),
        sidecars=[decode_path(path) for path in document.get("sidecars", ())],
        root=_decode_optional_path(document.get("root")),
        mount=_decode_optional_path(document.get("mount")),
        inode=document.get("inode"),
        size=document.get("size"),
        content_hash=document.get("content"),
        kind=document.get("kind"),
        width=document.get("width"),
        height=document.get("height"),
        duration=document.get("duration"),
        captions=document.get("captions", []),
        keywords=document.get("keywords", []),
        taken=document.get("taken"),
        fields=document.get("fields", {}),
        labels=document.get("labels", {}),
        attempts=document["attempts"],
        reason=_decode_optional_path(document.get("reason")),
        has_stale_rows=document["stale"],
        revision=revision,
    )


def serialize_access_policy(policy: AccessPolicy) -> Json:
    return {"hosts": list(policy.hosts), "folders": list(policy.directories)}


def deserialize_access_policy(document: Json) -> AccessPolicy:
    """Return the policy of a state document. An empty document allows nothing."""
    return AccessPolicy(hosts=tuple(document.get("hosts", ())), directories=tuple(document.get("folders", ())))


def encode_path(path: str) -> str:
    """Return the stored form of `path`, which contains no surrogate escapes."""
    return path if path.isascii() else path.translate(_SURROGATE_TO_PRIVATE_USE)


def decode_path(stored_path: str) -> str:
    """Invert `encode_path`."""
    return stored_path if stored_path.isascii() else stored_path.translate(_PRIVATE_USE_TO_SURROGATE)


def _encode_optional_path(path: str | None) -> str | None:
    return None if path is None else encode_path(path)


def _decode_optional_path(stored_path: str | None) -> str | None:
    return None if stored_path is None else decode_path(stored_path)
