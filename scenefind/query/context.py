"""The context stage: the state that the searches of one generation share."""

import threading
import time
from dataclasses import dataclass

from scenefind.encoders.space import EmbeddingSpace
from scenefind.errors import NotFoundError
from scenefind.plugin_config.generation import Generation
from scenefind.plugin_config.set_settings import SetSettings
from scenefind.plugin_config.settings import Settings
from scenefind.query.feature_cache import FeatureCache
from scenefind.query.reference_loader import ReferencePoolLoader
from scenefind.query.set_cache import SetCache
from scenefind.schemas.assets import Asset
from scenefind.storage.asset_terms import RowTermsVersion
from scenefind.storage.space_loader import load_space
from scenefind.storage.store import Store

# A user waits for a search, so it retries for fewer seconds than an indexing run does.
SEARCH_RETRY_TIMEOUT = 5
_GENERATION_CHECK_INTERVAL_SECONDS = 5


@dataclass(frozen=True, kw_only=True)
class SearchContext:
    """One generation of a library, with its embedding space and caches."""

    settings: Settings
    set_settings: SetSettings
    store: Store
    generation: Generation
    space: EmbeddingSpace
    feature_cache: FeatureCache
    set_cache: SetCache
    reference_pools: ReferencePoolLoader
    row_terms_version: RowTermsVersion

    def get_asset(self, asset_id: str) -> Asset:
        """Return the asset `asset_id`, or raise `NotFoundError`."""
        if asset := self.store.assets.get_assets([asset_id]).get(asset_id):
            return asset
        raise NotFoundError(f"Library {self.store.name!r} has no asset {asset_id!r}.")


class SearchContextCache:
    """Holds a library's `SearchContext`, and replaces it when the generation changes. It is thread-safe."""

    def __init__(self, settings: Settings, set_settings: SetSettings, store: Store) -> None:
        self.context: SearchContext | None = None
        self._settings = settings
        self._set_settings = set_settings
        self._store = store
        self._checked_at = 0.0
        self._lock = threading.Lock()

    def get_search_context(self, fresh: bool = False) -> SearchContext:
        """Return the current context. The generation is checked every few seconds, or immediately if `fresh`."""
        if self.context is None or fresh or time.monotonic() - self._checked_at > _GENERATION_CHECK_INTERVAL_SECONDS:
            generation = self._store.get_generation(SEARCH_RETRY_TIMEOUT)
            with self._lock:
                if (
                    self.context is None
                    or self.context.generation != generation
                    or self.context.reference_pools.is_outdated()
                ):
                    self.context = self._create_context(generation)
                self._checked_at = time.monotonic()
        return self.context

    def _create_context(self, generation: Generation) -> SearchContext:
        space = load_space(self._settings, self._store, generation)
        return SearchContext(
            settings=self._settings,
            set_settings=self._set_settings,
            store=self._store,
            generation=generation,
            space=space,
            feature_cache=FeatureCache(self._store.blobs, space, self._settings.features_cache_mb),
            set_cache=SetCache(self._store, generation.encoder),
            reference_pools=ReferencePoolLoader(self._store, generation, space, self._set_settings.set_pooling),
            row_terms_version=RowTermsVersion(self._store),
        )
