"""The indexer's representation of a source: a directory, a manifest or an attached index."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from scenefind.schemas.assets import MANIFEST_ORIGIN_PREFIX, Asset
from scenefind.schemas.json_types import Json

if TYPE_CHECKING:
    from scenefind.media.remote import AccessPolicy


class ListingEntry(NamedTuple):
    """One file or URL as its source lists it. The fields have the same meaning as in `Asset`."""

    source: str
    version: str
    size: int | None = None
    inode: int | None = None
    root: str | None = None
    mount: str | None = None
    sidecars: Sequence[str] = ()
    owner: str | None = None
    listing_metadata: Mapping[str, Any] = {}
    id: str | None = None
    """The id that the user specified, if any."""
    reason: str | None = None
    """Why the listed value is invalid. Such an entry is stored as a failed asset, and never read."""


@dataclass
class Listing:
    """The current contents of a source. Assets in `scope` that are not in `entries` are removed."""

    origin: str
    scope: Json
    """A query that matches the assets of this source."""
    entries: list[ListingEntry] = field(default_factory=list)
    skipped_count: int = 0
    warnings: list[str] = field(default_factory=list)
    access_policy: AccessPolicy | None = None
    """What workers may read for this origin. None for directories, where they read the listed files."""
    missing_paths: dict[str, Json] = field(default_factory=dict)
    """Paths that do not exist, each with a query for its assets. A path without assets is an error, not offline."""
    renamed_sources: dict[str, str] = field(default_factory=dict)
    """The source of an entry, by each other path under which its file may be stored."""

    @property
    def name(self) -> str:
        """The name of the source in messages."""
        return self.origin.removeprefix(MANIFEST_ORIGIN_PREFIX)

    def verify_deletion(self, asset: Asset) -> bool:
        """Return whether there is evidence that `asset` was deleted, other than its absence from `entries`."""
        return False

    def get_retention_reason(self, asset: Asset) -> str | None:
        """Return why the unlisted `asset` may still exist, or None to remove it. "" retains it without a warning."""
        return None


def format_file_fingerprint(status: os.stat_result) -> str:
    """Return "SIZE:MTIME_NS". A local file's version starts with this, and "|" precedes each further component."""
    return f"{status.st_size}:{status.st_mtime_ns}"


def extract_file_fingerprint(version: str) -> str:
    """Return the component of a local file's `version` that `format_file_fingerprint` produced."""
    return version.partition("|")[0]
