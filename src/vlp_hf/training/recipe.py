"""Recipes: YAML files that describe a training run."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import pydantic

from vlp_hf.utils.sections import Section
from vlp_hf.utils.yaml_files import ConfigLoader

RECIPES = ConfigLoader("recipe", "recipes")

_MOMENTUM = 0.9
_Share = Annotated[float, pydantic.Field(ge=0, le=1)]


class ParameterGroup(Section):
    """Settings for the parameters whose names match the regular expression `match`."""

    match: re.Pattern[str]
    algorithm: Literal["adamw", "sgd"] | None = None
    lr_scale: float | None = None  # times `training.learning_rate`
    weight_decay: float | None = None
    frozen: bool | None = None


class Optimization(Section):
    """What `TrainingArguments` cannot say. Where several groups match a parameter, the last one's settings win."""

    groups: list[ParameterGroup] = []
    momentum: float = _MOMENTUM  # of SGD
    lr_drops: list[_Share] = []  # shares of the run at which every rate is divided by 10; replaces `lr_scheduler_type`
    warmup_start: float = 0.0  # with `lr_drops`, the share of the full rate at which the warm-up starts

    @pydantic.model_validator(mode="after")
    def _has_an_effect(self) -> Self:
        if self.warmup_start and not self.lr_drops:
            raise ValueError("warmup_start has no effect without lr_drops. Set it to 0.")
        if self.momentum != _MOMENTUM and all(group.algorithm != "sgd" for group in self.groups):
            raise ValueError("momentum has no effect, as no group has the algorithm sgd. Remove it.")
        return self


class Recipe(Section):
    """The task gives `model`, `data`, `collator` and `evaluation` their meaning."""

    task: str
    output_dir: str
    overwrite: bool = False
    model: dict[str, Any]
    data: dict[str, Any]
    collator: dict[str, Any] = {}
    evaluation: dict[str, Any] = {}
    optimizer: Optimization = Optimization()
    global_batch_size: pydantic.PositiveInt | None = None  # rows in one step, over all processes
    training: dict[str, Any] = {}  # fields of `TrainingArguments`

    def described(self) -> dict[str, Any]:
        """The settings that make the run what it is, with no secret."""
        return _without_tokens(self.model_dump(mode="json", exclude={"overwrite"}, exclude_defaults=True))


def _without_tokens(values: Any) -> Any:
    if isinstance(values, dict):
        return {key: _without_tokens(value) for key, value in values.items() if key not in ("token", "hub_token")}
    return list(map(_without_tokens, values)) if isinstance(values, list) else values


def load_recipe(name_or_path: str | Path, overrides: Sequence[str] = ()) -> Recipe:
    """Read a file or a shipped recipe such as "vilt/vqa", and apply overrides such as "training.max_steps=10"."""
    return Recipe.parse(RECIPES.read(name_or_path, overrides))


def shipped_recipes() -> list[str]:
    return RECIPES.names()
