"""The gateway's auxiliary queries on the user's index. Each is sent with the caller's credentials."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any
from urllib.parse import quote, urlencode

from scenefind.engine import codec
from scenefind.engine.response_errors import check_response_complete
from scenefind.gateway.proxy.headers import RawHeaders, remove_headers
from scenefind.gateway.proxy.upstream import Upstream, UpstreamResponse
from scenefind.redaction import build_placeholder, is_placeholder
from scenefind.schemas.json_types import Json
from scenefind.storage.attachments import CHANGE_FINGERPRINT_QUERY, Attachment, parse_change_fingerprint

type DocumentKey = tuple[str, str]
"""An index name and a document id."""
type MediaSources = dict[str, str]
"""The field values of a document, by the path or complete URL that each resolves to."""

PAGE_SIZE = 10_000
_JSON_HEADERS = [(b"accept", b"application/json"), (b"content-type", b"application/json")]
# These headers differ between requests of the same caller, so they are not part of its identity.
_PER_REQUEST_HEADERS = (
    b"x-opaque-id",
    b"trace",
    b"referer",
    b"x-request-id",
    b"x-amzn-trace-id",
    b"sentry-trace",
    b"baggage",
)


class UpstreamRejectedError(Exception):
    """The cluster rejected an auxiliary query with `response`."""

    def __init__(self, response: UpstreamResponse) -> None:
        super().__init__(f"the cluster returned HTTP {response.status}: {response.body[:200].decode(errors='replace')}")
        self.response = response


class CallerClient:
    """Sends JSON requests with the caller's `headers`. It serves one client request, and caches its searches."""

    def __init__(self, upstream: Upstream, headers: RawHeaders) -> None:
        self._upstream = upstream
        self._headers = [*remove_headers(headers, b"accept", b"content-"), *_JSON_HEADERS]
        self._search_cache: dict[tuple[str, bytes], Json] = {}
        self.identity = tuple(sorted(remove_headers(self._headers, *_PER_REQUEST_HEADERS)))

    async def send_request(self, method: str, target: str, body: Json | None = None) -> Json:
        """Return the decoded response. Raises `UpstreamRejectedError` for a status of 300 or more."""
        payload = codec.encode_json(body) if body else b""
        response = await self._upstream.fetch_response(method, target.encode(), self._headers, payload)
        if response.status >= 300:
            raise UpstreamRejectedError(response)
        response_body = codec.decode_json(response.body.decode())
        check_response_complete(response_body)
        return response_body

    async def send_search(self, target: str, body: Json) -> Json:
        """Return the response to the search `body`, which is sent only once."""
        key = target, codec.encode_json(body)
        if key not in self._search_cache:
            self._search_cache[key] = await self.send_request("POST", target, body)
        return self._search_cache[key]


@dataclass(frozen=True)
class DocumentScope:
    """The documents in `target` that `caller` can read and that match `filters`."""

    caller: CallerClient
    target: str
    """The index expression of the search. It is empty for all indices and for a point in time."""
    params: dict[str, Any] = field(default_factory=dict)
    body_options: Json = field(default_factory=dict)
    """The keys that every search body needs, such as a point in time or runtime fields."""
    filters: tuple[Json, ...] = ()

    @property
    def cache_key(self) -> tuple[object, ...]:
        return self.caller.identity, codec.encode_json([self.target, self.params, self.body_options, self.filters])

    def add_filters(self, *filters: Json | None) -> DocumentScope:
        """Return a narrower scope. Empty `filters` are ignored."""
        return replace(self, filters=(*self.filters, *filter(None, filters)))

    def restrict_to_attachment(self, attachment: Attachment) -> DocumentScope:
        """Return the subset of this scope that is in the indices of `attachment`."""
        # The engine resolves aliases and patterns in a term query on `_index`.
        index_clauses = [{"term": {"_index": name}} for name in attachment.index.split(",")]
        return self.add_filters({"bool": {"should": index_clauses}})

    def build_path(self, endpoint: str, **params: Any) -> str:
        index_path = f"/{quote(self.target, safe='*,')}" if self.target else ""
        return f"{index_path}/{endpoint}?{urlencode(self.params | params)}"

    async def search_documents(self, query: Json | None, options: Json) -> Json:
        """Run `query` within this scope. `options` are further keys of the search body."""
        return await self.caller.send_search(self.build_path("_search"), self._build_body(query) | options)

    async def get_fingerprint(self) -> tuple[int, str]:
        """Return the document count, and a string that changes whenever a document in this scope is written."""
        return parse_change_fingerprint(await self.search_documents(None, CHANGE_FINGERPRINT_QUERY))

    async def count_documents(self) -> int:
        document_count, _ = await self.get_fingerprint()
        return document_count

    async def fetch_media_sources(
        self, attachment: Attachment, document_ids: Iterable[str]
    ) -> dict[DocumentKey, MediaSources]:
        """Return the current media sources of those `document_ids` that are in scope, as the caller can read them."""
        unique_ids = sorted(set(document_ids))
        query = {"ids": {"values": unique_ids}}
        # An id may occur in several of the indices behind an alias.
        options = {"size": 2 * len(unique_ids) + 10, "_source": [attachment.field], "track_total_hits": True}
        hits = (await self.search_documents(query, options))["hits"]
        if hits["total"]["value"] > options["size"]:
            options["size"] = min(hits["total"]["value"], PAGE_SIZE)
            hits = (await self.search_documents(query, options))["hits"]
        return {(hit["_index"], hit["_id"]): attachment.extract_sources(hit.get("_source", {})) for hit in hits["hits"]}

    async def fetch_ids(self, document_count: int) -> list[str]:
        """Return the ids of all `document_count` documents.

        Pages are ranges of `_seq_no`, which need no scroll permission and leave no search context open. Each shard
        has a separate sequence, so a page starts at the previous page's last number and duplicates are dropped.
        """
        path = self.build_path("_search", filter_path="timed_out,_shards,hits.hits._index,hits.hits._id,hits.hits.sort")
        page_size = min(document_count, PAGE_SIZE)
        options = {"size": page_size, "_source": False, "track_total_hits": False, "sort": ["_seq_no"]}
        documents: dict[DocumentKey, None] = {}
        first_number = 0
        while len(documents) < document_count:
            body = self._build_body({"range": {"_seq_no": {"gte": first_number}}}) | options
            hits = (await self.caller.send_request("POST", path, body)).get("hits", {}).get("hits", [])
            documents |= dict.fromkeys((hit["_index"], hit["_id"]) for hit in hits)
            if len(hits) < page_size:
                break
            first_number = max(hits[-1]["sort"][0], first_number + 1)
        return [document_id for _, document_id in documents]

    def _build_body(self, query: Json | None) -> Json:
        scoped_query = {"bool": {"must": [query or {"match_all": {}}], "filter": list(self.filters)}}
        return self.body_options | {"query": scoped_query}


def find_field_value(sources: MediaSources, location: str) -> str | None:
    """Return the field value that resolves to an asset's `location`, or None if the document does not reference it.

    Complete URLs are compared, because distinct URLs can have the same redacted form. A restored library stores a
    placeholder with a digest instead.

    >>> sources = {"https://host/get?key=a": "a"}
    >>> find_field_value(sources, "https://host/get?key=b"), find_field_value(sources, build_placeholder(*sources))
    (None, 'a')
    """
    if location in sources or not is_placeholder(location):
        return sources.get(location)
    return next((value for source, value in sources.items() if build_placeholder(source) == location), None)
