"""The Python snippets of the README and docs. `<!-- not run: why -->` above one has it compiled only."""

import re
from pathlib import Path

import pytest

from vlp_hf.checkpoints.releases import markdown_table

ROOT = Path(__file__).parents[2]
SNIPPET = re.compile(r"(<!-- not run: .+ -->\s*)?^```python\n((?s:.*?))^```", re.MULTILINE)
PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))] if SNIPPET.search(page.read_text())]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_snippets_run_in_order(page, workplace):
    text, namespace = page.read_text(), {"__name__": "__main__"}
    for snippet in SNIPPET.finditer(text):
        code = compile("\n" * text.count("\n", 0, snippet.start(2)) + snippet[2], page, "exec")
        if not snippet[1]:
            exec(code, namespace)


def test_the_docs_list_the_releases_that_the_code_does():
    assert markdown_table() in (ROOT / "docs" / "checkpoints.md").read_text()
