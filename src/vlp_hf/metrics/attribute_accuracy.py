"""How often a box's best attribute is a true one."""

from statistics import fmean

from datasets import List

from vlp_hf.errors import InputError
from vlp_hf.metrics.base import TEXT, Metric


class AttributeAccuracy(Metric):
    """`accuracy`, the share of boxes whose best attribute is true, and `recall`, that of true attributes ranked on top.

    For each true box, a prediction is its attribute names, best first, and a reference is the true ones. For a box with
    k true attributes, the top is the first k. Boxes without attributes are not scored.
    """

    prediction = reference = List(TEXT)

    def _compute(self, predictions: list[list[str]], references: list[list[str]]) -> dict[str, float]:
        boxes = [(ranked, set(true)) for ranked, true in zip(predictions, references, strict=True) if true]
        if not boxes:
            raise InputError("No reference box has an attribute. Score a set that has some.")
        return {
            "accuracy": fmean(not true.isdisjoint(ranked[:1]) for ranked, true in boxes),
            "recall": fmean(name in ranked[: len(true)] for ranked, true in boxes for name in true),
        }
