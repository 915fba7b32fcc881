"""Extracts the paragraphs of a Markdown document, and inserts media links after them (Sun et al. 2017, figure 5)."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from urllib.parse import quote

import numpy as np
from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode

from scenefind.media.remote import is_url
from scenefind.text.tokenization import tokenize_text

_PROSE_BLOCK_TYPES = ("paragraph", "bullet_list", "ordered_list", "blockquote")
_FRONT_MATTER = re.compile(r"\A---[ \t]*\n\w[\w-]*:.*?\n---[ \t]*$", re.DOTALL | re.MULTILINE)
_LINE_END = re.compile(r"\r\n?")
_SENTENCE_BOUNDARY = re.compile(r"(?<=[.!?。])\s+")
_SHARING_PENALTY = 0.5
"""The cost of assigning an item to a paragraph that already has one, in standard deviations of all scores."""


@dataclass(frozen=True)
class Paragraph:
    """A block of prose, without its markup."""

    text: str
    end_line: int
    """The 0-based index of the first line after the block."""

    @property
    def sentences(self) -> list[str]:
        return [sentence for sentence in _SENTENCE_BOUNDARY.split(self.text) if tokenize_text(sentence)]


def extract_paragraphs(markdown: str) -> list[Paragraph]:
    """Return the paragraphs of `markdown`. A list or a block quote is one paragraph. Headings and code are skipped.

    >>> extract_paragraphs("# Day 1\\n\\nWe *sailed* to [Hvar](hvar.md).\\n\\n    code")
    [Paragraph(text='We sailed to Hvar.', end_line=3)]
    """
    # Blank lines replace the front matter, so that line numbers are preserved.
    body = _FRONT_MATTER.sub(lambda match: "\n" * match[0].count("\n"), _LINE_END.sub("\n", markdown))
    blocks = SyntaxTreeNode(MarkdownIt().enable("table").parse(body)).children
    paragraphs = (
        Paragraph(" ".join(_extract_text(block).split()), end_line=block.map[1])
        for block in blocks
        if block.type in _PROSE_BLOCK_TYPES and block.map
    )
    return [paragraph for paragraph in paragraphs if paragraph.sentences]


def _extract_text(node: SyntaxTreeNode) -> str:
    """Return the text of `node` and its descendants, without markup and without the alt text of images."""
    if node.type in ("text", "code_inline"):
        return node.content
    if node.type == "image":
        return ""
    text = "".join(map(_extract_text, node.children))
    return f"{text} " if node.type in ("paragraph", "softbreak", "hardbreak") else text


def assign_paragraphs(scores: np.ndarray) -> np.ndarray:
    """Return each item's paragraph index for `scores` (items, paragraphs). Sharing one costs `_SHARING_PENALTY`.

    >>> assign_paragraphs(np.array([[0.9, 0.1, 0.0], [0.8, 0.7, 0.0], [0.9, 0.0, 0.1]])).tolist()
    [0, 1, 0]
    """
    from scipy.optimize import linear_sum_assignment

    # Each paragraph has one free slot, and each item adds a penalized slot at its best paragraph.
    paragraph_count = scores.shape[1]
    slot_paragraphs = np.concatenate([np.arange(paragraph_count), scores.argmax(1)])
    penalties = np.zeros(len(slot_paragraphs))
    penalties[paragraph_count:] = _SHARING_PENALTY * scores.std()
    _, slot_indices = linear_sum_assignment(scores[:, slot_paragraphs] - penalties, maximize=True)
    return slot_paragraphs[slot_indices]


def format_link(path: str, kind: str) -> str:
    """Return a Markdown image for a photo, or a link for a video. No character of `path` is interpreted as markup.

    >>> format_link("trip/a (1)*.jpg", "photo")
    '![a 1](trip/a%20%281%29%2A.jpg)'
    """
    target = quote(path, safe="/:?&=%#+@,;" if is_url(path) else "/", errors="surrogateescape")
    path_without_query = path.partition("?")[0] if is_url(path) else path
    stem = path_without_query.rpartition("/")[2].rsplit(".", 1)[0]
    title = " ".join(re.findall(r"[^\W_]+", stem)) or kind
    link = f"[{title}]({target})"
    return f"!{link}" if kind == "photo" else link


def insert_links(markdown: str, links_by_line: Mapping[int, Sequence[str]]) -> str:
    """Insert each link as a separate paragraph before its 0-based line index. Existing lines are not modified."""
    lines = _LINE_END.sub("\n", markdown).split("\n")
    for line_index in sorted(links_by_line, reverse=True):
        new_lines = []
        for link in links_by_line[line_index]:
            new_lines += ["", link]
        if line_index < len(lines) and lines[line_index].strip():
            new_lines.append("")
        lines[line_index:line_index] = new_lines
    return "\n".join(lines)
