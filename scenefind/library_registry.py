"""The open libraries of one server. They share one engine client, which is created on first use."""

import threading

from scenefind.engine.client import Engine, connect_engine
from scenefind.library import Library
from scenefind.plugin_config.settings import Settings


class LibraryRegistry:
    """A thread-safe cache of libraries by name. Its methods block, so do not call them on the event loop."""

    def __init__(self, settings: Settings, engine: Engine | None = None) -> None:
        self.settings = settings
        self._engine = engine
        self._libraries: dict[str, Library] = {}
        self._engine_lock = threading.Lock()

    def get_engine(self) -> Engine:
        """Return the shared engine client. The first call connects, which starts the local node if there is no URL."""
        with self._engine_lock:
            if self._engine is None:
                self._engine = connect_engine(self.settings)
            return self._engine

    def get_library(self, name: str | None = None) -> Library:
        """Return the library `name`, by default `settings.library`. Raises `NotFoundError` if it does not exist."""
        name = (name or self.settings.library).lower()
        if name not in self._libraries:
            library = Library(name, self.settings, self.get_engine())
            library.searcher.get_context()  # This raises for a missing library, which must not be cached.
            self._libraries.setdefault(name, library)
        return self._libraries[name]
