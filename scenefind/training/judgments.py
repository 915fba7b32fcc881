"""Reads relevance grades in the tables of `eval` and `train`."""

import math
from collections.abc import Sequence
from dataclasses import replace

from scenefind.text.tables import TableRow, format_cell, resolve_column

_GRADE_HEADERS = (
    *("relevance", "relevancy", "rel", "qrel", "is relevant", "judgment", "judgement"),
    *("relevance grade", "relevance score", "relevance label", "relevance level", "relevance rating"),
)
AMBIGUOUS_GRADE_HEADERS = ("grade", "label", "score", "rating", "gain", "match", "is match", "correct", "is correct")
"""A column with one of these headers is a grade column only if most of its values are grades."""
_GRADES_BY_WORD = {
    **dict.fromkeys(("true", "t", "yes", "y", "relevant", "highly relevant", "partially relevant", "positive"), 1.0),
    **dict.fromkeys(("false", "f", "no", "n", "irrelevant", "not relevant", "non relevant", "negative"), 0.0),
}


def parse_grade(value: object) -> float | None:
    """Return `value` as a grade, which is above 0 for a relevant file, or None if it is not a grade.

    >>> [parse_grade(value) for value in ("2", "0,0", False, "Yes", "a.jpg")]
    [2.0, 0.0, 0.0, 1.0, None]
    """
    text = format_cell(value).casefold()
    try:
        grade = float(text.replace(",", "."))
    except ValueError:
        return _GRADES_BY_WORD.get(text.replace("_", " ").replace("-", " "))
    return grade if math.isfinite(grade) else None


def get_cells(row: TableRow, header: str) -> list[object]:
    """Return the values of `row` under `header`, whether or not `read_table` mapped that header to a column."""
    headed_values = [
        *(pair for column, values in row.values.items() for pair in zip(row.headers[column], values, strict=True)),
        *row.extra_values.items(),
    ]
    cells: list[object] = []
    for raw_header, value in headed_values:
        if _matches_header(raw_header, header):
            cells.extend(value if isinstance(value, list) else [value])
    return cells


def has_grades(rows: Sequence[TableRow], header: str) -> bool:
    """Return whether most values under `header` are grades."""
    grades = [parse_grade(value) for row in rows for value in get_cells(row, header)]
    return 2 * grades.count(None) < len(grades)


def find_grade_header(rows: Sequence[TableRow], ambiguous_headers: Sequence[str]) -> str | None:
    """Return the header of the grade column of `rows`, or None. `ambiguous_headers` qualify only by `has_grades`."""
    raw_headers: set[str] = set()
    for row in rows:
        raw_headers.update(row.extra_values, *row.headers.values())
    for header in (*_GRADE_HEADERS, *ambiguous_headers):
        is_present = any(_matches_header(raw_header, header) for raw_header in raw_headers)
        if is_present and (header in _GRADE_HEADERS or has_grades(rows, header)):
            return header
    return None


def remove_column(row: TableRow, header: str | None) -> TableRow:
    """Return `row` without the values under `header`, or unchanged if `header` is None."""
    if header is None:
        return row
    values: dict[str, list[object]] = {}
    headers: dict[str, list[str]] = {}
    for column, cells in row.values.items():
        for raw_header, cell in zip(row.headers[column], cells, strict=True):
            if not _matches_header(raw_header, header):
                values.setdefault(column, []).append(cell)
                headers.setdefault(column, []).append(raw_header)
    return replace(row, values=values, headers=headers)


def select_relevant_values(row: TableRow, column: str, grade_header: str | None) -> list[str]:
    """Return the values of `column` whose grade is above 0, or all of them if `grade_header` is None.

    A single grade applies to all the values. Raises `InputError` if a grade is missing or invalid.
    """
    texts = remove_column(row, grade_header).get_texts(column)
    if grade_header is None or not texts:
        return texts
    grade_cells = get_cells(row, grade_header)
    if len(grade_cells) not in (1, len(texts)):
        raise row.create_error(
            f"`{grade_header}` has {len(grade_cells)} values for {len(texts)} of `{column}`. Each value needs a grade"
        )
    grades = []
    for cell in grade_cells:
        if (grade := parse_grade(cell)) is None:
            raise row.create_error(
                f"`{grade_header}` is {format_cell(cell)!r}. Expected a number, true, false, yes or no"
            )
        grades.append(grade)
    if len(grades) == 1:
        grades *= len(texts)
    return [text for text, grade in zip(texts, grades, strict=True) if grade > 0]


def _matches_header(raw_header: str, header: str) -> bool:
    """Return whether `raw_header`, as spelled in the file, is a variant of `header`."""
    return bool(resolve_column(raw_header, {header: []}))
