"""Data types for decoded media and its metadata."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from PIL.Image import Image

MediaKind = Literal["photo", "video"]


@dataclass(frozen=True)
class Metadata:
    """The merged metadata of a file and its sidecars."""

    captions: tuple[str, ...] = ()
    keywords: tuple[str, ...] = ()
    taken: str | None = None
    """The capture time in the camera's local time, as YYYY-MM-DDTHH:MM:SS."""
    fields: dict[str, str] = field(default_factory=dict)

    def to_json(self) -> dict[str, Any]:
        """Return the non-empty values. They are stored, and hashed into a manifest entry's version."""
        document = {"captions": self.captions, "keywords": self.keywords, "taken": self.taken, "fields": self.fields}
        return {key: value for key, value in document.items() if value}


@dataclass(frozen=True)
class MediaInfo:
    """The properties that are read without decoding: the upright size in pixels, and a video's duration in seconds."""

    kind: MediaKind
    width: int
    height: int
    duration: float | None = None
    metadata: Metadata = field(default_factory=Metadata)
    warnings: tuple[str, ...] = ()
    """Problems that do not prevent indexing, such as a corrupt sidecar."""


@dataclass(frozen=True)
class Frame:
    """An upright 8-bit sRGB video frame, and its playback time in seconds."""

    time: float
    image: Image


@dataclass(frozen=True)
class Shot:
    """A time range of a video without a cut, in seconds, and its representative frames."""

    start: float
    end: float
    frames: tuple[Frame, ...]
