"""Reads and caches fragment sets, and records the phrases that lack one. It never builds a set."""

import threading
import time
from collections.abc import Iterable, Mapping

from cachetools import TTLCache

from scenefind.schemas.fragment_set import TAUGHT_SOURCE, FragmentSet, build_set_key
from scenefind.schemas.parsed_query import ParsedQuery
from scenefind.storage.store import Store

_MAX_SET_AGE_SECONDS = 7 * 24 * 3600
_SET_TTL_SECONDS = 300
_SET_CACHE_BYTES = 32 * 2**20
_PINNED_TTL_SECONDS = 1800
_PINNED_CACHE_BYTES = 64 * 2**20
_TAUGHT_TTL_SECONDS = 2
_ENTRY_OVERHEAD_BYTES = 500
_MAX_REQUESTED_PHRASES = 500


class SetCache:
    """The fragment sets of one library. They depend on the encoder and not on W, so they are stored per encoder."""

    def __init__(self, store: Store, encoder_id: str) -> None:
        self.set_store = store.open_state_store(f"set:{encoder_id}")
        self.name_store = store.open_state_store("taught")
        self._store = store
        self._has_current_keys = False
        self._set_by_key: TTLCache[str, FragmentSet | None] = TTLCache(
            _SET_CACHE_BYTES, _SET_TTL_SECONDS, getsizeof=_estimate_set_bytes
        )
        self._pinned_sets: TTLCache[ParsedQuery, dict[str, FragmentSet]] = TTLCache(
            _PINNED_CACHE_BYTES, _PINNED_TTL_SECONDS, getsizeof=_estimate_pinned_bytes
        )
        # The load time and the sets are one tuple, so that threads read and replace them together.
        self._taught_snapshot: tuple[float, dict[str, FragmentSet]] = (-_TAUGHT_TTL_SECONDS, {})
        self._requested_phrases: dict[str, str] = {}
        self._lock = threading.Lock()

    def get_taught_sets(self) -> dict[str, FragmentSet]:
        """Return the sets that users taught by example, by key. They are never pinned, so a new one applies at once."""
        taught_sets = sorted(self._load_taught_sets().values(), key=lambda taught_set: taught_set.built_at)
        return {build_set_key(taught_set.phrase): taught_set for taught_set in taught_sets}

    def get_query_sets(self, parsed: ParsedQuery) -> dict[str, FragmentSet]:
        """Return the usable sets for the fragments of `parsed`, by key.

        A repeated query is pinned to the sets that it first had, so that a new set does not reorder its pages.
        """
        current_sets = self._get_usable_sets(parsed.all_fragments)
        with self._lock:
            pinned_sets = self._pinned_sets.get(parsed, current_sets)
            self._pinned_sets[parsed] = pinned_sets  # Restarts the TTL.
        return pinned_sets

    def take_requested_phrases(self) -> Mapping[str, str]:
        """Return the phrases, by key, that were queried since the last call and have no set or an expired one."""
        with self._lock:
            phrases, self._requested_phrases = self._requested_phrases, {}
        return phrases

    def invalidate_set(self, key: str) -> None:
        """Make the next query read the set `key`, and all taught sets, from the engine."""
        with self._lock:
            self._set_by_key.pop(key, None)
            self._taught_snapshot = (-_TAUGHT_TTL_SECONDS, {})

    def migrate_taught_keys(self) -> None:
        """Move each taught set whose stored key is not its current `build_set_key`. Call it before writing any set.

        Version 0.2.0 stored "glasses" under "glass", where the set for "glass" would overwrite it.
        """
        if self._has_current_keys:
            return
        name_documents = dict(self.name_store.scan_documents())
        # A name keeps its set when the library moves to another encoder, so the sets of all encoders are checked.
        body = {"query": {"prefix": {"note": "set:"}}, "_source": ["note", "key", "value.phrase", "value.source"]}
        hits = self._store.engine.scan_hits(self._store.assets.index, body, "id") if name_documents else ()
        outdated_keys = [
            (document["note"], document["key"], current_key)
            for document in (hit["_source"] for hit in hits)
            if document["value"]["source"] == TAUGHT_SOURCE
            and document["key"] in name_documents
            and (current_key := build_set_key(document["value"]["phrase"])) != document["key"]
        ]
        for family, stored_key, current_key in outdated_keys:
            set_store = self._store.open_state_store(family)
            if set_document := set_store.get_document(stored_key):
                self.name_store.put_documents({current_key: name_documents[stored_key]}, refresh=True)
                set_store.put_documents({current_key: set_document})
        for family, stored_key, _ in outdated_keys:
            self.name_store.delete_documents([stored_key], refresh=True)
            self._store.open_state_store(family).delete_documents([stored_key], refresh=True)
            self.invalidate_set(stored_key)
        self._has_current_keys = True

    def _load_taught_sets(self) -> dict[str, FragmentSet]:
        """Return the taught sets by their stored key. Only new and changed sets are fetched."""
        loaded_at, taught_sets = self._taught_snapshot
        if time.monotonic() - loaded_at > _TAUGHT_TTL_SECONDS:
            name_documents = dict(self.name_store.scan_documents())
            taught_sets = {
                key: taught_set
                for key, taught_set in taught_sets.items()
                if taught_set.built_at == name_documents.get(key, {}).get("built")
            }
            for key, document in self.set_store.get_documents(name_documents.keys() - taught_sets).items():
                taught_sets[key] = FragmentSet.from_state_document(document)
            self._taught_snapshot = (time.monotonic(), taught_sets)
        return taught_sets

    def _get_usable_sets(self, phrases: Iterable[str]) -> dict[str, FragmentSet]:
        phrase_by_key = {key: phrase for phrase in phrases if (key := build_set_key(phrase))}
        with self._lock:
            set_by_key = {key: self._set_by_key[key] for key in phrase_by_key if key in self._set_by_key}
        if missing_phrases := {key: phrase for key, phrase in phrase_by_key.items() if key not in set_by_key}:
            set_by_key |= self._fetch_sets(missing_phrases)
        return {
            key: fragment_set for key, fragment_set in set_by_key.items() if fragment_set and fragment_set.is_usable
        }

    def _fetch_sets(self, phrase_by_key: Mapping[str, str]) -> dict[str, FragmentSet | None]:
        """Fetch and cache the sets of these phrases, and request a build of those that are missing or expired."""
        set_by_key: dict[str, FragmentSet | None] = dict.fromkeys(phrase_by_key)
        for key, document in self.set_store.get_documents(phrase_by_key.keys()).items():
            # A set that was stored under an outdated key belongs to another phrase.
            if build_set_key(document["phrase"]) == key:
                set_by_key[key] = FragmentSet.from_state_document(document)
        with self._lock:
            self._set_by_key.update(set_by_key)
            for key, fragment_set in set_by_key.items():
                needs_build = not fragment_set or time.time() - fragment_set.built_at > _MAX_SET_AGE_SECONDS
                if needs_build and len(self._requested_phrases) < _MAX_REQUESTED_PHRASES:
                    self._requested_phrases[key] = phrase_by_key[key]
        return set_by_key


def _estimate_set_bytes(fragment_set: FragmentSet | None) -> int:
    return _ENTRY_OVERHEAD_BYTES + (fragment_set.members.nbytes if fragment_set else 0)


def _estimate_pinned_bytes(set_by_key: Mapping[str, FragmentSet]) -> int:
    return _ENTRY_OVERHEAD_BYTES + sum(map(_estimate_set_bytes, set_by_key.values()))
