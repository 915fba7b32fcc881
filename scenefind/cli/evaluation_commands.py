"""The command `eval`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from scenefind.cli.metric_tables import print_direction_tables, print_metric_table
from scenefind.cli.options import JsonOption, LibraryOption, open_library, print_json, print_line


def evaluate_ranking(
    queries: Annotated[Path, typer.Argument(help="CSV, TSV or JSON Lines with the columns `query` and `relevant`.")],
    limit: Annotated[int, typer.Option("-k", help="How many hits are judged.")] = 100,
    compare_baselines: Annotated[
        bool, typer.Option("--baselines", help="Classic profile: compare text representations.")
    ] = False,
    library_name: LibraryOption = None,
    as_json: JsonOption = False,
) -> None:
    """Measure the ranking on your own labelled queries, with and without reranking."""
    library = open_library(library_name)
    report = library.baselines(queries) if compare_baselines else library.evaluate(queries, limit)
    if as_json:
        print_json(report)
    elif compare_baselines:
        _print_baselines(report)
    else:
        _print_evaluation(report, limit)


def _print_baselines(report: dict[str, Any]) -> None:
    for encoder_family, rows in report.items():
        print_line(f"{encoder_family}, held out:")
        print_direction_tables(rows)


def _print_evaluation(report: dict[str, Any], limit: int) -> None:
    print_line(f"{report['queries']:,} queries, judged to rank {limit}")
    rows = {method.replace("_", " "): metrics for method, metrics in report.items() if isinstance(metrics, dict)}
    print_metric_table("", rows)
    if "absent" in report:
        print_line(f"{report['empty']}% of the {report['absent']} queries with no relevant file found nothing")
