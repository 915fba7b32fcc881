"""The request and the result of a search."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path
from typing import Any

from scenefind.errors import InputError
from scenefind.schemas.media_types import MediaKind

MAX_HITS = 1000

Box = tuple[float, float, float, float]
"""Left, top, right and bottom, as fractions of the image size."""


@dataclass(frozen=True)
class Filters:
    """Restricts the assets that are searched. `after` and `before` include the year, month or day that they name."""

    kind: str | None = None
    folder: str | Path | None = None
    after: str | date | None = None
    before: str | date | None = None
    metadata: Mapping[str, str | Sequence[str]] = field(default_factory=dict)
    """If a name, such as `keyword`, maps to a list, an asset must have every value in the list."""
    owners: Sequence[str] | None = None
    """Ids of documents in an attached index. Only their media are searched, so an empty list matches nothing."""

    def list_metadata_pairs(self) -> list[tuple[str, str]]:
        """Return `metadata` as (name, value) pairs, with one pair for each item of a list."""
        return [
            (name, str(value))
            for name, values in self.metadata.items()
            for value in (values if isinstance(values, list | tuple) else [values])
        ]


@dataclass(frozen=True)
class TextQuery:
    """A search by a sentence."""

    text: str
    sentence_only: bool = False
    """Whether to skip parsing and match one vector for the sentence. It is the baseline in evaluations."""


@dataclass(frozen=True)
class ImageQuery:
    """A search by an image that need not be indexed."""

    image: str | Path | bytes
    """A path, or the content of the file."""


@dataclass(frozen=True)
class AssetQuery:
    """A search by an indexed photo, or by the frame of an indexed video that is nearest to `time` in seconds."""

    asset_id: str
    time: float = 0


type Query = TextQuery | ImageQuery | AssetQuery


@dataclass(frozen=True)
class SearchRequest:
    """The input of the search pipeline."""

    query: Query
    filters: Filters = field(default_factory=Filters)
    limit: int = 10
    """The maximum number of hits. The interfaces call it `k`."""
    apply_threshold: bool = True

    def __post_init__(self) -> None:
        if not 1 <= self.limit <= MAX_HITS:
            raise InputError(f"k must be from 1 to {MAX_HITS:,}, not {self.limit}.")


@dataclass(frozen=True)
class Match:
    """The best match of one fragment. The score of a negated fragment is the confidence that it is absent."""

    text: str
    score: float
    box: Box | None = None
    time: float | None = None
    negated: bool = False

    def to_json(self) -> dict[str, Any]:
        negated = self.negated or None
        return _omit_nulls(
            {"text": self.text, "score": self.score, "box": self.box, "time": self.time, "negated": negated}
        )


@dataclass(frozen=True)
class Hit:
    """A photo, or one moment of a video."""

    id: str
    path: str
    kind: MediaKind
    score: float
    start: float | None = None
    end: float | None = None
    time: float | None = None
    """The time of the moment's best frame, in seconds."""
    fragments: tuple[Match, ...] = ()
    owner: str | None = None

    def to_json(self) -> dict[str, Any]:
        document = {
            "id": self.id,
            "path": self.path,
            "kind": self.kind,
            "score": self.score,
            "start": self.start,
            "end": self.end,
            "time": self.time,
            "fragments": tuple(match.to_json() for match in self.fragments),
            "owner": self.owner,
        }
        return _omit_nulls(document)


@dataclass(frozen=True)
class Result:
    """The hits of one search, best first."""

    query: str
    hits: list[Hit]

    def to_json(self) -> dict[str, Any]:
        """Return the JSON of the CLI and the HTTP API. Keys that do not apply are omitted."""
        return {"query": self.query, "hits": [hit.to_json() for hit in self.hits]}


def _omit_nulls(document: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in document.items() if value is not None}


def parse_metadata_filters(texts: Iterable[str]) -> dict[str, list[str]]:
    """Parse NAME=VALUE texts into a value for `Filters.metadata`."""
    values_by_name: dict[str, list[str]] = {}
    for text in texts:
        name, separator, value = text.partition("=")
        if not separator:
            raise InputError(f"`where` takes NAME=VALUE, such as make=Canon, not {text!r}.")
        values_by_name.setdefault(name, []).append(value)
    return values_by_name
