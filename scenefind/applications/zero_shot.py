"""The papers' applications on embedded media: sentence ranking, classification and text illustration."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np
from scipy.special import softmax

from scenefind.applications.illustration import (
    Paragraph,
    assign_paragraphs,
    extract_paragraphs,
    format_link,
    insert_links,
)
from scenefind.applications.text_scorer import TextScorer
from scenefind.errors import InputError
from scenefind.query.parsing.normalization import MAX_QUERY_CHARACTERS
from scenefind.schemas.json_types import Json
from scenefind.training.media_items import MediaItem

_MAX_MARKDOWN_CHARACTERS = 500_000
_LABEL_INVERSE_TEMPERATURE = 100
_SCORE_DECIMALS = 5


def rank_sentences(item: MediaItem, scorer: TextScorer) -> Json:
    """Return the texts of `scorer` by descending score for `item`, each with its original index."""
    scores = scorer.score_texts(item)
    probabilities = scorer.compute_probabilities(item, scores)
    sentences = [
        {"text": scorer.texts[index], "index": index, "score": _round_score(probabilities[index])}
        for index in np.argsort(-scores, kind="stable").tolist()
    ]
    return _serialize_item(item) | {"sentences": sentences}


def classify_item(item: MediaItem, scorer: TextScorer) -> Json:
    """Return the best label for `item`. Its score is its softmax probability among the labels of `scorer`."""
    probabilities = softmax(_LABEL_INVERSE_TEMPERATURE * scorer.score_texts(item))
    best_index = probabilities.argmax()
    return _serialize_item(item) | {"label": scorer.texts[best_index], "score": _round_score(probabilities[best_index])}


def parse_paragraphs(markdown: str) -> list[Paragraph]:
    """Return the paragraphs of `markdown`. Raises `InputError` if it is too long or has none."""
    if len(markdown) > _MAX_MARKDOWN_CHARACTERS:
        raise InputError(f"The text has {len(markdown):,} characters, and the limit is {_MAX_MARKDOWN_CHARACTERS:,}.")
    if not (paragraphs := extract_paragraphs(markdown)):
        raise InputError("The text has no paragraph to illustrate.")
    return paragraphs


def list_sentences(paragraphs: Iterable[Paragraph]) -> list[str]:
    """Return the sentences of `paragraphs` in order, each truncated to the maximum query length."""
    return [sentence[:MAX_QUERY_CHARACTERS] for paragraph in paragraphs for sentence in paragraph.sentences]


def illustrate_text(markdown: str, paragraphs: list[Paragraph], items: Sequence[MediaItem], scorer: TextScorer) -> Json:
    """Return `markdown` with links to `items`, and the items in document order.

    The texts of `scorer` must be `list_sentences(paragraphs)`. A paragraph's score is the maximum over its sentences.
    """
    if not items:
        return {"markdown": markdown, "media": []}
    sentence_scores = np.stack([scorer.score_texts(item) for item in items])
    sentence_offsets = np.cumsum([0, *(len(paragraph.sentences) for paragraph in paragraphs[:-1])])
    paragraph_scores = np.maximum.reduceat(sentence_scores, sentence_offsets, axis=1)
    paragraph_indices = assign_paragraphs(paragraph_scores)
    item_scores = paragraph_scores[np.arange(len(items)), paragraph_indices]

    media = []
    links_by_line: defaultdict[int, list[str]] = defaultdict(list)
    for item_index in sorted(range(len(items)), key=lambda index: (paragraph_indices[index], -item_scores[index])):
        item = items[item_index]
        paragraph_index = int(paragraph_indices[item_index])
        paragraph = paragraphs[paragraph_index]
        score = _round_score(scorer.compute_probabilities(item, item_scores[item_index]))
        media.append(_serialize_item(item) | {"paragraph": paragraph_index, "text": paragraph.text, "score": score})
        links_by_line[paragraph.end_line].append(format_link(item.path, item.kind))
    return {"markdown": insert_links(markdown, links_by_line), "media": media}


def _serialize_item(item: MediaItem) -> Json:
    return {"path": item.path, "id": item.asset_id} if item.asset_id else {"path": item.path}


def _round_score(score: np.ndarray | np.floating) -> float:
    return round(float(score), _SCORE_DECIMALS)
