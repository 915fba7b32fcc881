"""The path and query parameters that several routes share."""

from typing import Annotated

from fastapi import Path, Query
from pydantic import BaseModel, Field

from scenefind.schemas.search import MAX_HITS, Filters, parse_metadata_filters

AssetIdParameter = Annotated[str, Path(alias="id")]
LibraryParameter = Annotated[str | None, Query(alias="library")]


class FilterParameters(BaseModel):
    """The query parameters that select a library and filter its assets."""

    library: str | None = None
    k: int = Field(10, description=f"The most hits to return, up to {MAX_HITS:,}")
    kind: str | None = Field(None, description="photo or video")
    folder: str | None = None
    after: str | None = Field(None, description="Taken in or after this year, month or day")
    before: str | None = Field(None, description="Taken in or before this year, month or day")
    where: list[str] = Field([], max_length=32, description="NAME=VALUE, such as make=Canon")

    def build_filters(self) -> Filters:
        metadata = parse_metadata_filters(self.where)
        return Filters(kind=self.kind, folder=self.folder, after=self.after, before=self.before, metadata=metadata)
