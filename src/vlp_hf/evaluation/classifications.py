"""What a classifier made of a data set: classes, several labels a row, or values."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean, median
from typing import Any

import numpy as np
import torch

from vlp_hf import metrics
from vlp_hf.errors import InputError
from vlp_hf.evaluation.options import Evaluation
from vlp_hf.evaluation.predicting import map_batches
from vlp_hf.evaluation.predictions import LabelPredictions, Scores
from vlp_hf.evaluation.rows import Rows
from vlp_hf.modeling.tasks import ForClassification
from vlp_hf.processing.classification_collator import ClassificationCollator, number_in
from vlp_hf.processing.processor import FusionProcessor
from vlp_hf.processing.spelling import Spellings
from vlp_hf.tasks import LABEL_THRESHOLD, MULTI_LABEL, REGRESSION, SINGLE_LABEL

_NO_LABEL = "(none)"


@dataclass
class ClassPredictions(LabelPredictions):
    outputs: np.ndarray  # (rows, labels): probabilities, or values

    titles = ("identifier", "text", "label")

    @property
    def has_references(self) -> bool:
        return any(labels is not None for labels in self.rows.column("labels"))

    def references(self) -> list[list[str]]:
        return [[] if labels is None else [joined(labels)] for labels in self._respelled()]

    def scores(self, intervals: bool = False) -> Scores:
        ids = {label: index for index, label in enumerate(self.labels)}
        return self._compute(SINGLE_LABEL, self.outputs, [ids.get(label, -1) for label in self._one_each()], intervals)

    def baselines(self) -> Scores:
        known = set(self.labels)
        unknown = [label not in known for labels in self._required() for label in labels]
        return super().baselines() | {"unknown_references": fmean(unknown or [0])}

    def _compute(self, metric: str, predictions: np.ndarray, references: list[Any], intervals: bool) -> Scores:
        options = {"intervals": intervals, "groups": self.rows.image_ids()}
        return metrics.load(metric).compute(predictions=predictions.tolist(), references=references, **options)

    def _respelled(self) -> list[list[str] | None]:
        """Each row's labels, as the model spells those that it has."""
        spellings = Spellings(dict(enumerate(self.labels)))

        def respell(label: str) -> str:
            index = spellings.find(label)
            return label if index is None or self.key(label) != self.key(self.labels[index]) else self.labels[index]

        return [labels and list(map(respell, labels)) for labels in self.rows.column("labels")]

    def _required(self) -> list[list[str]]:
        rows = self._respelled()
        if None in rows:
            raise InputError(f"The row {self.rows.column('identifier')[rows.index(None)]} has no label to score.")
        return [labels or [] for labels in rows]

    def _one_each(self) -> list[str]:
        rows = self._required()
        if wrong := [labels for labels in rows if len(labels) != 1]:
            raise InputError(f"This model gives one label a row, and a row has {wrong[0]!r}.")
        return [label for (label,) in rows]


@dataclass
class MultiLabelPredictions(ClassPredictions):
    def scores(self, intervals: bool = False) -> Scores:
        """A label that the model does not have is one that it never gives."""
        rows = list(map(set, self._required()))
        unknown = sorted(set().union(*rows) - set(self.labels))
        references = [[int(label in labels) for label in (*self.labels, *unknown)] for labels in rows]
        return self._compute(MULTI_LABEL, np.pad(self.outputs, ((0, 0), (0, len(unknown)))), references, intervals)


@dataclass
class ValuePredictions(ClassPredictions):
    def scores(self, intervals: bool = False) -> Scores:
        return self._compute(REGRESSION, self.outputs[:, 0], self._targets(), intervals)

    def baselines(self) -> Scores:
        """The error of always giving the median."""
        targets = self._targets()
        middle = median(targets)
        return {"median_value": middle, "median_mae": fmean(abs(target - middle) for target in targets)}

    def errors(self) -> list[float | None]:
        rows = zip(self.outputs[:, 0].tolist(), self.references(), self.rows.column("text"), strict=True)
        return [value - number_in(given[0], text) if given else None for value, given, text in rows]

    def _targets(self) -> list[float]:
        return list(map(number_in, self._one_each(), self.rows.column("text")))


def joined(labels: Iterable[str]) -> str:
    return ", ".join(sorted(set(labels))) or _NO_LABEL


def predict_labels(
    model: ForClassification, processor: FusionProcessor, rows: Rows, options: Evaluation
) -> ClassPredictions:
    collator = ClassificationCollator(processor, model.config)

    def without_labels(some: Sequence[dict[str, Any]]) -> dict[str, torch.Tensor]:
        return collator([row | {"labels": None} for row in some])  # the model may not have them all

    batches = map_batches(
        lambda _, output: model.label_scores(output.logits).cpu(), model, without_labels, rows, options
    )
    outputs = torch.cat(batches).numpy()
    names = [model.config.id2label[index] for index in range(model.config.num_labels)]
    if model.problem_type == REGRESSION:
        if len(names) > 1:
            raise InputError(f"A table has one value a row, and this model gives {len(names)}. Score it in Python.")
        values = outputs[:, 0].tolist()
        return ValuePredictions(rows, names, [f"{value:.6g}" for value in values], values, outputs)
    if model.problem_type == MULTI_LABEL:
        given = [joined(names[index] for index in np.flatnonzero(row >= LABEL_THRESHOLD)) for row in outputs]
        least_sure = np.maximum(outputs, 1 - outputs).min(1)
        return MultiLabelPredictions(rows, names, given, least_sure.tolist(), outputs)
    return ClassPredictions(
        rows, names, [names[index] for index in outputs.argmax(1)], outputs.max(1).tolist(), outputs
    )
