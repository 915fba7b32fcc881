"""Runs a `SearchRequest` through the stages of the search pipeline."""

from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING

from scenefind.artifacts.conda import ensure_spacy_model
from scenefind.errors import EngineError
from scenefind.plugin_config.set_settings import SetSettings
from scenefind.plugin_config.settings import Settings
from scenefind.query.context import SearchContext, SearchContextCache
from scenefind.query.encoding import encode_query
from scenefind.query.explanation import explain_hits
from scenefind.query.parsing.parser import parse_query
from scenefind.query.parsing.tagger import load_tagger
from scenefind.query.rerank import ScoredHit, score_candidates
from scenefind.query.retrieval import retrieve_candidates
from scenefind.query.selection import select_hits
from scenefind.ranking.encoded_query import EncodedQuery
from scenefind.schemas.parsed_query import ParsedQuery
from scenefind.schemas.search import Hit, Query, SearchRequest, TextQuery
from scenefind.storage.store import Store

if TYPE_CHECKING:
    from spacy.language import Language


class Searcher:
    """Searches one library. It is thread-safe, and switches to a new generation after a rebuild."""

    def __init__(self, settings: Settings, store: Store) -> None:
        self.settings = settings
        self.set_settings = SetSettings.load()
        self._context_cache = SearchContextCache(settings, self.set_settings, store)

    def find_hits(self, request: SearchRequest) -> list[Hit]:
        """Run every stage, and return the hits with their boxes and times."""
        return explain_hits(select_hits(self.rank_candidates(request), request))

    def rank_candidates(self, request: SearchRequest) -> list[ScoredHit]:
        """Run the stages up to the rerank. Return all candidates, best first, with no threshold or limit applied."""
        try:
            return self._rank_in_context(request, self.get_context())
        except EngineError as error:
            if error.status != 404:
                raise
            # A rebuild replaced the index. Its W may differ, so the query is encoded again.
            return self._rank_in_context(request, self.get_context(fresh=True))

    def get_context(self, fresh: bool = False) -> SearchContext:
        """Return the context of the current generation. With `fresh`, check the generation in the engine first."""
        return self._context_cache.get_search_context(fresh)

    def parse_query(self, text: str) -> ParsedQuery:
        return parse_query(text, self._tagger)

    def encode_query(self, query: Query, context: SearchContext | None = None) -> EncodedQuery:
        """Parse and encode `query`, by default in the current context."""
        context = context or self.get_context()
        if isinstance(query, TextQuery) and not query.sentence_only:
            return encode_query(self.parse_query(query.text), context)
        return encode_query(query, context)

    def take_requested_phrases(self) -> Mapping[str, str]:
        """Return the phrases, by set key, for which queries had no current fragment set since the last call."""
        context = self._context_cache.context
        return context.set_cache.take_requested_phrases() if context else {}

    def _rank_in_context(self, request: SearchRequest, context: SearchContext) -> list[ScoredHit]:
        encoded_query = self.encode_query(request.query, context)
        candidates = retrieve_candidates(request, encoded_query, context)
        return score_candidates(candidates, encoded_query, context.space.ranking)

    @cached_property
    def _tagger(self) -> Language:
        return load_tagger(ensure_spacy_model(self.settings))
