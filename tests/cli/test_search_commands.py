"""The `search` and `eval` commands, and the import cost of the CLI."""

import json
import subprocess
import sys

import pytest

from scenefind.cli.search_commands import read_queries
from scenefind.errors import InputError


def run_cli(*arguments):
    return subprocess.run([sys.executable, "-m", "scenefind", *map(str, arguments)], capture_output=True, text=True)


def test_search_command_prints_hits_of_python_api(samples, tmp_path):
    (tmp_path / "queries.txt").write_bytes(b"\xef\xbb\xbfA Cat.\r\n\r\na giraffe\r\n")
    process = run_cli("search", "--queries", tmp_path / "queries.txt", "-l", "samples", "--json")
    cat_result, giraffe_result = map(json.loads, process.stdout.splitlines())
    assert cat_result["hits"] == json.loads(json.dumps(samples.search("a cat").to_json()))["hits"]
    assert giraffe_result == {"query": "a giraffe", "hits": []}


def test_read_queries_rejects_text_line_in_json_lines(tmp_path):
    path = tmp_path / "queries.jsonl"
    path.write_text('{"Query": "a dog", "relevant": []}\n')
    assert read_queries(path) == ["a dog"]
    path.write_text("exported today\n" + path.read_text())
    with pytest.raises(InputError, match=r"line 1: .*not valid JSON"):
        read_queries(path)


def test_search_command_rejects_empty_query(samples):
    process = run_cli("search", " ", "-l", "samples")
    assert (process.returncode, process.stdout) == (2, "")
    assert "The query is empty" in process.stderr and "Traceback" not in process.stderr


def test_eval_command_reports_metrics_with_and_without_reranker(collage_library, tmp_path):
    lines = [
        "My queries",
        "Query;Relevant",
        "a cat without a motorcycle;2.JPG",
        "a cat;1.jpg",
        "A cat;2.jpg",
        "a giraffe;",
    ]
    (tmp_path / "labels.csv").write_text("\n".join(lines))
    report = json.loads(run_cli("eval", tmp_path / "labels.csv", "-l", collage_library.name, "--json").stdout)
    assert report["reranked"] == {"r@1": 100, "r@5": 100, "r@10": 100, "map": 100, "ndcg": 100, "mean_rank": 1}
    assert report["sentence_only"]["map"] < 100
    assert (report["queries"], report["absent"], report["empty"]) == (3, 1, 100)


def test_evaluate_reports_line_of_unknown_file(collage_library, tmp_path):
    (tmp_path / "labels.csv").write_text("query,relevant\na cat,9.jpg\n")
    with pytest.raises(InputError, match=r"line 2.*9\.jpg"):
        collage_library.evaluate(tmp_path / "labels.csv")


@pytest.mark.integration
def test_help_imports_no_model_library():
    process = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "scenefind", "--help"], capture_output=True, text=True, check=True
    )
    packages = {line.rpartition("|")[2].strip().partition(".")[0] for line in process.stderr.splitlines()}
    assert "typer" in packages
    assert packages.isdisjoint(
        {"torch", "spacy", "onnxruntime", "openvino", "transformers", "numpy", "opensearchpy", "aiohttp"}
    )
