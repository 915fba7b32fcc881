"""Prints the tables of retrieval metrics for `eval` and `train`."""

from collections.abc import Mapping

from scenefind.cli.options import print_line

type MetricValues = Mapping[str, float]

_DIRECTION_TITLES = {"text_to_media": "text to media", "media_to_text": "media to text"}


def print_metric_table(title: str, rows: Mapping[str, MetricValues]) -> None:
    """Print a header of metric names, and a line for each of `rows`, which all have the same metrics."""
    for row_index, (label, metrics) in enumerate(rows.items()):
        if row_index == 0:
            print_line(f"{title:14}" + "".join(f"{name:>11}" for name in metrics))
        print_line(f"{label:14}" + "".join(f"{value:11.1f}" for value in metrics.values()))


def print_direction_tables(rows: Mapping[str, Mapping[str, MetricValues]]) -> None:
    """Print a table for each retrieval direction. `rows` maps a label to its metrics by direction."""
    for direction, title in _DIRECTION_TITLES.items():
        print_metric_table(title, {f"  {label}": metrics[direction] for label, metrics in rows.items()})
