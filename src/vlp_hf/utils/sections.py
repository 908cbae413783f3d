"""Checking the sections of a recipe or study, with errors that name the key."""

import dataclasses
import difflib
from collections.abc import Iterable
from typing import Any, ClassVar, Self

import pydantic

from vlp_hf.errors import InputError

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
