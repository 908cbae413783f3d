"""What comes with the library, a line each."""

from pathlib import Path

from vlp_hf.checkpoints.releases import RELEASES
from vlp_hf.comparison.study import STUDIES
from vlp_hf.training.recipe import RECIPES


def catalog() -> dict[str, dict[str, str]]:
    return {
        "recipes": {name: _about_recipe(name) for name in RECIPES.names()},
        "studies": {name: STUDIES.read(name).get("title", "") for name in STUDIES.names()},
        "models": {each.name: f"{each.task}: {each.model}" for each in RELEASES if "/" in each.name},
    }


def _about_recipe(name: str) -> str:
    """Its task, and the first sentence of the comment that it opens with."""
    task = RECIPES.read(name)["task"]
    first_line = RECIPES.locate(name, Path()).read_text("utf-8").partition("\n")[0]
    return f"{task}: {first_line[2:].partition('. ')[0].rstrip('.')}" if first_line.startswith("# ") else task
