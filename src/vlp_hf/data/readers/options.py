"""The options that say where a source's images are and how its tables are read."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, Self

import pydantic

from vlp_hf.errors import InputError, require_settings

TABLE_OPTIONS = ("columns", "answer_separator", "exact_answers", "box_format")  # of no use to a public format


class Options(pydantic.BaseModel):
    """The options of `load_dataset`, which describes them."""

    images: Path | None = None
    missing_images: Literal["error", "skip", "keep"] = "error"
    columns: dict[str, str | Sequence[str] | None] = {}
    answer_separator: str | None = pydantic.Field(default=None, min_length=1)
    exact_answers: bool = False
    box_format: Literal["xywh", "xyxy"] | None = None
    answers: Path | None = None
    config: str | None = None
    revision: str | None = None

    model_config = pydantic.ConfigDict(coerce_numbers_to_str=True)

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        require_settings("This source", values, cls.model_fields)
        try:
            return cls(**{name: value for name, value in values.items() if value is not None})
        except pydantic.ValidationError as error:
            problem = error.errors()[0]
            raise InputError(f"The option {problem['loc'][0]} is {problem['input']!r}. {problem['msg']}.") from error

    def refuse(self, names: Sequence[str], reason: str) -> None:
        """Refuse any of these options that was given, as it would have no effect."""
        if given := [name for name in names if name in self.model_fields_set and getattr(self, name) != {}]:
            raise InputError(f"the option {given[0]} has no effect, as {reason}. Leave it out.")
