"""Enforces the request limits of a web image search API across all processes of a library."""

import math
import time
from dataclasses import dataclass

from scenefind.errors import SourceError
from scenefind.storage.state_store import StateStore

SECONDS_PER_DAY = 24 * 3600


@dataclass(frozen=True, kw_only=True)
class RateLimits:
    """The limits of one API."""

    search_interval: float
    """The minimum number of seconds between searches."""
    daily_search_limit: int = 100_000
    thumbnail_interval: float = 0
    """Seconds by which each thumbnail request delays the next search."""
    daily_thumbnail_limit: float = math.inf


class RateLimiter:
    """Tracks the requests to one API in the document `source_name` of `state_store`.

    The document has the earliest time of the `next` search, and the `count` of searches and the `thumbnail_count`
    `since` the start of the current 24-hour window. `backoff_hint` is appended to the error during a backoff.
    """

    def __init__(self, source_name: str, limits: RateLimits, state_store: StateStore, backoff_hint: str = "") -> None:
        self._source_name = source_name
        self._limits = limits
        self._state_store = state_store
        self._backoff_hint = backoff_hint

    def wait_for_search(self, thumbnail_count: int) -> None:
        """Reserve one search that may need `thumbnail_count` thumbnail requests, and sleep until it is allowed.

        Raises `SourceError` if a daily limit would be exceeded, or if the delay is longer than the regular interval.
        """
        name, limits = self._source_name, self._limits
        state = self._load_state()
        delay = max(state["next"] - time.time(), 0)
        if state["count"] >= limits.daily_search_limit:
            raise SourceError(f"{name}'s daily limit of {limits.daily_search_limit:,} searches is reached")
        if state["thumbnail_count"] + thumbnail_count > limits.daily_thumbnail_limit:
            raise SourceError(
                f"another set would exceed {name}'s daily limit of {limits.daily_thumbnail_limit:,} thumbnail requests"
            )
        if delay > max(limits.search_interval, thumbnail_count * limits.thumbnail_interval):
            raise SourceError(f"requests to {name} are suspended for another {delay:.0f} seconds{self._backoff_hint}")
        self._save_state(state | {"next": time.time() + delay + limits.search_interval, "count": state["count"] + 1})
        time.sleep(delay)

    def record_thumbnail_requests(self, count: int) -> None:
        """Add `count` requests to the daily total, and delay the next search accordingly."""
        state = self._load_state()
        next_search_time = max(state["next"], time.time() + count * self._limits.thumbnail_interval)
        self._save_state(state | {"next": next_search_time, "thumbnail_count": state["thumbnail_count"] + count})

    def start_backoff(self, seconds: float) -> None:
        """Allow no search for `seconds`."""
        self._save_state(self._load_state() | {"next": time.time() + seconds})

    def _load_state(self) -> dict[str, float]:
        document = self._state_store.get_document(self._source_name) or {}
        state = {"next": 0, "since": 0, "count": 0, "thumbnail_count": 0} | document
        if time.time() - state["since"] >= SECONDS_PER_DAY:
            return state | {"since": time.time(), "count": 0, "thumbnail_count": 0}
        return state

    def _save_state(self, state: dict[str, float]) -> None:
        self._state_store.put_documents({self._source_name: state})
