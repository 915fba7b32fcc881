"""Markdown editing and paragraph assignment for `illustrate`."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from scenefind.applications.illustration import assign_paragraphs, extract_paragraphs, format_link, insert_links

MARKDOWN_LINES = ["one", "", "# two", "- three", "> four", "```", "---", "    five"]


@given(st.text(min_size=1))
def test_format_link_returns_single_image_for_any_file_name(file_name):
    tokens = MarkdownIt().parse(format_link(f"/a/{file_name}", "photo"))
    (inline_token,) = (token for token in tokens if token.type == "inline")
    assert [token.type for token in inline_token.children] == ["image"]


@given(st.lists(st.sampled_from(MARKDOWN_LINES), max_size=12))
def test_insert_links_preserves_paragraphs(lines):
    markdown = "\n".join(lines)
    paragraphs = extract_paragraphs(markdown)
    illustrated_markdown = insert_links(markdown, {paragraph.end_line: ["![](a.jpg)"] for paragraph in paragraphs})
    expected_texts = [paragraph.text for paragraph in paragraphs]
    assert [paragraph.text for paragraph in extract_paragraphs(illustrated_markdown)] == expected_texts
    assert MarkdownIt().render(illustrated_markdown).count("<img") == len(paragraphs)


@given(st.permutations(range(6)))
def test_assign_paragraphs_spreads_items_if_one_paragraph_matches_all(expected_indices):
    scores = np.eye(6)[expected_indices]
    scores[:, 0] += 1.05
    assert assign_paragraphs(scores).tolist() == expected_indices
