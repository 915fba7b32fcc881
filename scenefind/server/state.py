"""The state that all routes share. A route receives it through a `ServerStateDependency` parameter."""

import gc
import logging
from contextlib import closing, suppress
from functools import cached_property
from pathlib import Path
from threading import Event
from typing import Annotated, Literal

from fastapi import Depends, Request

from scenefind.artifacts.conda import ensure_spacy_model
from scenefind.encoders.siglip_encoder import get_default_encoder
from scenefind.encoders.space import EmbeddingSpace
from scenefind.engine.client import Engine
from scenefind.engine.local.node_directory import NodeDirectory
from scenefind.engine.passive_access import connect_to_run, find_responsive_run
from scenefind.errors import NotFoundError, ScenefindError
from scenefind.library_registry import LibraryRegistry
from scenefind.media.decoder_pool import DecoderPool
from scenefind.media.remote import AccessPolicy
from scenefind.plugin_config.server_settings import ServerSettings
from scenefind.plugin_config.settings import Settings
from scenefind.query.parsing.parser import parse_query
from scenefind.query.parsing.tagger import load_tagger
from scenefind.query.text_encoding import encode_parsed_query
from scenefind.ranking.encoded_query import EncodedQuery
from scenefind.server.credentials import Credentials, load_api_key
from scenefind.server.file_cache import FileCache
from scenefind.server.request_media import RequestMediaEmbedder
from scenefind.storage.mappings import ASSET_INDEX_PATTERN
from scenefind.system.bounded_executor import BoundedExecutor

READINESS_TIMEOUT = 3
_WARM_UP_QUERY = "a dog runs after a ball"  # A list of phrase bank concepts would not load the text model.
_log = logging.getLogger("scenefind")


class ServerState:
    """The settings, credentials, libraries, caches and executors of one server."""

    def __init__(self, settings: Settings, server_settings: ServerSettings) -> None:
        self.settings = settings
        self.server_settings = server_settings
        self.credentials = Credentials(load_api_key(settings, server_settings))
        self.libraries = LibraryRegistry(settings)
        self.decoders = DecoderPool(settings.decode_timeout)
        self.request_media = RequestMediaEmbedder(self.decoders, AccessPolicy(tuple(server_settings.allowed_hosts)))
        self.file_cache = FileCache()
        core_count = get_default_encoder(settings).core_count
        max_requests = server_settings.max_requests
        self.text_executor = BoundedExecutor("text", 2 * core_count, max_requests)
        """Runs text searches and text embedding."""
        self.media_executor = BoundedExecutor("media", max(2, core_count), max_requests)
        """Decodes and embeds media, so that this never delays a text search."""
        self.lookup_executor = BoundedExecutor("lookup", 8, 16 * max_requests)
        """Reads from the engine."""
        self.file_executor = BoundedExecutor("file", 8, 16 * max_requests)
        """Hashes or downloads original files, which can take minutes."""
        self.readiness_executor = BoundedExecutor("readiness", 2, max_requests)
        """Runs `/readyz`, because the other executors may be blocked on the engine."""
        self.model_status: Literal["loading", "ready", "failed"] = "loading"
        self.indexing_library: str | None = None
        """The name of the library that this process is indexing."""

    @cached_property
    def space(self) -> EmbeddingSpace:
        """The space of the default profile, with no W. It needs no engine."""
        return EmbeddingSpace(get_default_encoder(self.settings))

    def encode_text(self, text: str) -> EncodedQuery:
        """Parse the query `text` and encode it in `space`."""
        return encode_parsed_query(parse_query(text, load_tagger(self._tagger_directory)), self.space)

    def warm_up_models(self, stop_event: Event) -> None:
        """Load the models and the default library, and set `model_status`. Errors during shutdown are not logged."""
        try:
            self.encode_text(_WARM_UP_QUERY)
        except Exception as error:
            self.model_status = "failed"
            if not stop_event.is_set():  # The executors of an exiting process reject new jobs.
                _log.error("The models did not load: %s", error, exc_info=not isinstance(error, ScenefindError))
            return
        try:
            with suppress(NotFoundError):
                if self.has_engine() and not stop_event.is_set():
                    self.libraries.get_library().search(_WARM_UP_QUERY)
        except Exception as error:
            if not stop_event.is_set():
                _log.warning("%s", error, exc_info=not isinstance(error, ScenefindError))
        finally:
            gc.freeze()  # Otherwise each full collection traverses the models' objects during a search.
            self.model_status = "ready"

    def has_engine(self) -> bool:
        """Return whether a cluster is configured or a local node exists. A rerank-only server never installs one."""
        return bool(self.settings.url) or NodeDirectory(self.settings.home).path.exists()

    def check_engine(self) -> Literal["ready", "unreachable", "unused"]:
        """Return the engine's status for `/readyz`.

        The check never starts the local node, but resets the idle timer of a running one. If the node stopped, a load
        balancer would get 503 and never send the request that restarts it.
        """
        if not self.has_engine():
            return "unused"
        try:
            if self.settings.url:
                _ping_engine(self.libraries.get_engine())
            elif node_run := find_responsive_run(self.settings, READINESS_TIMEOUT):
                with closing(connect_to_run(self.settings, node_run)) as engine:
                    _ping_engine(engine)
            else:
                return "unreachable"
        except ScenefindError:
            return "unreachable"
        return "ready"

    def close(self) -> None:
        gc.unfreeze()  # Otherwise torch's native extensions report leaks at exit.
        for resource in (
            self.text_executor,
            self.media_executor,
            self.lookup_executor,
            self.file_executor,
            self.readiness_executor,
            self.request_media,
            self.decoders,
            self.file_cache,
        ):
            resource.close()

    @cached_property
    def _tagger_directory(self) -> Path:
        return ensure_spacy_model(self.settings)


def _ping_engine(engine: Engine) -> None:
    engine.send_request("GET", f"/{ASSET_INDEX_PATTERN}/_alias", retry_timeout=0, timeout=READINESS_TIMEOUT)


async def _get_server_state(request: Request) -> ServerState:
    return request.app.state.server_state


ServerStateDependency = Annotated[ServerState, Depends(_get_server_state)]
