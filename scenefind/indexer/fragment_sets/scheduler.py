"""Builds the fragment sets that queries request, in a background thread."""

import logging
import threading
import time
import weakref
from contextlib import suppress
from functools import partial

from scenefind.engine.local.lifecycle import get_node_status
from scenefind.errors import ScenefindError
from scenefind.indexer.fragment_sets.builder import SetBuilder
from scenefind.media.decoder_pool import get_shared_decoder_pool
from scenefind.query.searcher import Searcher
from scenefind.storage.store import Store
from scenefind.system.background import BackgroundThread

_POLL_INTERVAL_SECONDS = 3
_REFRESH_INTERVAL_SECONDS = 300
"""The interval at which the builder is recreated and the postponed phrases are retried."""


def create_set_builder(store: Store, searcher: Searcher) -> SetBuilder:
    """Return a builder for the current context and the settings of `searcher`."""
    decoders = get_shared_decoder_pool(searcher.settings.decode_timeout)
    return SetBuilder(store, searcher.get_context(), searcher.set_settings, decoders)


def start_set_scheduler(store: Store, searcher: Searcher, owner: object) -> None:
    """Start a thread that runs until `owner` is finalized. Phrases that are pending then are postponed."""
    if searcher.set_settings.get_sources():
        thread = BackgroundThread("fragment-sets", partial(_run_scheduler, store, searcher))
        thread.start()
        weakref.finalize(owner, thread.stop)


def _run_scheduler(store: Store, searcher: Searcher, stop_event: threading.Event) -> None:
    builder = context = None
    refreshed_at = 0.0
    while not stop_event.wait(_POLL_INTERVAL_SECONDS):
        try:
            # No request is sent unless there were queries, so that an idle local node can still stop.
            phrases = searcher.take_requested_phrases()
            if not phrases or not _is_library_available(store, searcher):
                continue
            is_refresh_due = time.monotonic() - refreshed_at > _REFRESH_INTERVAL_SECONDS
            if builder is None or is_refresh_due or context is not searcher.get_context():
                builder = create_set_builder(store, searcher)
                context = searcher.get_context()
                refreshed_at = time.monotonic()
            builder.build_requested_sets(phrases, stop_event)
            if is_refresh_due and not stop_event.is_set():
                builder.build_requested_sets(stop_event=stop_event)
        except Exception:
            logging.getLogger(__name__).debug("Failed to build fragment sets.", exc_info=True)
    with suppress(ScenefindError):
        phrases = searcher.take_requested_phrases()
        if phrases and _is_library_available(store, searcher):
            create_set_builder(store, searcher).postpone_phrases(phrases)


def _is_library_available(store: Store, searcher: Searcher) -> bool:
    """Return whether the library can be read now. Background work must not retry or restart the local node."""
    if store.engine.is_local and not get_node_status(searcher.settings).is_running:
        return False
    return store.vectors.get_live_generation(retry_timeout=0) is not None
