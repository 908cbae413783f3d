"""The snippets of the README and docs. `<!-- not run: why -->` above a Python one has it compiled only."""

import re
import shlex
from pathlib import Path

import pytest

from vlp_hf.checkpoints.releases import markdown_table
from vlp_hf.comparison import load_study
from vlp_hf.training import load_recipe
from vlp_hf_cli import main

ROOT = Path(__file__).parents[2]
SNIPPET = re.compile(r"(<!-- not run: .+ -->\s*)?^```python\n((?s:.*?))^```", re.MULTILINE)
SHELL_BLOCK = re.compile(r"^```(?:ba)?sh\n((?s:.*?))^```", re.MULTILINE)
COMMAND = re.compile(r"(?:vlp-hf|-m vlp_hf_cli) ([^&\n]+)")
MANUAL = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
PAGES = [page for page in MANUAL if SNIPPET.search(page.read_text())]
SHELL_LINES = "".join(block for page in MANUAL for block in SHELL_BLOCK.findall(page.read_text()))
COMMANDS = [shlex.split(words) for words in COMMAND.findall(re.sub(r" #.*", "", SHELL_LINES))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_snippets_run_in_order(page, workplace):
    text, namespace = page.read_text(), {"__name__": "__main__"}
    for snippet in SNIPPET.finditer(text):
        code = compile("\n" * text.count("\n", 0, snippet.start(2)) + snippet[2], page, "exec")
        if not snippet[1]:
            exec(code, namespace)


@pytest.mark.parametrize("words", COMMANDS, ids=" ".join)
def test_a_command_has_the_options_and_settings_that_the_manual_gives_it(words, monkeypatch):
    """Most need real models or data, so they are read but not carried out."""
    parsed = []
    monkeypatch.setattr(f"vlp_hf_cli.{words[0]}.run", parsed.append)
    assert main([*words, "--json"]) == 0
    (args,) = parsed
    if words[0] == "train":
        load_recipe(args.recipe, args.overrides)
    elif words[0] == "compare" and not args.data and not args.names[0].endswith(".yaml"):
        load_study(args.names[0], args.names[1:])


def test_the_docs_list_the_releases_that_the_code_does():
    assert markdown_table() in (ROOT / "docs" / "checkpoints.md").read_text()
