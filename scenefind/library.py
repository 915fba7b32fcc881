"""The public Python API."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from scenefind.engine.client import Engine, connect_engine
from scenefind.errors import InputError
from scenefind.plugin_config.settings import Settings
from scenefind.query.parsing.normalization import normalize_query
from scenefind.schemas.assets import Asset, IndexReport
from scenefind.schemas.search import AssetQuery, Filters, ImageQuery, Result, SearchRequest, TextQuery
from scenefind.storage.lookups import get_library_status, load_nearest_thumbnail
from scenefind.storage.mappings import validate_library_name
from scenefind.storage.store import Store
from scenefind.system.paths import expand_user_path

if TYPE_CHECKING:
    from scenefind.applications.service import ApplicationService
    from scenefind.indexer.sources.listing import Listing
    from scenefind.query.searcher import Searcher


class Library:
    """A named collection of photos and videos. It is thread-safe.

    Modules, models and the engine are loaded on first use, so the methods import what they need.
    """

    def __init__(self, name: str | None = None, settings: Settings | None = None, engine: Engine | None = None) -> None:
        self.settings = settings or Settings.load()
        self.name = validate_library_name(name or self.settings.library)
        self._engine = engine

    @cached_property
    def store(self) -> Store:
        return Store(self._engine or connect_engine(self.settings), self.name)

    @cached_property
    def searcher(self) -> Searcher:
        from scenefind.indexer.fragment_sets.scheduler import start_set_scheduler
        from scenefind.query.searcher import Searcher

        searcher = Searcher(self.settings, self.store)
        start_set_scheduler(self.store, searcher, self)
        return searcher

    def index(
        self,
        *paths: str | Path,
        retry_failed: bool = False,
        profile: str | None = None,
        allow_mass_removal: bool = False,
    ) -> IndexReport:
        """Synchronize the library with the directories and files in `paths`. Only changed files are embedded."""
        from scenefind.indexer.sources.directory import list_directories

        if not paths:
            raise InputError("`paths` is empty. Name a directory or a file to index.")
        return self.sync_listing(list_directories(paths), retry_failed, profile, allow_mass_removal=allow_mass_removal)

    def index_manifest(
        self,
        path: str | Path,
        *,
        allow_hosts: Sequence[str] = (),
        allow_folders: Sequence[str] = (),
        retry_failed: bool = False,
        allow_mass_removal: bool = False,
    ) -> IndexReport:
        """Synchronize the library with a CSV, TSV or JSON Lines file of paths or URLs."""
        from scenefind.indexer.sources.manifest import list_manifest

        listing = list_manifest(path, allow_hosts, allow_folders)
        return self.sync_listing(listing, retry_failed, allow_mass_removal=allow_mass_removal)

    def sync_listing(
        self,
        listing: Listing,
        retry_failed: bool = False,
        profile: str | None = None,
        *,
        allow_mass_removal: bool = False,
    ) -> IndexReport:
        """Synchronize the library with `listing`, then rebuild it if `profile` is not its current profile.

        Unless `allow_mass_removal` is set, a listing that lacks most of its indexed files removes none of them.
        """
        from scenefind.indexer.pipeline import IndexRequest, run_indexing

        request = IndexRequest(listing, retry_failed, profile, allow_mass_removal)
        report = run_indexing(self.settings, self.store, request)
        if profile and self.store.get_generation().profile != profile:
            self.rebuild(profile=profile)
        if "searcher" in vars(self):
            self.searcher.get_context(fresh=True)
        # A process that exited before it built the fragment sets of its queries has stored their phrases.
        if next(self.store.open_state_store("wanted").scan_documents(), None):
            from scenefind.indexer.fragment_sets.scheduler import create_set_builder

            create_set_builder(self.store, self.searcher).build_requested_sets()
        return report

    def forget(self, *sources: str) -> int:
        """Remove directories, files, URL prefixes, manifests or attached indices. No media file is deleted."""
        from scenefind.indexer.removal import forget_sources

        return forget_sources(self.settings, self.store, sources)

    def rebuild(
        self, *, w: str | Path | None = None, back: bool = False, skip_unreadable: bool = False, **options: Any
    ) -> dict[str, Any]:
        """Change the profile `options` or W (a file, or "none"), or go `back` one rebuild. Search stays available."""
        from scenefind.indexer.rebuild_target import rebuild_library

        projection_path = str(expand_user_path(w)) if w else w  # An empty `w` is an error, whereas None retains W.
        report = rebuild_library(self.settings, self.store, options, projection_path, back, skip_unreadable)
        self.searcher.get_context(fresh=True)
        return report

    def teach(self, name: str, *examples: str | Path) -> dict[str, Any]:
        """Make `name` match what `examples`, which are photos or directories of photos, have in common."""
        from scenefind.indexer.fragment_sets.report import summarize_set
        from scenefind.indexer.fragment_sets.scheduler import create_set_builder

        return summarize_set(create_set_builder(self.store, self.searcher).teach_name(name, examples)) or {}

    def unteach(self, name: str) -> None:
        """Remove a name that `teach` added."""
        from scenefind.indexer.fragment_sets.scheduler import create_set_builder

        create_set_builder(self.store, self.searcher).remove_name(name)

    def fragments(self, text: str, sheet: str | Path | None = None) -> dict[str, Any]:
        """Return the fragments of `text` and their sets, and write a contact sheet of their images to `sheet`."""
        from scenefind.indexer.fragment_sets.report import report_fragments

        sheet_path = expand_user_path(sheet) if sheet else None
        return report_fragments(self.store, self.searcher, text, sheet_path, self.get_thumbnail)

    def evaluate(self, queries_file: str | Path, k: int = 100) -> dict[str, Any]:
        """Return the retrieval metrics of the best `k` hits for a table of labeled queries."""
        from scenefind.training.evaluation import evaluate_queries

        return evaluate_queries(self.store, self.searcher, queries_file, k)

    def baselines(self, queries_file: str | Path) -> dict[str, dict[str, Any]]:
        """Compare sentence and word vectors with verbs alone and with a bag of words, on held-out files."""
        from scenefind.training.baselines import compare_text_representations

        return compare_text_representations(self.settings, self.store, queries_file)

    def train(
        self,
        captions: str | Path | None = None,
        *,
        field: str | None = None,
        loss: str = "contrastive",
        seed: int = 0,
        output: str | Path | None = None,
        activate: bool | None = None,
    ) -> dict[str, Any]:
        """Learn W from a `captions` file, a `field` or the assets' captions. By default it is activated if better."""
        from scenefind.training.trainer import train_projection

        output_path = expand_user_path(output) if output else None
        report = train_projection(self.settings, self.store, captions, field, loss, seed, output_path, activate)
        self.searcher.get_context(fresh=True)
        return report

    def open_applications(self) -> ApplicationService:
        """Return the service that implements `describe`, `classify` and `illustrate`."""
        from scenefind.applications.service import ApplicationService, open_application_service

        return open_application_service(
            self.settings, self.name, lambda: ApplicationService(self.settings, self.store, self.searcher)
        )

    def describe(self, media: str | Path, sentences: Sequence[str]) -> dict[str, Any]:
        """Rank `sentences` for `media`, which is a path or an asset id."""
        return self.open_applications().rank_sentences(media, sentences)

    def classify(self, labels: Sequence[str], *media: str | Path, store: str | None = None) -> list[dict[str, Any]]:
        """Return the best label for each of `media`, or for every asset. `store` names a facet to save them in."""
        return list(self.open_applications().classify_media(labels, media, store))

    def illustrate(self, markdown: str, *media: str | Path) -> dict[str, Any]:
        """Insert `media`, or the library's best hits, after the paragraphs of `markdown` that they match."""
        return self.open_applications().illustrate_text(markdown, media)

    def backup(self, path: str | Path) -> dict[str, int]:
        """Write the library to the file `path`."""
        from scenefind.indexer.backup import write_backup

        return write_backup(self.store, expand_user_path(path))

    def restore(self, path: str | Path) -> dict[str, int]:
        """Load the backup `path` into this library."""
        from scenefind.indexer.backup import restore_backup

        return restore_backup(self.settings, self.store, expand_user_path(path))

    def search(self, text: str, k: int = 10, *, all: bool = False, filters: Filters | None = None) -> Result:
        """Return the best `k` photos and moments for `text`. Unless `all` is set, the score threshold applies."""
        normalize_query(text)  # Rejects an invalid query before the engine starts.
        request = SearchRequest(TextQuery(text), filters or Filters(), limit=k, apply_threshold=not all)
        return Result(text, self.searcher.find_hits(request))

    def search_image(
        self, image: str | Path | bytes, k: int = 10, *, all: bool = False, filters: Filters | None = None
    ) -> Result:
        """Return the photos and moments that are most similar to `image`, which is a path or a file's content."""
        request = SearchRequest(ImageQuery(image), filters or Filters(), limit=k, apply_threshold=not all)
        return Result("" if isinstance(image, bytes) else str(image), self.searcher.find_hits(request))

    def search_like(
        self, id: str, time: float = 0, k: int = 10, *, all: bool = False, filters: Filters | None = None
    ) -> Result:
        """Return the photos and moments that are most similar to the asset `id`, for a video at `time` in seconds."""
        request = SearchRequest(AssetQuery(id, time), filters or Filters(), limit=k, apply_threshold=not all)
        return Result(id, self.searcher.find_hits(request))

    def get_asset(self, asset_id: str) -> Asset:
        """Return the asset `asset_id`, or raise `NotFoundError`."""
        return self.searcher.get_context().get_asset(asset_id)

    def get_thumbnail(self, asset_id: str, time: float = 0) -> bytes:
        """Return a JPEG of a photo, or of the embedded frame of a video that is nearest to `time`."""
        context = self.searcher.get_context()
        return load_nearest_thumbnail(self.store, context.generation.encoder, context.get_asset(asset_id), time)

    def status(self) -> dict[str, Any]:
        """Return the asset counts by state, and the first 1,000 failures and warnings with their reasons."""
        return get_library_status(self.store)

    def delete(self) -> None:
        """Delete the library's indices. No media file is deleted."""
        self.store.delete_indices()
