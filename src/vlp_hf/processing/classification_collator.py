"""Labelled rows to batches for a classifier."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from vlp_hf.errors import InputError
from vlp_hf.processing.collators import Batch, Collator, column_of, has_column, text_of
from vlp_hf.processing.negatives import Row
from vlp_hf.processing.spelling import Spellings
from vlp_hf.processing.targets import as_plain
from vlp_hf.tasks import MULTI_LABEL, REGRESSION

_LABEL_COLUMNS = ("label", "labels")


@dataclass(kw_only=True)
class ClassificationCollator(Collator):
    """Takes rows with an `image` or `images`, a `text`, and a `label` or `labels`, which test rows may lack.

    A class is its name or its id. With several labels a row, they are a list of those, or a list of `num_labels`
    floats. In regression they are numbers.
    """

    def collate(self, rows: Sequence[Row]) -> Batch:
        images = [list(row["images"]) if has_column(row, "images") else column_of(row, "image") for row in rows]
        batch = self.encode(images, [text_of(row) for row in rows])
        if any(has_column(row, *_LABEL_COLUMNS) for row in rows):
            batch["labels"] = torch.stack([self._target(row) for row in rows])
        return batch

    @cached_property
    def _spellings(self) -> Spellings:
        return Spellings(self.config.id2label)

    def _target(self, row: Row) -> Tensor:
        cell, config = as_plain(column_of(row, *_LABEL_COLUMNS)), self.config
        values = list(cell) if isinstance(cell, list | tuple) else [cell]
        if config.problem_type == REGRESSION or (config.problem_type is None and config.num_labels == 1):
            return torch.tensor([number_in(value, text_of(row)) for value in values])
        if config.problem_type == MULTI_LABEL:
            return self._several(values)
        if len(values) != 1:
            raise InputError(f"A row has the labels {values!r}. Set problem_type='multi_label_classification'.")
        return torch.tensor(self._class_id(values[0]))

    def _several(self, values: list[Any]) -> Tensor:
        num_labels = self.config.num_labels
        if len(values) == num_labels and all(isinstance(value, float | bool) for value in values):
            return torch.tensor(values, dtype=torch.float32)
        if len(values) == num_labels and set(values) <= {0, 1}:
            raise InputError(f"The labels {values!r} could be ids or flags. Give flags as floats, or labels by name.")
        targets = torch.zeros(num_labels)
        targets[[self._class_id(value) for value in values]] = 1
        return targets

    def _class_id(self, label: Any) -> int:
        named = self._spellings.find(str(label))
        is_id = not isinstance(label, str) and label in range(self.config.num_labels)
        if is_id and named not in (None, label):
            raise InputError(f"The label {label} could be an id, or the class named {str(label)!r}. Give it as text.")
        if named is not None:
            return named
        if is_id:
            return int(label)
        raise InputError(
            f"The model has no label {label!r}. Its labels are {list(self.config.id2label.values())!r:.200}."
        )


def number_in(label: Any, text: str) -> float:
    """The regression target of the row that has this `text`."""
    try:
        number = float(label)
    except (TypeError, ValueError):
        number = math.nan
    if not math.isfinite(number):
        raise InputError(f"The row {text!r:.60} has the label {label!r}. Regression needs a number, as in 1234.5.")
    return number
