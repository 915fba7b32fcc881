"""The record of one indexed file or URL, and the report of an indexing run."""

from dataclasses import dataclass, field
from typing import Any, Literal

from scenefind.redaction import SecretUrl, redact_text, redact_url
from scenefind.schemas.media_types import MediaKind

type AssetState = Literal["pending", "done", "failed"]

DIRECTORY_ORIGIN = "folder"
MANIFEST_ORIGIN_PREFIX = "manifest:"
ATTACHED_ORIGIN_PREFIX = "index:"
MAX_ALWAYS_HASHED_BYTES = 64 * 2**20
"""A larger file is served without hashing if it has the indexed inode, size and mtime."""


@dataclass
class Asset:
    """One document of the `assets` index."""

    id: str
    source: str
    """An absolute path, or a URL with its secrets masked. It is safe to show; `location` is not."""
    origin: str = DIRECTORY_ORIGIN
    """The source that lists it: "folder", "manifest:PATH" or "index:NAME"."""
    version: str = ""
    """Changes when the bytes or the metadata may have changed. If it is empty, the next run reads the file again."""
    state: AssetState = "pending"
    owner: str | None = None
    """The id of the user's document, in an attached library."""
    listing_metadata: dict[str, Any] = field(default_factory=dict)
    """`captions`, `keywords`, `taken` and `fields` from the listing, as opposed to those in the file."""
    sidecars: list[str] = field(default_factory=list)
    root: str | None = None
    mount: str | None = None
    """The mount point or symlink, at or under `root`, that it was reached through. A mount point ends in "/"."""
    inode: int | None = None
    size: int | None = None

    content_hash: str | None = None
    """SHA-256 of the bytes, or None until they have been read."""
    kind: MediaKind | None = None
    width: int | None = None
    height: int | None = None
    duration: float | None = None
    captions: list[str] = field(default_factory=list)
    keywords: list[str] = field(default_factory=list)
    taken: str | None = None
    fields: dict[str, str] = field(default_factory=dict)
    labels: dict[str, str] = field(default_factory=dict)
    """Facets that `classify` stored. They filter like `fields`."""

    attempts: int = 0
    reason: str | None = None
    has_stale_rows: bool = False
    """Whether rows of an earlier version may still be in the `vectors` index."""
    revision: tuple[int, int] | None = None
    """The engine's sequence number and primary term when this copy was read. None if it is not stored yet."""

    secret_url: SecretUrl | None = None
    """The complete URL, if it differs from `source`. It is derived from the `source` argument."""

    def __post_init__(self) -> None:
        if (redacted := redact_url(self.source)) != self.source:
            self.source, self.secret_url = redacted, SecretUrl(self.source)
        elif self.secret_url and str(self.secret_url) != self.source:
            self.secret_url = None

    @property
    def location(self) -> str:
        """The path or complete URL, to read the media from and to compare with a listing."""
        return self.secret_url.reveal_url() if self.secret_url else self.source

    @property
    def sequence_number(self) -> int:
        """The engine's sequence number, which increases with every write and versions the asset's rows."""
        return self.revision[0] if self.revision else 0


@dataclass(frozen=True)
class IndexFailure:
    """A file that could not be indexed. URL secrets are masked, because failures are written to logs and email."""

    path: str
    reason: str

    def __post_init__(self) -> None:
        object.__setattr__(self, "path", redact_url(self.path))
        object.__setattr__(self, "reason", redact_text(self.reason))

    def to_json(self) -> dict[str, str]:
        return {"path": self.path, "reason": self.reason}


class FileWarning(str):
    """An entry of `IndexReport.warnings` about a file, symlink or column of a source that was listed completely."""


@dataclass
class IndexReport:
    """The result of an indexing run. Each file counts once. The assets of a source in `warnings` were retained."""

    added: int = 0
    updated: int = 0
    moved: int = 0
    removed: int = 0
    unchanged: int = 0
    skipped: int = 0
    failed: list[IndexFailure] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def has_source_warnings(self) -> bool:
        """Return whether a source could not be listed completely."""
        return not all(isinstance(warning, FileWarning) for warning in self.warnings)

    def to_json(self) -> dict[str, Any]:
        """Return what `index --json` prints."""
        return {
            "added": self.added,
            "updated": self.updated,
            "moved": self.moved,
            "removed": self.removed,
            "unchanged": self.unchanged,
            "skipped": self.skipped,
            "failed": [failure.to_json() for failure in self.failed],
            "warnings": list(self.warnings),
        }

    def __add__(self, other: "IndexReport") -> "IndexReport":
        return IndexReport(**{name: value + getattr(other, name) for name, value in vars(self).items()})
