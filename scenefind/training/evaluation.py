"""Evaluates a library's ranking on the user's labeled queries, with and without the reranker."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from scenefind.errors import InputError
from scenefind.query.parsing.normalization import normalize_query
from scenefind.query.rerank import ScoredHit
from scenefind.query.searcher import Searcher
from scenefind.query.selection import apply_threshold
from scenefind.schemas.json_types import Json
from scenefind.schemas.search import SearchRequest, TextQuery
from scenefind.storage.store import Store
from scenefind.system.console import console
from scenefind.text.tables import TableRow, format_cell, read_table
from scenefind.training.asset_resolver import AssetResolver
from scenefind.training.judgments import (
    AMBIGUOUS_GRADE_HEADERS,
    find_grade_header,
    get_cells,
    has_grades,
    parse_grade,
    remove_column,
    select_relevant_values,
)
from scenefind.training.metrics import summarize_ranks
from scenefind.training.progress_bar import track_progress

_COLUMN_ALIASES = {
    "query": ["queries", "sentence", "text", "caption", "search"],
    "relevant": ["path", "paths", "file", "files", "filename", "image"],
    "id": ["ids"],
    "ignore": ["ignored"],
}
_MAX_GRADE = 4


@dataclass
class LabeledQuery:
    """A query and its relevant assets. With no `relevant_ids`, the expected result is empty."""

    text: str
    relevant_ids: set[str] = field(default_factory=set)
    ignored_ids: set[str] = field(default_factory=set)
    """These assets are removed from the ranking before ranks are computed."""


def evaluate_queries(store: Store, searcher: Searcher, path: str | Path, depth: int = 100) -> Json:
    """Return R@K, mAP, NDCG and mean rank over the top `depth` hits of the labeled queries in the file `path`.

    Of the queries with no relevant asset, the report has the count (`absent`) and the percentage for which no hit
    passes the threshold (`empty`).
    """
    searcher.get_context()  # Raises `NotFoundError` for a missing library, before the file is read.
    queries = read_labeled_queries(Path(path), AssetResolver(store, Path(path)))
    ranks_by_mode: defaultdict[str, list[tuple[list[int], int]]] = defaultdict(list)
    absent_count = empty_count = 0
    for query in track_progress(queries, "Evaluating"):
        if not query.relevant_ids:
            absent_count += 1
            if not apply_threshold(searcher.rank_candidates(SearchRequest(TextQuery(query.text), limit=depth))):
                empty_count += 1
            continue
        modes = {"reranked": TextQuery(query.text), "sentence_only": TextQuery(query.text, sentence_only=True)}
        for mode, text_query in modes.items():
            scored_hits = searcher.rank_candidates(SearchRequest(text_query, limit=depth))
            ranks_by_mode[mode].append((_find_relevant_ranks(scored_hits, query, depth), len(query.relevant_ids)))

    report: Json = {"queries": len(queries), "depth": depth}
    report |= {mode: summarize_ranks(ranks, depth) for mode, ranks in ranks_by_mode.items()}
    if absent_count:
        report |= {"absent": absent_count, "empty": round(100 * empty_count / absent_count, 1)}
    return report


def _find_relevant_ranks(scored_hits: Iterable[ScoredHit], query: LabeledQuery, depth: int) -> list[int]:
    """Return the 1-based ranks of the relevant assets among the top `depth` distinct assets."""
    distinct_ids = dict.fromkeys(scored_hit.hit.id for scored_hit in scored_hits)
    ranked_ids = [asset_id for asset_id in distinct_ids if asset_id not in query.ignored_ids]
    return [rank for rank, asset_id in enumerate(ranked_ids[:depth], 1) if asset_id in query.relevant_ids]


def read_labeled_queries(path: Path, resolver: AssetResolver) -> list[LabeledQuery]:
    """Read the table at `path`. Rows with the same query are merged, so a table can have one relevant file per row.

    A row whose files all have a grade of 0 or less is skipped: it does not imply that its query has no match.
    """
    rows = list(read_table(path, _COLUMN_ALIASES, ["query"]))
    if has_grades(rows, "relevant") and not _has_numeric_relevant_ids(rows, resolver):
        grade_header: str | None = "relevant"
    else:
        grade_header = find_grade_header(rows, AMBIGUOUS_GRADE_HEADERS)
    ungraded_rows = [remove_column(row, grade_header) for row in rows]
    # If there is a column of relevant files, `id` identifies the query and not an asset.
    file_column = "relevant" if any("relevant" in row.values for row in ungraded_rows) else "id"
    if not any(file_column in row.values for row in ungraded_rows):
        _check_missing_file_column(rows, resolver, grade_header)

    queries: dict[str, LabeledQuery] = {}
    for row, ungraded_row in zip(rows, ungraded_rows, strict=True):
        relevant_cells = select_relevant_values(row, file_column, grade_header)
        if file_column in ungraded_row.values and not relevant_cells and "ignore" not in row.values:
            continue
        try:
            text = row.get_text("query") or ""
            query = queries.setdefault(normalize_query(text), LabeledQuery(text))
            for cell in relevant_cells:
                query.relevant_ids.update(resolver.resolve_ids(cell))
            for cell in row.get_texts("ignore"):
                query.ignored_ids.update(resolver.resolve_ids(cell))
        except InputError as error:
            raise row.create_error(str(error)) from None
    if not queries:
        condition = f" with `{grade_header}` above 0" if grade_header else ""
        raise InputError(f"{path} contains no queries{condition}.")
    if not any(query.relevant_ids for query in queries.values()):
        console.print(f"{path} names no file under `relevant`, so every query is expected to have no match.")
    return list(queries.values())


def _has_numeric_relevant_ids(rows: Sequence[TableRow], resolver: AssetResolver) -> bool:
    """Return whether the numbers under `relevant` are asset ids. Otherwise they grade the files of another column."""
    if any("relevant" in remove_column(row, "relevant").values for row in rows):
        return False
    relevant_cells = {format_cell(value) for row in rows for value in get_cells(row, "relevant")}
    id_cells = [cell for row in rows for cell in row.get_texts("id")]
    if not id_cells or any((parse_grade(cell) or 0) > _MAX_GRADE for cell in relevant_cells):
        return True
    if not all(map(resolver.is_asset, relevant_cells)):
        return False
    if relevant_cells <= {"0", "1"} and all(map(resolver.is_asset, id_cells)):
        raise rows[0].create_error(
            "both `id` and `relevant` contain asset ids. Rename `relevant` to `relevance` or `path`"
        )
    return True


def _check_missing_file_column(rows: Sequence[TableRow], resolver: AssetResolver, grade_header: str | None) -> None:
    """Raise `InputError` if a table with no recognized file column has grades, or names files under another header."""
    for row in rows:
        for header, value in row.extra_values.items():
            cells = value if isinstance(value, list) else [value]
            if any(resolver.is_asset(format_cell(cell)) for cell in cells):
                raise row.create_error(f"`{header}` names an indexed file. Rename that column to `path`")
    if grade_header:
        raise rows[0].create_error(f"`{grade_header}` contains grades, but no `path` column names their files")
