"""The settings of an evaluation: a recipe's `evaluation` section."""

from typing import Annotated, Literal

import pydantic

from vlp_hf.errors import InputError
from vlp_hf.utils.sections import Section


class Evaluation(Section):
    batch_size: pydantic.PositiveInt = 64
    shortlist: pydantic.PositiveInt | None = None  # retrieval: re-rank this many; by default all, or 16 after SigLIP
    retriever: str | None = None  # retrieval: a CLIP-like model that makes the shortlist
    rerank_weight: Annotated[float, pydantic.Field(ge=0, le=1)] | Literal["tune"] | None = None  # or the model's
    folds: pydantic.PositiveInt = 1  # retrieval: 5 gives COCO's 1K protocol

    def check_task(self, task: str) -> None:
        given = self.model_dump(exclude_defaults=True)
        if task != "retrieval" and (name := next((name for name in given if name != "batch_size"), None)):
            raise InputError(f"{name} is for retrieval, and has no effect on {task}. Remove it.")

    def check_split(self, split: str | None) -> None:
        if self.rerank_weight == "tune" and "test" in (split or "").lower():
            raise InputError(f"rerank_weight is tuned on validation data, not on {split}. Give it a value.")
