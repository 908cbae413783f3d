"""Scores for classes, for several labels a row, and for regression. One that has no meaning is left out.

Each takes `intervals`, and `groups`: rows of one group, such as an image's, are resampled together.
"""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from datasets import List, Value
from scipy.stats import pearsonr, spearmanr
from sklearn.metrics import average_precision_score, f1_score, roc_auc_score

from vlp_hf.metrics.base import Metric
from vlp_hf.metrics.bootstrap import summarize, with_intervals
from vlp_hf.tasks import LABEL_THRESHOLD

Groups = Sequence[Hashable] | None

_NUMBER = Value("float64")


class SingleLabel(Metric):
    """`accuracy`, `macro_f1` and, for two classes, `auroc`, from each class's probability and the right class's id.

    The id -1 stands for a class that the model does not have.
    """

    prediction, reference = List(_NUMBER), Value("int64")

    def _compute(
        self, predictions: list[list[float]], references: list[int], intervals: bool = False, groups: Groups = None
    ) -> dict[str, Any]:
        probabilities, right = np.array(predictions), np.array(references)
        chosen = probabilities.argmax(1)

        def score(rows: np.ndarray) -> dict[str, float]:
            scores = {"macro_f1": float(f1_score(right[rows], chosen[rows], average="macro"))}
            if probabilities.shape[1] == 2 and set(right[rows]) == {0, 1}:
                scores["auroc"] = float(roc_auc_score(right[rows], probabilities[rows, 1]))
            return scores

        accuracy = summarize({"accuracy": chosen == right}, intervals, {"accuracy": groups})
        return accuracy | with_intervals(score, len(right), intervals, groups)


class MultiLabel(Metric):
    """`map` and `macro_f1` over the labels that occur, and `accuracy`, the share of rows whose labels are all right.

    A prediction is each label's probability, and a reference each label's 0 or 1.
    """

    prediction, reference = List(_NUMBER), List(Value("int64"))

    def _compute(
        self,
        predictions: list[list[float]],
        references: list[list[int]],
        intervals: bool = False,
        groups: Groups = None,
    ) -> dict[str, Any]:
        probabilities, right = np.array(predictions), np.array(references, bool)
        given = probabilities >= LABEL_THRESHOLD

        def score(rows: np.ndarray) -> dict[str, float]:
            labels = np.flatnonzero(right[rows].any(0))
            if not len(labels):
                return {}
            precisions = [average_precision_score(right[rows, label], probabilities[rows, label]) for label in labels]
            hits = (given[rows] & right[rows]).sum(0)[labels]
            f1 = 2 * hits / (given[rows].sum(0) + right[rows].sum(0))[labels]
            return {"map": float(np.mean(precisions)), "macro_f1": float(f1.mean())}

        accuracy = summarize({"accuracy": (given == right).all(1)}, intervals, {"accuracy": groups})
        return with_intervals(score, len(right), intervals, groups) | accuracy


class Regression(Metric):
    """`mae` and `rmse`, in the labels' own unit, and the correlations `pearson` and `spearman`."""

    prediction = reference = _NUMBER

    def _compute(
        self, predictions: list[float], references: list[float], intervals: bool = False, groups: Groups = None
    ) -> dict[str, Any]:
        values, targets = np.array(predictions), np.array(references)

        def score(rows: np.ndarray) -> dict[str, float]:
            errors = values[rows] - targets[rows]
            scores = {"mae": float(np.abs(errors).mean()), "rmse": float(np.sqrt(np.square(errors).mean()))}
            if np.ptp(values[rows]) and np.ptp(targets[rows]):
                scores["pearson"] = float(pearsonr(values[rows], targets[rows]).statistic)
                scores["spearman"] = float(spearmanr(values[rows], targets[rows]).statistic)
            return scores

        return with_intervals(score, len(targets), intervals, groups)
