"""Study files: variations on a chain of recipes, each with several seeds."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar, Self

import pydantic

from vlp_hf.comparison.published import TABLES
from vlp_hf.tasks import TASKS
from vlp_hf.training.recipe import RECIPES
from vlp_hf.utils.sections import Section, require_known
from vlp_hf.utils.yaml_files import ConfigLoader, merge, nested

STUDIES = ConfigLoader("study", "studies")
TEXT_ONLY, NO_FUSION = "Control: text only", "Control: no fusion"
SCORED_TASKS = [task.name for task in TASKS.values() if task.compared_scores]

Stages = dict[str, dict[str, Any]]  # the settings of a recipe, by the name of its stage


class Study(Section):
    """In any setting, `$name` stands for the model that the stage `name` saves, or for the entry `name` of `paths`."""

    kind: ClassVar[str] = "Study"

    name: str = pydantic.Field(pattern=r"^[^/\\]+$")  # of the report's files
    title: str | None = None
    seeds: list[pydantic.NonNegativeInt] = pydantic.Field([0, 1, 2], min_length=1)
    paths: dict[str, str] = {}
    stages: Stages = {}  # what the variations share
    variations: dict[str, dict[str, dict[str, Any] | None] | None]  # changes by stage; null leaves one out
    ready: dict[str, str] = {}  # saved models by their row's name, which are scored beside the first variation
    controls_from: str | None = None  # the variation that the controls are made from; by default the first
    scoring: Stages = {}  # by task: arguments of `evaluate`
    published: list[str] = []  # tables of quoted figures
    full_size_costs: bool = False  # also measure the papers' own models, on random weights
    folder: Path = Path()  # from which `extends` looks for recipes

    @pydantic.model_validator(mode="after")
    def _names_are_known(self) -> Self:
        if not self._own_variations():
            raise ValueError("name at least one of the variations.")
        require_known(filter(None, [self.controls_from]), self._own_variations())
        require_known(self.scoring, SCORED_TASKS)
        require_known(self.published, TABLES)
        if taken := self.ready.keys() & {*self.variations, TEXT_ONLY, NO_FUSION}:
            raise ValueError(f"{min(taken)} names both a variation and a ready model. Rename one.")
        self.seeds = list(dict.fromkeys(self.seeds))
        return self

    def chains(self) -> dict[str, Stages]:
        """Each variation's stages, then those of the two controls. A variation with a control's name changes it."""
        chains = {name: self._changed(self.stages, name) for name in self._own_variations()}
        base = chains[self.controls_from or next(iter(chains))]
        return chains | {name: self._changed(_control(base, name), name) for name in (TEXT_ONLY, NO_FUSION)}

    def _own_variations(self) -> list[str]:
        names = [name for name, changes in self.variations.items() if changes is not None]
        return [name for name in names if name not in (TEXT_ONLY, NO_FUSION)]

    def _changed(self, stages: Stages, variation: str) -> Stages:
        merged = merge(stages, self.variations.get(variation) or {})
        return {name: RECIPES.extend(stage, self.folder) for name, stage in merged.items() if stage is not None}


def _control(stages: Stages, name: str) -> Stages:
    """Both controls start from contrastive pretraining. Neither can caption, and text alone cannot retrieve."""
    classifier = nested("model.config.fusion", "text_only" if name == TEXT_ONLY else "late")
    changes = {task.name: classifier for task in TASKS.values() if task.grades_rows}
    changes["pretraining"] = RECIPES.read("_contrastive_alone")
    changes["retrieval"] = nested("model.config.contrastive_weight", 1)
    left_out = ("captioning", "retrieval") if name == TEXT_ONLY else ("captioning",)
    return {
        stage: merge(values, changes.get(task, {}))
        for stage, values in stages.items()
        if (task := values.get("task", "")) not in left_out
    }


def load_study(name_or_path: str | Path, overrides: Sequence[str] = ()) -> Study:
    """Read a file or a shipped study such as "scenes/approaches", and apply overrides such as "seeds=[0]"."""
    path = STUDIES.locate(name_or_path, Path())
    name = path.stem if Path(name_or_path).is_file() else str(name_or_path).replace("/", "-")
    return Study.parse({"name": name, "folder": path.parent} | STUDIES.read(name_or_path, overrides))


def shipped_studies() -> list[str]:
    return STUDIES.names()
