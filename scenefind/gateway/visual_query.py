"""The query that a clause matches against images and videos."""

from dataclasses import dataclass

from scenefind.schemas.search import ImageQuery, Query, TextQuery


@dataclass(frozen=True)
class VisualQuery:
    """Either a normalized `text` or the bytes of an `image` file."""

    text: str = ""
    image: bytes = b""

    def to_search_query(self) -> Query:
        return ImageQuery(self.image) if self.image else TextQuery(self.text)
