"""Helpers for the fragment set tests."""

from scenefind import Library
from tests.services.server import wait_until


def reopen_library(library):
    """Return a new instance of `library`, with empty caches and the current environment's set settings."""
    return Library(library.name, library.settings, library.store.engine)


def wait_for_set(library, key):
    wait_until(lambda: library.searcher.get_context().set_cache.set_store.get_document(key), timeout=60)
