"""Small documents of library-wide state that processes share. They are stored in the `assets` index."""

from collections.abc import Iterable, Iterator, Mapping
from hashlib import sha256

from scenefind.engine.client import Engine
from scenefind.schemas.json_types import Json
from scenefind.storage.mappings import get_documents

_PAGE_SIZE = 200


class StateStore:
    """A key-value store of JSON objects in the namespace `family` (stored as "note"). The last write wins."""

    def __init__(self, engine: Engine, index: str, family: str) -> None:
        self._engine = engine
        self._index = index
        self._family = family

    def get_document(self, key: str) -> Json | None:
        return self.get_documents([key]).get(key)

    def get_documents(self, keys: Iterable[str]) -> dict[str, Json]:
        """Return the documents of those `keys` that exist. The read is real-time: it needs no refresh."""
        hits = get_documents(self._engine, self._index, map(self._build_id, keys))
        return {hit["_source"]["key"]: hit["_source"]["value"] for hit in hits.values()}

    def put_documents(self, documents: Mapping[str, Json], refresh: bool = False) -> None:
        """Create or replace `documents`. With `refresh`, `scan_documents` returns them immediately."""
        sources = (
            {"id": self._build_id(key), "note": self._family, "key": key, "value": document}
            for key, document in documents.items()
        )
        actions = (({"index": {"_index": self._index, "_id": source["id"]}}, source) for source in sources)
        self._engine.write_bulk(actions, refresh)

    def delete_documents(self, keys: Iterable[str], refresh: bool = False) -> None:
        actions = (({"delete": {"_index": self._index, "_id": self._build_id(key)}}, None) for key in keys)
        self._engine.write_bulk(actions, refresh)

    def scan_documents(self) -> Iterator[tuple[str, Json]]:
        """Yield each (key, document) of the family, as of the last refresh."""
        body = {"query": {"term": {"note": self._family}}, "size": _PAGE_SIZE}
        for hit in self._engine.scan_hits(self._index, body, "id"):
            yield hit["_source"]["key"], hit["_source"]["value"]

    def _build_id(self, key: str) -> str:
        return f"note:{self._family}:{sha256(key.encode()).hexdigest()[:32]}"
