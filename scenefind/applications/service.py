"""Runs the applications on files or on a library's assets, in that library's embedding space."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import batched
from pathlib import Path

from scenefind.applications import zero_shot
from scenefind.applications.illustration import Paragraph
from scenefind.applications.text_scorer import TextScorer
from scenefind.encoders.siglip_encoder import get_default_encoder
from scenefind.encoders.space import EmbeddingSpace
from scenefind.engine.local.node_directory import NodeDirectory
from scenefind.errors import InputError, NotFoundError
from scenefind.indexer.rebuild import update_assets_and_rows
from scenefind.indexer.sources.directory import list_directories
from scenefind.media.decoder_pool import get_shared_decoder_pool
from scenefind.plugin_config.settings import Settings
from scenefind.query.searcher import Searcher
from scenefind.query.selection import apply_threshold
from scenefind.ranking.encoded_query import EncodedQuery
from scenefind.schemas.assets import Asset
from scenefind.schemas.json_types import Json
from scenefind.schemas.search import SearchRequest, TextQuery
from scenefind.storage.query_clauses import build_term_clause
from scenefind.storage.store import Store
from scenefind.system.console import console
from scenefind.system.paths import expand_user_path
from scenefind.text.escaping import escape_control_characters
from scenefind.training.media_items import MediaItem, embed_file, load_stored_items

type MediaReference = str | Path | MediaItem
"""A file, a directory, an asset id or an embedded item."""

_MAX_ILLUSTRATION_ITEMS = 2000
_MAX_FACET_LENGTH = 64
_LABEL_BATCH_SIZE = 200


@dataclass(frozen=True)
class _MediaInput:
    """One photo or video from a `MediaReference`."""

    source: Path | MediaItem
    is_from_directory: bool = False


class ApplicationService:
    """Implements `describe`, `classify` and `illustrate`.

    Without `store` and `searcher`, it uses the default profile and needs no engine.
    """

    def __init__(self, settings: Settings, store: Store | None = None, searcher: Searcher | None = None) -> None:
        self._settings = settings
        self._store = store
        self._searcher = searcher
        self._context = searcher.get_context() if searcher else None
        self.space = self._context.space if self._context else EmbeddingSpace(get_default_encoder(settings))

    def rank_sentences(self, media: MediaReference, sentences: Sequence[str]) -> Json:
        """Rank `sentences` for one photo or video."""
        scorer = self._create_scorer(sentences)
        if not isinstance(media, MediaItem) and expand_user_path(media).is_dir():
            raise InputError(f"{media} is a directory. Pass one photo or video.")
        return zero_shot.rank_sentences(next(self._load_media([media])), scorer)

    def classify_media(
        self, labels: Sequence[str], media: Sequence[MediaReference] = (), facet: str | None = None
    ) -> Iterator[Json]:
        """Yield the best of `labels` for each of `media`.

        If `media` is empty, classify every asset of the library, and store each label under the name `facet`, if set.
        """
        scorer = self._create_scorer(labels, as_labels=True)
        if facet is not None:
            if media:
                raise InputError("A facet can only be stored for an entire library. Omit the files or the facet.")
            if not facet.isidentifier() or len(facet) > _MAX_FACET_LENGTH:
                raise InputError(
                    f"The facet name {facet[:80]!r} is invalid. "
                    f"Use up to {_MAX_FACET_LENGTH} letters, digits and '_', with no leading digit."
                )
        if media:
            yield from (zero_shot.classify_item(item, scorer) for item in self._load_media(media))
        else:
            yield from self._classify_assets(scorer, facet)

    def illustrate_text(self, markdown: str, media: Sequence[MediaReference] = ()) -> Json:
        """Insert `media` into `markdown`. If `media` is empty, use the library's best hit for each paragraph."""
        paragraphs = zero_shot.parse_paragraphs(markdown)
        scorer = self._create_scorer(zero_shot.list_sentences(paragraphs))
        items = list(self._load_media(media or self._search_illustrations(paragraphs), _MAX_ILLUSTRATION_ITEMS))
        return zero_shot.illustrate_text(markdown, paragraphs, items, scorer)

    def load_item(self, asset_id: str) -> MediaItem:
        """Return the stored embeddings of an asset. Raises `NotFoundError` if there are none."""
        store, _ = self._require_library()
        return self._load_stored_item(store, asset_id, store.assets.get_assets([asset_id]).get(asset_id))

    def _load_stored_item(self, store: Store, asset_id: str, asset: Asset | None) -> MediaItem:
        for _, item in load_stored_items(store, self.space.encoder.id, [asset] if asset else []):
            return item
        raise NotFoundError(f"Library {store.name!r} has no embedded asset {asset_id!r}.")

    def _require_library(self) -> tuple[Store, Searcher]:
        if self._store is None or self._searcher is None:
            raise NotFoundError("There is no library yet. Pass files, or create one with `scenefind index DIRECTORY`.")
        return self._store, self._searcher

    def _create_scorer(self, texts: Sequence[str], *, as_labels: bool = False) -> TextScorer:
        if isinstance(texts, str):
            raise InputError("Expected a list of texts, not a single string.")
        if as_labels:
            texts = list(dict.fromkeys(texts))
        encode_query = self._encode_query if self._searcher else None
        return TextScorer(self.space, texts, encode_query=encode_query, as_labels=as_labels)

    def _encode_query(self, text: str) -> EncodedQuery:
        """Encode `text` in `self.space`, even if the library has been rebuilt since."""
        _, searcher = self._require_library()
        return searcher.encode_query(TextQuery(text), self._context)

    def _classify_assets(self, scorer: TextScorer, facet: str | None) -> Iterator[Json]:
        store, _ = self._require_library()
        store.assets.refresh()
        assets = store.assets.scan_assets(build_term_clause("state", "done"))
        results = (
            (asset, zero_shot.classify_item(item, scorer))
            for asset, item in load_stored_items(store, self.space.encoder.id, assets)
        )
        for batch in batched(results, _LABEL_BATCH_SIZE):
            if facet:
                labeled_assets = [
                    replace(asset, labels=asset.labels | {facet.lower(): result["label"]}) for asset, result in batch
                ]
                update_assets_and_rows(self._settings, store, labeled_assets)
            yield from (result for _, result in batch)

    def _search_illustrations(self, paragraphs: list[Paragraph]) -> list[MediaItem]:
        """Return, for each paragraph that has hits, the best asset that no earlier paragraph uses."""
        _, searcher = self._require_library()
        selected_ids: list[str] = []
        for paragraph in paragraphs:
            hits = [
                scored_hit.hit
                for sentence in zero_shot.list_sentences([paragraph])
                for scored_hit in apply_threshold(searcher.rank_candidates(SearchRequest(TextQuery(sentence))))
                if scored_hit.hit.id not in selected_ids
            ]
            if hits:
                selected_ids.append(max(hits, key=lambda hit: hit.score).id)
        return [self.load_item(asset_id) for asset_id in selected_ids]

    def _load_media(self, media: Sequence[MediaReference], max_count: int | None = None) -> Iterator[MediaItem]:
        """Yield the items of `media`. An unreadable file raises `InputError`, unless it comes from a directory."""
        inputs = [media_input for reference in media for media_input in self._expand_reference(reference)]
        if max_count and len(inputs) > max_count:
            raise InputError(f"There are {len(inputs):,} photos and videos, and the limit is {max_count:,}.")
        decoders = get_shared_decoder_pool(self._settings.decode_timeout)
        for media_input in inputs:
            if isinstance(media_input.source, MediaItem):
                yield media_input.source
                continue
            try:
                yield embed_file(media_input.source, self.space.encoder, decoders, self._store)
            except InputError as error:
                if not media_input.is_from_directory:
                    raise
                console.print(escape_control_characters(f"{error} The file is skipped."))

    def _expand_reference(self, reference: MediaReference) -> list[_MediaInput]:
        if isinstance(reference, MediaItem):
            return [_MediaInput(reference)]
        path = expand_user_path(reference)
        if path.is_dir():
            sources = sorted(entry.source for entry in list_directories([path]).entries)
            if not sources:
                raise InputError(f"There are no photos or videos in {path}.")
            return [_MediaInput(Path(source), is_from_directory=True) for source in sources]
        if not path.exists() and self._store:
            for asset_id, asset in self._store.assets.get_assets([str(reference)]).items():
                return [_MediaInput(self._load_stored_item(self._store, asset_id, asset))]
        return [_MediaInput(path)]


def open_application_service(
    settings: Settings, library_name: str, open_library_service: Callable[[], ApplicationService]
) -> ApplicationService:
    """Return `open_library_service()`, or a service with no library if the default library does not exist.

    Any other library must exist. The local node is never installed only to check for the default library.
    """
    if library_name != "default":
        return open_library_service()
    if settings.url or NodeDirectory(settings.home).path.exists():
        with suppress(NotFoundError):
            return open_library_service()
    return ApplicationService(settings)
