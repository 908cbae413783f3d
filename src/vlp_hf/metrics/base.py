"""What the metrics share."""

import inspect
from collections.abc import Sized
from typing import Any

import datasets
import evaluate

from vlp_hf.errors import InputError

TEXT = datasets.Value("string")


class Metric(evaluate.Metric):
    """A metric that is described by its docstring and by the types of one prediction and one reference."""

    prediction: Any
    reference: Any

    def _info(self) -> evaluate.MetricInfo:
        features = datasets.Features(predictions=self.prediction, references=self.reference)
        return evaluate.MetricInfo(description=inspect.getdoc(type(self)), citation="", features=features)

    def compute(self, *, predictions: Any = None, references: Any = None, **options: Any) -> Any:
        """The scores of these predictions, and of any that were added before."""
        if self.writer is None and (predictions is None or not len(predictions)):
            raise InputError("There are no predictions to score. Give at least one.")
        return super().compute(predictions=predictions, references=references, **options)

    def add_batch(self, *, predictions: Any = None, references: Any = None, **inputs: Any) -> None:
        """Keep these predictions and references for `compute`."""
        check_lengths(predictions, references=references)
        super().add_batch(predictions=predictions, references=references, **inputs)


def check_lengths(predictions: Sized, **columns: Sized | None) -> None:
    for name, column in columns.items():
        if column is not None and len(column) != len(predictions):
            raise InputError(f"There are {len(predictions)} predictions but {len(column)} {name}. Give one for each.")


def check_references(references: list[list[str]]) -> None:
    if [] in references:
        raise InputError(f"Example {references.index([])} has no references. Score a split that comes with them.")
