"""The modules and functions that the manual refers to exist."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
# A module path, optionally followed by names that it defines: `query/rerank.py`: `score_candidates`, `Candidate`.
REFERENCE_PATTERN = re.compile(r"`([\w/]+\.py)`((?:(?::|,| \|) `\w+`(?=[,; ]))*)")


def test_manual_refers_only_to_existing_modules_and_names():
    references = [match for page in PAGES for match in REFERENCE_PATTERN.findall(page.read_text())]
    assert len(references) > 50
    for module_path, names in references:
        paths = [path for path in (ROOT / "scenefind" / module_path, ROOT / module_path) if path.exists()]
        if not paths:
            pytest.fail(f"The manual refers to {module_path}, which does not exist.")
        for name in re.findall(r"`(\w+)`", names):
            assert re.search(rf"\b(def|class) {name}\b", paths[0].read_text()), f"{module_path} does not define {name}"
