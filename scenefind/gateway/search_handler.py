"""Handles a request with visual searches: rewrites them, sends them as the caller, and annotates the hits."""

import asyncio
import json
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from urllib.parse import urlencode

from scenefind.errors import MediaError, ScenefindError
from scenefind.gateway.caller_client import UpstreamRejectedError
from scenefind.gateway.dsl.gateway_search import GatewaySearch
from scenefind.gateway.dsl.request_parser import URL_QUERY_PARAMETERS, Subrequest
from scenefind.gateway.hit_annotation import annotate_hits
from scenefind.gateway.matcher import VisualMatcher
from scenefind.gateway.proxy.exchange import ProxyExchange, send_response
from scenefind.gateway.proxy.headers import build_warning_header, filter_response_headers, remove_headers
from scenefind.gateway.proxy.upstream import UpstreamResponse
from scenefind.gateway.rewriter import SearchRewriter
from scenefind.plugin_config.gateway_settings import GatewaySettings
from scenefind.schemas.json_types import Json

# The statuses with which an engine rejects a query that it cannot run, such as one with too many clauses.
_QUERY_ERROR_STATUSES = (400, 413, 500)
_log = logging.getLogger(__name__)


class SearchHandler:
    """Handles the `subrequests` of one request. If a visual search fails, its keyword search is sent instead."""

    def __init__(
        self, exchange: ProxyExchange, subrequests: list[Subrequest], matcher: VisualMatcher, settings: GatewaySettings
    ) -> None:
        self._exchange = exchange
        self._subrequests = subrequests
        self._matcher = matcher
        self._settings = settings
        self._is_msearch = subrequests[0].header is not None
        self._keyword_bodies = [
            _serialize_json(subrequest.search.build_keyword_body()) if subrequest.search else subrequest.body
            for subrequest in subrequests
        ]
        self._bodies = list(self._keyword_bodies)
        self._rewritten_searches: dict[int, GatewaySearch] = {}
        self._fallback_reason: str | None = None

    async def send_response(self) -> None:
        """Run the searches and send the response. Raises `MediaError` if a query image cannot be decoded."""
        with self._fall_back_on_error():
            async with asyncio.timeout(self._settings.gateway_timeout):
                await self._rewrite_searches()
        positions = range(len(self._subrequests))
        status, headers, body = await self._send_searches(positions, self._bodies)
        if self._rewritten_searches and status in _QUERY_ERROR_STATUSES:
            self._record_rejection(body)
            status, headers, body = await self._send_searches(positions, self._keyword_bodies)
        elif self._rewritten_searches and status == 200 and b"json" in dict(headers).get(b"content-type", b""):
            body = await self._complete_response(json.loads(body))
        headers = filter_response_headers(headers)
        if self._fallback_reason and status < 400:
            headers.append(build_fallback_warning(self._fallback_reason))
        await send_response(self._exchange.send, status, headers, body)

    async def _rewrite_searches(self) -> None:
        rewriter = SearchRewriter(self._matcher, self._settings.gateway_matches)
        searches = {
            position: subrequest.search for position, subrequest in enumerate(self._subrequests) if subrequest.search
        }
        groups_by_position = {}
        for position, search in searches.items():
            with self._fall_back_on_error():
                groups_by_position[position] = await rewriter.collect_matches(search)
        for position, groups in groups_by_position.items():
            with self._fall_back_on_error():
                await rewriter.rewrite_body(searches[position], groups)
                self._bodies[position] = _serialize_json(searches[position].body)
                if groups:
                    self._rewritten_searches[position] = searches[position]

    @contextmanager
    def _fall_back_on_error(self) -> Iterator[None]:
        """Suppress an error of the visual search and record it. Only an invalid query image fails the request."""
        try:
            yield
        except MediaError:
            raise
        except UpstreamRejectedError as error:
            self._fallback_reason = str(error)
        except TimeoutError:
            self._fallback_reason = f"the visual search took more than {self._settings.gateway_timeout:g} seconds."
        except Exception as error:
            # The message may name other libraries or paths on the server, so only the log gets it.
            _log.warning("The visual search failed: %s", error, exc_info=not isinstance(error, ScenefindError))
            self._fallback_reason = "the visual search failed. scenefind's log has the cause."

    async def _complete_response(self, response: Json) -> bytes:
        """Return the serialized `response`, with rejected searches retried and hits annotated."""
        subresponses = response.get("responses", []) if self._is_msearch else [response]
        if len(subresponses) == len(self._subrequests):
            await self._retry_rejected_searches(subresponses)
            for position, search in self._rewritten_searches.items():
                await self._matcher.executor.run_job(partial(annotate_hits, subresponses[position], search))
        return _serialize_json(response, pretty=self._exchange.params.get("pretty", "false") != "false")

    async def _retry_rejected_searches(self, subresponses: list[Json]) -> None:
        """Replace the response to each rejected rewritten search with that to its keyword search."""
        positions = [
            position
            for position in self._rewritten_searches
            if subresponses[position].get("status") in _QUERY_ERROR_STATUSES
        ]
        if not positions:
            return
        self._record_rejection(_serialize_json(subresponses[positions[0]]))
        retry_response = json.loads((await self._send_searches(positions, self._keyword_bodies)).body)
        for position, subresponse in zip(positions, retry_response.get("responses", []), strict=False):
            subresponses[position] = subresponse
            del self._rewritten_searches[position]

    def _record_rejection(self, response_body: bytes) -> None:
        _log.info("The cluster rejected a rewritten search: %s", response_body[:500])
        self._fallback_reason = "the cluster rejected the search that included the visual matches."

    async def _send_searches(self, positions: Sequence[int], bodies: list[bytes]) -> UpstreamResponse:
        """Send the `bodies` at `positions` to the request's endpoint."""
        params = self._exchange.params
        if self._is_msearch:
            body = b"".join(
                b"%s\n%s\n" % (self._subrequests[position].header, bodies[position]) for position in positions
            )
        else:
            body = bodies[0]
            if "q" in params:  # The parser has moved the URL's query into the body.
                params = {name: value for name, value in params.items() if name not in URL_QUERY_PARAMETERS}
        headers = remove_headers(self._exchange.upstream_headers, b"accept-encoding", b"content-encoding")
        header_values = dict(headers)
        if not header_values.get(b"content-type"):
            # Elasticsearch requires its vendor media type in both headers or in neither.
            accept = header_values.get(b"accept", b"")
            headers.append((b"content-type", accept if b"vnd." in accept else b"application/json"))
        target = self._exchange.scope["raw_path"] + b"?" + urlencode(params).encode()
        return await self._exchange.upstream.fetch_response("POST", target, headers, body)


def build_fallback_warning(reason: str) -> tuple[bytes, bytes]:
    """Return the Warning header of a response that has no visual matches because of `reason`."""
    return build_warning_header(f"Only keywords were searched: {reason}")


def _serialize_json(value: Json, *, pretty: bool = False) -> bytes:
    format_options: Json = {"indent": 2} if pretty else {"separators": (",", ":")}
    return json.dumps(value, ensure_ascii=False, **format_options).encode(errors="backslashreplace")
