"""The labeled tasks and their libraries, and the metrics of a ranking."""

from pathlib import Path

from bench.common import read_json_lines
from scenefind import Library
from scenefind.query.rerank import ScoredHit
from scenefind.schemas.json_types import Json
from scenefind.schemas.search import SearchRequest, TextQuery
from scenefind.training.metrics import summarize_ranks

DEPTH = 100


class LabeledData:
    """A directory with one subdirectory of media for each library, and tasks/*.jsonl."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory.resolve()
        self._libraries: dict[str, Library] = {}

    def get_library(self, name: str) -> Library:
        """Return the library `name`. The first call indexes the subdirectory of that name."""
        if name not in self._libraries:
            self._libraries[name] = Library(name)
            self._libraries[name].index(self.directory / name)
        return self._libraries[name]

    def read_task(self, name: str) -> list[Json]:
        return read_json_lines(self.directory / "tasks" / f"{name}.jsonl")


def rank_candidates(library: Library, text: str, *, sentence_only: bool = False) -> list[ScoredHit]:
    return library.searcher.rank_candidates(SearchRequest(TextQuery(text, sentence_only), limit=DEPTH))


def list_judged_names(row: Json, scored_hits: list[ScoredHit]) -> list[str]:
    """Return the distinct file names of the best `DEPTH` hits, except those that the task's `row` ignores."""
    names = dict.fromkeys(Path(item.hit.path).name for item in scored_hits[:DEPTH])
    return [name for name in names if name not in row.get("ignore", ())]


def list_relevant_ranks(row: Json, scored_hits: list[ScoredHit]) -> list[int]:
    return [rank for rank, name in enumerate(list_judged_names(row, scored_hits), 1) if name in row["relevant"]]


def compute_metrics(rows: list[Json], rankings: list[list[ScoredHit]]) -> dict[str, float]:
    pairs = zip(rows, rankings, strict=True)
    return summarize_ranks([(list_relevant_ranks(row, hits), len(row["relevant"])) for row, hits in pairs], DEPTH)
