"""Loads the reference pool of a label-free space from the engine on first use."""

from functools import partial
from itertools import batched, islice
from threading import Lock
from typing import TYPE_CHECKING

import numpy as np

from scenefind.encoders.space import EmbeddingSpace
from scenefind.errors import InputError
from scenefind.linalg import normalize_vectors
from scenefind.plugin_config.generation import Generation
from scenefind.plugin_config.profiles import ReferenceSettings
from scenefind.schemas.features import Features
from scenefind.schemas.fragment_set import SetPooling
from scenefind.storage.blob_index import build_features_key
from scenefind.storage.query_clauses import ALL_ASSETS_CLAUSE, build_term_clause
from scenefind.storage.store import Store
from scenefind.system.console import console

if TYPE_CHECKING:
    from scenefind.query.reference_pool import ReferencePool

MAX_POOL_IMAGES = 4000
_BATCH_SIZE = 100


class ReferencePoolLoader:
    """Sets `get_references` on each label-free space.

    A pool holds the captioned assets of the library, or those of the `reference_library` setting.
    """

    def __init__(self, store: Store, generation: Generation, space: EmbeddingSpace, pooling: SetPooling) -> None:
        self._store = store
        self._encoder_id = generation.encoder
        self._pooling = pooling
        self._dim = space.encoder.model.dim
        self._pool_by_kind: dict[str | None, ReferencePool] = {}
        self._assets_fingerprint: object = None
        self._lock = Lock()
        space_by_kind = {"photo": space, "video": space.video_space} if space.video_space else {None: space}
        for kind, kind_space in space_by_kind.items():
            if kind_space.is_label_free:
                kind_space.get_references = partial(self._get_pool, kind)

    def is_outdated(self) -> bool:
        """Return whether the assets have changed since a pool was loaded."""
        return self._assets_fingerprint is not None and self._assets_fingerprint != self._fetch_assets_fingerprint()

    def _fetch_assets_fingerprint(self) -> object:
        return self._store.assets.sum_fingerprints(ALL_ASSETS_CLAUSE)

    def _get_pool(self, kind: str | None) -> ReferencePool:
        with self._lock:
            if kind not in self._pool_by_kind:
                if library_name := ReferenceSettings.load().reference_library:
                    self._switch_library(library_name)
                self._assets_fingerprint = self._assets_fingerprint or self._fetch_assets_fingerprint()
                self._pool_by_kind[kind] = self._load_pool(kind)
            return self._pool_by_kind[kind]

    def _switch_library(self, library_name: str) -> None:
        self._store = Store(self._store.engine, library_name)
        encoder_id = self._store.get_generation().encoder
        if encoder_id != self._encoder_id:
            raise InputError(
                f"The reference library {library_name!r} has the encoder {encoder_id}, and this library has "
                f"{self._encoder_id}. Rebuild one of them with the profile of the other."
            )

    def _load_pool(self, kind: str | None) -> ReferencePool:
        # Only a label-free search imports SciPy.
        from scenefind.query.reference_pool import ReferencePool

        clauses = [build_term_clause("state", "done")]
        if kind:
            clauses.append(build_term_clause("kind", kind))
        captioned_assets = (
            asset for asset in self._store.assets.scan_assets(*clauses) if asset.captions or asset.keywords
        )
        embeddings, captions = [], []
        for batch in batched(islice(captioned_assets, MAX_POOL_IMAGES), _BATCH_SIZE, strict=False):
            asset_by_key = {build_features_key(str(asset.content_hash), self._encoder_id, 0): asset for asset in batch}
            for key, blob in self._store.blobs.get_blobs(asset_by_key).items():
                if blob:
                    mean_embedding = Features.from_bytes(blob).global_embeddings.mean(0, dtype=np.float32)
                    embeddings.append(normalize_vectors(mean_embedding))
                    captions.append([*asset_by_key[key].captions, *asset_by_key[key].keywords])
        if not embeddings:
            console.print(
                f"There is no W, and no captioned {kind or 'file'} in library {self._store.name!r} to compare with. "
                "Run `scenefind train`, or set SCENEFIND_REFERENCE_LIBRARY or SCENEFIND_SET_SOURCES."
            )
        return ReferencePool(np.array(embeddings, np.float32).reshape(-1, self._dim), captions, self._pooling)
