"""The interface of a source of reference images, and the local sources: the library and example photos."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from scenefind.encoders.base import Encoder
from scenefind.errors import InputError, MediaError
from scenefind.indexer.fragment_sets.thumbnails import format_example_label, list_path_aliases
from scenefind.media.decoder_pool import DecoderPool
from scenefind.media.file_types import guess_media_kind
from scenefind.plugin_config.generation import Generation
from scenefind.schemas.features import Features
from scenefind.schemas.fragment_set import TAUGHT_SOURCE
from scenefind.schemas.json_types import Json
from scenefind.storage.blob_index import build_features_key
from scenefind.storage.store import Store
from scenefind.system.paths import expand_user_path
from scenefind.text.tokenization import extract_index_terms, tokenize_text


@dataclass(frozen=True)
class ReferenceImage:
    """An embedded image for a fragment set: the frame `frame_index` of `features`."""

    features: Features
    frame_index: int = 0
    metadata: Json = field(default_factory=dict)
    """Has a `label`. An image from the library also has `asset` and `time`, and an example has its file's `paths`."""
    thumbnail: bytes | None = None


class ImageSource(Protocol):
    """Provides reference images for a phrase."""

    name: str

    def fetch_images(self, phrase: str, count: int) -> list[ReferenceImage]:
        """Return up to `count` images for `phrase`. Raises `SourceError` on a transient failure."""
        ...


def embed_reference_image(
    encoder: Encoder, decoders: DecoderPool, source: Path | bytes, **metadata: Any
) -> ReferenceImage:
    """Decode `source` in a subprocess and embed it. Raises `MediaError` if it cannot be decoded."""
    decoded = decoders.decode_photo(source, "", encoder.photo_decode_size)
    return ReferenceImage(encoder.extract_features(decoded.image), metadata=metadata, thumbnail=decoded.thumbnail)


class LibrarySource:
    """Provides the stored features of the assets whose captions or keywords contain every term of the phrase."""

    name = "library"

    def __init__(self, store: Store, generation: Generation) -> None:
        self._store = store
        self._generation = generation

    def fetch_images(self, phrase: str, count: int) -> list[ReferenceImage]:
        terms = set(tokenize_text(phrase))
        query = {"bool": {"must": [{"term": {"words": term}} for term in sorted(terms)]}}
        body = {"query": query, "size": 3 * count, "sort": ["_score", "id"], "collapse": {"field": "asset"}}
        (rows,) = self._store.vectors.search_rows(self._generation, [body])
        assets = self._store.assets.get_assets(row["asset"] for row in rows)

        # The `words` field also contains the file name, which does not count as a label.
        asset_ids_by_key = {}
        for row in rows:
            asset = assets.get(row["asset"])
            if asset and terms <= extract_index_terms(" ".join([*asset.captions, *asset.keywords])):
                key = build_features_key(row["content"], self._generation.encoder, row["stretch"])
                asset_ids_by_key[key] = asset.id

        images = []
        for key, blob in self._store.blobs.get_blobs(list(asset_ids_by_key)[:count]).items():
            features = Features.from_bytes(blob)
            frame_index = len(features.times) // 2
            asset_id = asset_ids_by_key[key]
            metadata = {"label": asset_id, "asset": asset_id, "time": float(features.times[frame_index, 0])}
            images.append(ReferenceImage(features, frame_index, metadata))
        return images


class ExampleSource:
    """Provides an evenly spaced sample of the photos at or under `paths`, regardless of the phrase."""

    name = TAUGHT_SOURCE

    def __init__(self, encoder: Encoder, decoders: DecoderPool, paths: Iterable[str | Path]) -> None:
        self._encoder = encoder
        self._decoders = decoders
        self._paths = [expand_user_path(path) for path in paths]

    def fetch_images(self, phrase: str, count: int) -> list[ReferenceImage]:
        file_paths: list[Path] = []
        for path in self._paths:
            file_paths += sorted(path.rglob("*")) if path.is_dir() else [path]
        photo_paths = [
            path for path in file_paths if guess_media_kind(path.name) == "photo" and not path.name.startswith(".")
        ]
        if not photo_paths:
            raise InputError(f"There are no photos in {', '.join(map(str, self._paths))}.")
        stride = math.ceil(len(photo_paths) / count)
        return [self._embed_example(path) for path in photo_paths[::stride]]

    def _embed_example(self, path: Path) -> ReferenceImage:
        try:
            return embed_reference_image(
                self._encoder, self._decoders, path, label=format_example_label(path), paths=list_path_aliases(path)
            )
        except MediaError as error:
            raise InputError(f"The example {path} cannot be used: {error}.") from None
