"""Compares scenefind with the sentence vector alone on keyword queries and other languages. It must not be worse.

usage: python -m bench.query_styles DATA
"""

import sys
from pathlib import Path

from bench.common import print_result
from bench.labeled_data import LabeledData, compute_metrics, rank_candidates
from scenefind import Library
from scenefind.artifacts.conda import ensure_spacy_model
from scenefind.query.parsing.tagger import load_tagger
from scenefind.schemas.json_types import Json

# Model-translated: German, Spanish and Chinese.
TRANSLATIONS = {
    "a dog": ("ein Hund", "un perro", "一只狗"),
    "a cat": ("eine Katze", "un gato", "一只猫"),
    "a bicycle": ("ein Fahrrad", "una bicicleta", "一辆自行车"),
    "a horse": ("ein Pferd", "un caballo", "一匹马"),
    "a bottle": ("eine Flasche", "una botella", "一个瓶子"),
    "a chair": ("ein Stuhl", "una silla", "一把椅子"),
    "a clock": ("eine Uhr", "un reloj", "一个钟"),
    "an umbrella": ("ein Regenschirm", "un paraguas", "一把雨伞"),
    "a book": ("ein Buch", "un libro", "一本书"),
    "a boat": ("ein Boot", "un barco", "一艘船"),
}


def compare_with_sentence_only(name: str, library: Library, rows: list[Json], metric: str) -> None:
    values = {}
    for label, sentence_only in (("scenefind", False), ("sentence_only", True)):
        rankings = [rank_candidates(library, row["query"], sentence_only=sentence_only) for row in rows]
        values[label] = compute_metrics(rows, rankings)[metric]
    print_result(name, queries=len(rows), **values)


def run_benchmark(data: LabeledData) -> None:
    library = data.get_library("flickr8k")
    tagger = load_tagger(ensure_spacy_model(library.settings))
    keyword_rows = data.read_task("flickr-captions")[:330]
    for row in keyword_rows:
        words = [token.text for token in tagger(row["query"]) if token.pos_ in ("NOUN", "PROPN", "VERB")]
        row["query"] = " ".join(words[:4]) or row["query"]
    compare_with_sentence_only("four keywords, R@1", library, keyword_rows, "r@1")
    translated_rows = [
        row | {"query": text} for row in data.read_task("coco-objects") for text in TRANSLATIONS.get(row["query"], ())
    ]
    compare_with_sentence_only("other languages, mAP", data.get_library("coco"), translated_rows, "map")


if __name__ == "__main__":
    run_benchmark(LabeledData(Path(sys.argv[1])))
