"""Builds and stores a library's fragment sets."""

import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from threading import Event

import numpy as np

from scenefind.errors import InputError, NotFoundError, SourceError
from scenefind.indexer.fragment_sets.computation import MIN_SET_SIZE, CorpusStatistics, compute_fragment_set
from scenefind.indexer.fragment_sets.image_sources import (
    ExampleSource,
    ImageSource,
    LibrarySource,
    ReferenceImage,
    embed_reference_image,
)
from scenefind.indexer.fragment_sets.thumbnails import (
    build_reference_key,
    delete_set_versions,
    get_thumbnail_keys,
    release_thumbnails,
)
from scenefind.media.decoder_pool import DecoderPool
from scenefind.plugin_config.samples import list_sample_photos
from scenefind.plugin_config.set_settings import SetSettings
from scenefind.query.context import SearchContext
from scenefind.query.parsing.normalization import normalize_query
from scenefind.schemas.features import Features
from scenefind.schemas.fragment_set import SET_SIZE, TAUGHT_SOURCE, FragmentSet, build_set_key
from scenefind.storage.blob_index import build_features_key
from scenefind.storage.store import Store

_CORPUS_SAMPLE_SIZE = 64
_POSTPONED_FAMILY = "wanted"
_POSTPONED_TTL_SECONDS = 24 * 3600
_RATE_LIMIT_FAMILY = "pace"


class SetBuilder:
    """Builds, stores and deletes the fragment sets of the encoder in `context`."""

    def __init__(self, store: Store, context: SearchContext, set_settings: SetSettings, decoders: DecoderPool) -> None:
        self.decoders = decoders
        self._store = store
        self._generation = context.generation
        self._space = context.space
        self._set_cache = context.set_cache
        self._set_settings = set_settings
        self._set_cache.migrate_taught_keys()

    def build_set(self, phrase: str) -> FragmentSet | None:
        """Store and return the first usable set from the sources, or else the unusable set of the highest quality.

        A taught set is returned unchanged. Raises `SourceError` if no set is usable and a source failed.
        """
        if not (key := build_set_key(phrase)):
            return None
        if taught_set := self._set_cache.get_taught_sets().get(key):
            return taught_set

        unusable_sets: list[tuple[FragmentSet, list[ReferenceImage]]] = []
        last_error = None
        for source in self._sources:
            try:
                images = source.fetch_images(phrase, SET_SIZE)
            except SourceError as error:
                last_error = error
                continue
            # An insufficient web result is stored too, so that the request is not repeated. A library query is cheap.
            if source.name == LibrarySource.name and len(images) < MIN_SET_SIZE:
                continue
            phrase_vector = self._space.center_phrases(self._space.project_text(self._space.encode_texts([phrase])[0]))
            fragment_set = self._compute_set(phrase, source.name, images, phrase_vector)
            if fragment_set.is_usable:
                self._save_set(fragment_set, images)
                return fragment_set
            unusable_sets.append((fragment_set, images))

        if last_error:
            raise last_error
        if not unusable_sets:
            self._delete_set(key)
            return None
        fragment_set, images = max(unusable_sets, key=lambda candidate: candidate[0].quality)
        self._save_set(fragment_set, images)
        return fragment_set

    def teach_name(self, name: str, example_paths: Iterable[str | Path]) -> FragmentSet:
        """Store and return a set for `name`, built from the regions that the photos in `example_paths` share."""
        name = normalize_query(name)
        if not (key := build_set_key(name)):
            raise InputError(f"{name!r} cannot be a name: it contains only stop words.")
        images = ExampleSource(self._space.encoder, self.decoders, example_paths).fetch_images(name, SET_SIZE)
        taught_set = self._compute_set(name, TAUGHT_SOURCE, images, phrase_vector=None)
        # The name is written first: a concurrent cleanup deletes a taught set that has no name.
        self._set_cache.name_store.put_documents({key: {"built": taught_set.built_at}}, refresh=True)
        self._save_set(taught_set, images)
        delete_set_versions(self._store, key, excluded_encoder_id=self._generation.encoder)
        return taught_set

    def remove_name(self, name: str) -> None:
        """Delete the taught `name` and its sets for all encoders. Raises `NotFoundError` if it is not taught."""
        key = build_set_key(name)
        if self._set_cache.name_store.get_document(key) is None:
            raise NotFoundError(f"Library {self._store.name!r} has no taught name {name!r}.")
        self._set_cache.name_store.delete_documents([key], refresh=True)
        delete_set_versions(self._store, key)
        self._set_cache.invalidate_set(key)

    def postpone_phrases(self, phrases_by_key: Mapping[str, str]) -> None:
        """Queue phrases in the engine for the next process that builds sets."""
        self._store.open_state_store(_POSTPONED_FAMILY).put_documents(
            {key: {"phrase": phrase, "at": time.time()} for key, phrase in phrases_by_key.items()}
        )

    def build_requested_sets(
        self, phrases_by_key: Mapping[str, str] | None = None, stop_event: Event | None = None
    ) -> None:
        """Build the sets of `phrases_by_key`, or of the postponed phrases if it is None.

        A phrase whose source is unavailable is postponed, as are all remaining phrases once `stop_event` is set.
        """
        if phrases_by_key is None:
            phrases_by_key = self._take_postponed_phrases()
        remaining_phrases = dict(phrases_by_key)
        for key, phrase in phrases_by_key.items():
            if stop_event and stop_event.is_set():
                break
            with suppress(SourceError):
                self.build_set(phrase)
                del remaining_phrases[key]
        self.postpone_phrases(remaining_phrases)

    def _take_postponed_phrases(self) -> dict[str, str]:
        """Empty the queue of postponed phrases, and return those that have not expired."""
        state_store = self._store.open_state_store(_POSTPONED_FAMILY)
        documents = dict(state_store.scan_documents())
        state_store.delete_documents(documents)
        return {
            key: document["phrase"]
            for key, document in documents.items()
            if time.time() - document["at"] < _POSTPONED_TTL_SECONDS
        }

    def _compute_set(
        self, phrase: str, source_name: str, images: list[ReferenceImage], phrase_vector: np.ndarray | None
    ) -> FragmentSet:
        if not images:
            return FragmentSet.create_empty(phrase, source_name)
        min_quality = self._space.ranking.min_set_quality
        return compute_fragment_set(phrase, source_name, images, self.corpus_statistics, phrase_vector, min_quality)

    def _save_set(self, fragment_set: FragmentSet, images: list[ReferenceImage]) -> None:
        """Store `fragment_set` and then the thumbnails of `images`, and release those of the set that it replaces."""
        key = build_set_key(fragment_set.phrase)
        previous_document = self._set_cache.set_store.get_document(key) or {}
        self._set_cache.set_store.put_documents({key: fragment_set.to_state_document()})
        self._set_cache.invalidate_set(key)
        self._store.blobs.put_blobs(
            {build_reference_key(image.thumbnail): image.thumbnail for image in images if image.thumbnail}
        )
        previous_keys = get_thumbnail_keys(previous_document.get("pictures", ()))
        release_thumbnails(self._store, previous_keys - get_thumbnail_keys(fragment_set.member_metadata))

    def _delete_set(self, key: str) -> None:
        """Delete the set `key`, if it exists, and release its thumbnails."""
        if document := self._set_cache.set_store.get_document(key):
            self._set_cache.set_store.delete_documents([key])
            self._set_cache.invalidate_set(key)
            release_thumbnails(self._store, get_thumbnail_keys(document.get("pictures", ())))

    @cached_property
    def _sources(self) -> list[ImageSource]:
        return [self._create_source(name) for name in self._set_settings.get_sources()]

    def _create_source(self, name: str) -> ImageSource:
        if name == LibrarySource.name:
            return LibrarySource(self._store, self._generation)
        from scenefind.indexer.fragment_sets.web_sources import WebSource

        rate_limit_store = self._store.open_state_store(_RATE_LIMIT_FAMILY)
        return WebSource(name, self._set_settings, rate_limit_store, self._space.encoder, self.decoders)

    @cached_property
    def corpus_statistics(self) -> CorpusStatistics:
        """The statistics of a sample of the library. A small library is padded with the bundled sample photos."""
        # Row ids are hashes, so the first rows by id are a uniform sample.
        body = {"size": _CORPUS_SAMPLE_SIZE, "sort": ["id"], "collapse": {"field": "asset"}}
        (rows,) = self._store.vectors.search_rows(self._generation, [body])
        blobs = self._store.blobs.get_blobs(
            build_features_key(row["content"], self._generation.encoder, row["stretch"]) for row in rows
        )
        sample = [Features.from_bytes(blob) for blob in blobs.values()]
        padding_paths = list_sample_photos()[len(sample) :]
        sample += [embed_reference_image(self._space.encoder, self.decoders, path).features for path in padding_paths]
        return CorpusStatistics.from_sample(sample)
