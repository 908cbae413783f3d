"""Recipes: YAML files that describe a training run."""

import dataclasses
import difflib
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

import pydantic

from vlp_hf.errors import InputError
from vlp_hf.training.settings import Shelf

RECIPES = Shelf("recipe", "recipes")

_MOMENTUM = 0.9
_Share = Annotated[float, pydantic.Field(ge=0, le=1)]
_NUMBER = int | pydantic.FiniteFloat
_SCALARS: dict[Any, Any] = {bool: bool, int: int, int | None: int | None, float: _NUMBER, float | None: _NUMBER | None}


class Section(pydantic.BaseModel):
    """A part of a recipe, which refuses keys that it does not know."""

    model_config = pydantic.ConfigDict(extra="forbid")
    kind: ClassVar[str] = "Recipe"

    @classmethod
    def parse(cls, values: Any, where: str = "") -> Self:
        """Validate `values`, found under the dotted key `where`."""
        try:
            return cls.model_validate(values)
        except pydantic.ValidationError as error:
            problems = error.errors()
            problem = next((each for each in problems if each["type"] == "value_error"), problems[0])
            key = ".".join(filter(None, [where, *map(str, problem["loc"])]))
            cause = problem["msg"].removeprefix("Value error, ")
            raise InputError(f"{cls.kind}{key and ' key '}{key}: {cause}") from error

    @pydantic.model_validator(mode="before")
    @classmethod
    def _suggest_keys(cls, values: Any) -> Any:
        if isinstance(values, dict):
            require_known(values, cls.model_fields)
        return values


def require_known(keys: Iterable[str], known: Iterable[str], where: str = "") -> None:
    """Refuse the first of `keys` that is not `known`, and suggest the nearest that is."""
    known = list(known)
    for key in keys:
        if key not in known:
            nearest = difflib.get_close_matches(str(key), known, n=1) or [name for name in known if str(key) in name]
            hint = f"Did you mean {nearest[0]}?" if nearest else f"Choose from {', '.join(sorted(known))}."
            raise InputError(f"{where and f'Recipe key {where}: '}{key} is not known. {hint}")


def parse_fields(values: dict[str, Any], dataclass: Any, where: str, hidden: Iterable[str] = ()) -> dict[str, Any]:
    """`values` as arguments of a `dataclass` that checks nothing itself: known names, and numbers where it has them."""
    kinds = {field.name: field.type for field in dataclasses.fields(dataclass) if field.name not in hidden}
    require_known(values, kinds, where)
    scalars: Any = {name: (_SCALARS.get(kinds[name], Any), ...) for name in values}
    return dict(pydantic.create_model("Fields", __base__=Section, **scalars).parse(values, where))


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
