"""Parses `_search`, `_count` and `_msearch` requests into their individual searches."""

import json
from dataclasses import dataclass
from itertools import batched
from typing import Any

from scenefind.gateway.caller_client import CallerClient, DocumentScope
from scenefind.gateway.catalog import AttachedIndex
from scenefind.gateway.dsl.clause_finder import find_clause_locations
from scenefind.gateway.dsl.gateway_search import GatewaySearch
from scenefind.gateway.proxy.exchange import GatewayError, ProxyExchange
from scenefind.plugin_config.gateway_settings import MAX_CLAUSES
from scenefind.schemas.json_types import Json

URL_QUERY_PARAMETERS = {
    "q": "query",
    "df": "default_field",
    "default_operator": "default_operator",
    "analyzer": "analyzer",
    "analyze_wildcard": "analyze_wildcard",
    "lenient": "lenient",
}
"""The `query_string` option for each URL parameter of a `?q=` search."""
# The URL or header-line parameters, and the body keys, that determine which documents a search covers.
_SCOPE_PARAMETERS = ("routing", "preference", "ignore_unavailable", "allow_no_indices", "expand_wildcards")
_SCOPE_BODY_KEYS = ("pit", "runtime_mappings", "derived")
# A body without any of these substrings has no visual clause, and is not parsed.
_CLAUSE_MARKERS = (b"match", b"query_string", b"combined_fields", b"scenefind", b"neural")


@dataclass
class Subrequest:
    """One search of a request, as it was received."""

    header: bytes | None
    """The header line in an `_msearch`, and otherwise None."""
    body: bytes
    search: GatewaySearch | None = None
    """The parsed search, if it has a visual clause."""


def parse_search_request(
    exchange: ProxyExchange,
    body: bytes,
    target: str,
    endpoint: str,
    attached_indices: list[AttachedIndex],
    text_patterns: list[str],
) -> list[Subrequest]:
    """Return the request's searches, or an empty list if none has a visual clause.

    A malformed request also gives an empty list, so that the engine reports the error. Raises `GatewayError` for more
    than `MAX_CLAUSES` visual clauses, and `InputError` for an invalid explicit clause.
    """
    subrequests = _split_request(exchange, body, endpoint)
    caller = None
    clause_count = 0
    for subrequest in subrequests:
        if (header := _parse_object(subrequest.header or b"{}")) is None:
            return []
        subrequest_target = _format_parameter(header.get("index") or header.get("indices") or target)
        targeted_indices = [index for index in attached_indices if index.matches_target(subrequest_target)]
        if not targeted_indices or not (search_body := _parse_object(subrequest.body)):
            continue
        if not (locations := find_clause_locations(search_body, text_patterns)):
            continue
        clause_count += len(locations)
        if clause_count > MAX_CLAUSES:
            raise GatewayError(400, "too_many_clauses", f"A request may have at most {MAX_CLAUSES} visual clauses.")
        caller = caller or CallerClient(exchange.upstream, exchange.upstream_headers)
        all_params = exchange.params | header
        params = {name: _format_parameter(value) for name, value in all_params.items() if name in _SCOPE_PARAMETERS}
        body_options = {key: search_body[key] for key in _SCOPE_BODY_KEYS if key in search_body}
        scope = DocumentScope(caller, subrequest_target, params, body_options)
        subrequest.search = GatewaySearch(search_body, locations, scope, targeted_indices)
    return subrequests if clause_count else []


def _split_request(exchange: ProxyExchange, body: bytes, endpoint: str) -> list[Subrequest]:
    """Return the unparsed searches, or an empty list if the request cannot have a visual clause."""
    if endpoint != "_msearch" and "q" in exchange.params:
        if (search_body := _parse_object(body or b"{}")) is None:
            return []
        params = exchange.params
        options = {option: params[name] for name, option in URL_QUERY_PARAMETERS.items() if name in params}
        return [Subrequest(None, json.dumps(search_body | {"query": {"query_string": options}}).encode())]
    is_json = b"json" in exchange.get_header(b"content-type").lower()
    if not is_json or not any(marker in body for marker in _CLAUSE_MARKERS):
        return []
    return _split_msearch_body(body) if endpoint == "_msearch" else [Subrequest(None, body)]


def _split_msearch_body(body: bytes) -> list[Subrequest]:
    """Split NDJSON into header and body pairs. A header line may be empty, and blank lines may end `body`."""
    lines = body.rstrip().split(b"\n")
    if len(lines) % 2 and not lines[0].strip():
        del lines[0]
    if len(lines) % 2 or not body.endswith(b"\n"):
        return []
    return [Subrequest(header.strip() or b"{}", search_body) for header, search_body in batched(lines, 2)]


def _parse_object(data: bytes) -> Json | None:
    """Return the JSON object in `data`, or None. Unlike orjson, the standard parser preserves integers of any size."""
    try:
        value = json.loads(data)
    except ValueError, RecursionError:
        return None
    return value if isinstance(value, dict) else None


def _format_parameter(value: Any) -> str:
    """Format a JSON `value` as a URL parameter."""
    if isinstance(value, list):
        return ",".join(map(str, value))
    return str(value).lower() if isinstance(value, bool) else str(value)
