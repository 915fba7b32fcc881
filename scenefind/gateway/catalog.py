"""Lists the attached indices, and the names by which a search can address them."""

import asyncio
import logging
import math
import time
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase

from scenefind.engine.client import Engine
from scenefind.errors import EngineError, ScenefindError
from scenefind.storage.attachments import Attachment, list_attachments

_MAX_AGE_SECONDS = 2
_REFRESH_TIMEOUT = 2
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class AttachedIndex:
    """An attachment with the current names and size of its index."""

    attachment: Attachment
    names: frozenset[str]
    """The attached name, the indices that it resolves to, and all their aliases."""
    document_count: int

    def matches_target(self, target: str) -> bool:
        """Return whether the index expression `target` may include this index.

        False positives are harmless, because the cluster resolves `target` in each later query.
        """
        return any(self._matches_pattern(pattern) for pattern in (target or "*").split(","))

    def _matches_pattern(self, pattern: str) -> bool:
        if pattern in self.names or pattern == "_all":
            return True
        return "*" in pattern and any(fnmatchcase(name, pattern) for name in self.names)


class AttachmentCatalog:
    """A cache of the attached indices. Only a search refreshes it, so an idle gateway sends no requests."""

    def __init__(self, engine: Engine) -> None:
        self.last_error: str | None = None
        """The error message of the latest refresh, if it failed."""
        self._engine = engine
        self._attached_indices: list[AttachedIndex] = []
        self._refresh_time = -math.inf
        self._refresh_task: asyncio.Task[None] | None = None

    async def get_attached_indices(self) -> list[AttachedIndex]:
        """Return the attached indices. If a refresh fails or is slow, return the previous list."""
        age = time.monotonic() - self._refresh_time
        # The refresh starts early, so under steady traffic no request has to wait for it.
        if age > _MAX_AGE_SECONDS / 2 and not self._refresh_task:
            self._refresh_task = asyncio.create_task(self._refresh_indices())
        if age > _MAX_AGE_SECONDS and self._refresh_task:
            await asyncio.wait([self._refresh_task], timeout=_REFRESH_TIMEOUT if self._attached_indices else None)
        return self._attached_indices

    async def _refresh_indices(self) -> None:
        try:
            self._attached_indices = await asyncio.to_thread(self._fetch_indices)
            self.last_error = None
        except ScenefindError as error:
            if self.last_error != str(error):
                _log.warning("The attached indices cannot be listed: %s", error)
            self.last_error = str(error)
        finally:
            self._refresh_time = time.monotonic()
            self._refresh_task = None

    def _fetch_indices(self) -> list[AttachedIndex]:
        return [self._describe_index(attachment) for attachment in list_attachments(self._engine, retry_timeout=0)]

    def _describe_index(self, attachment: Attachment) -> AttachedIndex:
        names = {attachment.index, *attachment.index.split(",")}
        document_count = 0
        # If scenefind's account cannot read the index, searches that use the attached name still work.
        with suppress(EngineError):
            document_count = self._engine.send_request("GET", f"{attachment.request_path}/_count", retry_timeout=0)[
                "count"
            ]
            # `_alias` would omit the aliases on which the account has no privileges.
            params = {"filter_path": "*.aliases,*.settings.index.uuid"}
            indices = self._engine.send_request("GET", attachment.request_path, params=params, retry_timeout=0)
            for index_name, definition in indices.items():
                names |= {index_name, *definition.get("aliases", ())}
        return AttachedIndex(attachment, frozenset(names), document_count)
