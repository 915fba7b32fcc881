"""The lexical terms in the `words` field of a row, and the version of the tokenization rules that produced them."""

from collections.abc import Collection
from pathlib import PurePosixPath
from urllib.parse import unquote, urlsplit

from scenefind.schemas.assets import Asset
from scenefind.storage.store import Store
from scenefind.text.tokenization import extract_index_terms

# Increase it when `extract_index_terms` changes: the next `index` then rewrites the rows that differ.
ROW_TERMS_VERSION = 2
_STATE_KEY = "words"
_MAX_TERMS = 500


def get_file_name(source: str) -> str:
    """Return the last component of an absolute path, or of the percent-decoded path of a URL."""
    if source.startswith("/"):
        return source.rpartition("/")[2]
    return unquote(urlsplit(source).path.rpartition("/")[2])


def build_asset_terms(asset: Asset) -> list[str]:
    """Return the distinct terms of the file name, keywords and captions of `asset`."""
    texts = [PurePosixPath(get_file_name(asset.source)).stem, *asset.keywords, *asset.captions]
    return list(dict.fromkeys(term for text in texts for term in sorted(extract_index_terms(text))))[:_MAX_TERMS]


class RowTermsVersion:
    """Tracks in a state document whether the `words` of all rows of a library follow `ROW_TERMS_VERSION`."""

    def __init__(self, store: Store) -> None:
        self._assets = store.assets
        self._state_store = store.open_state_store(_STATE_KEY)
        self._is_current = False

    def is_current(self) -> bool:
        """Return whether the stored version is `ROW_TERMS_VERSION`. Only a positive result is cached."""
        if not self._is_current:
            document = self._state_store.get_document(_STATE_KEY) or {}
            self._is_current = document.get("version") == ROW_TERMS_VERSION
        return self._is_current

    def mark_current(self) -> None:
        self._state_store.put_documents({_STATE_KEY: {"version": ROW_TERMS_VERSION}})

    def fetch_corrections(self, asset_ids: Collection[str]) -> dict[str, list[str]]:
        """Return the terms that replace the `words` in the rows of `asset_ids`: none if the rows are current."""
        if not asset_ids or self.is_current():
            return {}
        return {asset_id: build_asset_terms(asset) for asset_id, asset in self._assets.get_assets(asset_ids).items()}
