"""Finds assets by a URL with secrets, which hits show redacted and a restored library stores as a placeholder."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import batched

from scenefind.redaction import MASK, build_placeholder
from scenefind.schemas.assets import Asset
from scenefind.storage.query_clauses import build_any_clause
from scenefind.storage.serializers import encode_path
from scenefind.storage.store import Store

_MAX_PREFIXES_PER_QUERY = 200
_MAX_PREFIX_LENGTH = 200


def find_assets_by_private_url(store: Store, names: Iterable[str]) -> dict[str, list[Asset]]:
    """Return the assets of each of `names` that is a URL with secrets, in complete or in redacted form.

    Other names, and those without an asset, are omitted. A redacted URL is ambiguous if its assets differ in
    `location`, as all of `https://host/get?id=***` do.
    """
    urls = {name for name in names if "://" in name}
    urls_by_location: dict[str, str] = {}
    for url in urls:
        if (placeholder := build_placeholder(url)) != url:
            urls_by_location |= {url: url, placeholder: url}
    matches: defaultdict[str, dict[str, Asset]] = defaultdict(dict)
    for asset in store.assets.scan_by_values("source", map(_encode_term, urls_by_location)):
        if asset.location in urls_by_location:
            matches[urls_by_location[asset.location]][asset.id] = asset

    # The engine stores complete URLs, so only the text before the first mask can be queried.
    prefixes = {_encode_term(url.partition(MASK)[0][:_MAX_PREFIX_LENGTH]) for url in urls if MASK in url}
    for batch in batched(prefixes, _MAX_PREFIXES_PER_QUERY):
        for asset in store.assets.scan_assets(build_any_clause({"prefix": {"source": prefix}} for prefix in batch)):
            if asset.secret_url and asset.source in urls:
                matches[asset.source][asset.id] = asset
    return {url: list(assets.values()) for url, assets in matches.items()}


def _encode_term(text: str) -> str:
    """Return `text` as the engine stores it. Lone surrogates, which no stored source has, become "?"."""
    return encode_path(text).encode(errors="replace").decode()
