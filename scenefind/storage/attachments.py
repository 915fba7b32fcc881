"""The configuration that attaches a library to a user's index: the media field and the allowed sources."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self
from urllib.parse import quote, unquote, urlsplit

from scenefind.engine.client import Engine
from scenefind.errors import EngineError
from scenefind.media.remote import AccessPolicy, get_host, is_url
from scenefind.schemas.json_types import Json
from scenefind.storage.mappings import ASSET_INDEX_PATTERN, create_index, load_index_definition, parse_library_name
from scenefind.storage.store import Store
from scenefind.text.source_validation import find_source_error

_STATE_KEY = "attachment"
_MAX_ATTACHMENTS = 1000

# Every write takes a new sequence number, so these statistics change whenever the matching documents do.
CHANGE_FINGERPRINT_QUERY = {"size": 0, "track_total_hits": True, "aggs": {"writes": {"stats": {"field": "_seq_no"}}}}


def parse_change_fingerprint(response: Json) -> tuple[int, str]:
    """Return the hit count of a `CHANGE_FINGERPRINT_QUERY` search, and a string that changes when its hits do."""
    return response["hits"]["total"]["value"], repr(response.get("aggregations"))


@dataclass(frozen=True)
class Attachment:
    """Links `library` to the media that `field` references in the documents of `index`."""

    library: str
    index: str
    """An index name, an alias or a pattern."""
    field: str
    url_prefix: str = ""
    """The URL or directory against which relative values of `field` are resolved."""
    hosts: tuple[str, ...] = ()
    directories: tuple[str, ...] = ()
    follow: bool = True
    """Whether a server synchronizes the library with the index."""

    @classmethod
    def from_state_document(cls, document: Json, library: str) -> Self:
        """Parse the `document` stored in `library`. Its "library" key is outdated after a restore to a new name."""
        return cls(
            library=library,
            index=document["index"],
            field=document["field"],
            url_prefix=document["url_prefix"],
            hosts=tuple(document["hosts"]),
            directories=tuple(document["folders"]),
            follow=document["follow"],
        )

    def to_state_document(self) -> Json:
        """Return the stored form. Its keys are frozen by the format."""
        return {
            "library": self.library,
            "index": self.index,
            "field": self.field,
            "url_prefix": self.url_prefix,
            "hosts": list(self.hosts),
            "folders": list(self.directories),
            "follow": self.follow,
        }

    @property
    def request_path(self) -> str:
        """The request path of `index`, percent-encoded."""
        return "/" + quote(self.index, safe="*,")

    @property
    def access_policy(self) -> AccessPolicy:
        """The policy that allows `hosts`, `directories`, and the host or directory of `url_prefix`."""
        if is_url(self.url_prefix):
            return AccessPolicy((*self.hosts, get_host(self.url_prefix)), self.directories)
        if self.url_prefix:
            return AccessPolicy(self.hosts, (*self.directories, self.url_prefix))
        return AccessPolicy(self.hosts, self.directories)

    def extract_sources(self, document: Json) -> dict[str, str]:
        """Return a mapping from each path or URL that `document` (a `_source`) references to its raw field value."""
        values = (str(value) for value in extract_field_values(document, self.field) if type(value) in (str, int))
        return {self._resolve_source(value.strip()): value for value in values if value.strip()}

    def _resolve_source(self, value: str) -> str:
        if is_url(value) or find_source_error(value):
            return value
        return self._resolve_url(value) if is_url(self.url_prefix) else self._resolve_path(value)

    def _resolve_url(self, value: str) -> str:
        if value.startswith("//"):
            return f"{urlsplit(self.url_prefix).scheme}:{value}"
        # A prefix such as ".../image?id=" takes no separator.
        separator = "/" if self.url_prefix[-1].isalnum() else ""
        return self.url_prefix + separator + value.lstrip("/")

    def _resolve_path(self, value: str) -> str:
        path = unquote(urlsplit(value).path) if value.startswith("file://") else value
        if self.url_prefix and not path.startswith(self.url_prefix + "/"):
            path = f"{self.url_prefix}/{path}"
        elif self.directories and not path.startswith("/"):
            path = f"{self.directories[0]}/{path}"
        return os.path.normpath(path)


def extract_field_values(node: Any, field_path: str) -> Iterator[Any]:
    """Yield the values at the dotted `field_path`, traversing lists, objects and keys that contain dots.

    >>> list(extract_field_values({"a": [{"b": ["x", "y"]}, {"c": 1}], "a.b": "z"}, "a.b"))
    ['x', 'y', 'z']
    """
    if isinstance(node, list):
        for item in node:
            yield from extract_field_values(item, field_path)
    elif not field_path:
        yield node
    elif isinstance(node, dict):
        for key, value in node.items():
            if field_path == key or field_path.startswith(f"{key}."):
                yield from extract_field_values(value, field_path[len(key) + 1 :])


def save_attachment(store: Store, attachment: Attachment) -> None:
    """Store `attachment`, creating the `assets` index if the library does not exist yet."""
    create_index(store.engine, store.assets.index, load_index_definition("assets"))
    store.open_state_store(_STATE_KEY).put_documents({_STATE_KEY: attachment.to_state_document()}, refresh=True)


def delete_attachment(store: Store) -> None:
    store.open_state_store(_STATE_KEY).delete_documents([_STATE_KEY], refresh=True)


def load_attachment(store: Store) -> Attachment | None:
    """Return the attachment of the library, or None if it has none or does not exist."""
    try:
        document = store.open_state_store(_STATE_KEY).get_document(_STATE_KEY)
    except EngineError as error:
        if error.status != 404:
            raise
        return None
    return Attachment.from_state_document(document, store.name) if document else None


def list_attachments(engine: Engine, retry_timeout: float | None = None) -> list[Attachment]:
    """Return the attachments of all libraries in the cluster, ordered by library name."""
    body = {"query": {"term": {"note": _STATE_KEY}}, "size": _MAX_ATTACHMENTS}
    response = engine.send_request("POST", f"/{ASSET_INDEX_PATTERN}/_search", body, retry_timeout=retry_timeout)
    documents = {parse_library_name(hit["_index"]): hit["_source"]["value"] for hit in response["hits"]["hits"]}
    return [Attachment.from_state_document(documents[library], library) for library in sorted(documents)]
