"""Official scores as `evaluate` modules that work offline. Scores are fractions."""

from typing import Any

import evaluate

from vlp_hf.errors import require_choice
from vlp_hf.metrics.attribute_accuracy import AttributeAccuracy
from vlp_hf.metrics.bleu import Bleu
from vlp_hf.metrics.box_map import BoxMap
from vlp_hf.metrics.cider_d import CiderD
from vlp_hf.metrics.classification import MultiLabel, Regression, SingleLabel
from vlp_hf.metrics.nlvr2 import Nlvr2
from vlp_hf.metrics.retrieval_recall import RetrievalRecall
from vlp_hf.metrics.vqa_accuracy import VqaAccuracy

_METRICS = {
    "vqa_accuracy": VqaAccuracy,
    "nlvr2": Nlvr2,
    "single_label_classification": SingleLabel,
    "multi_label_classification": MultiLabel,
    "regression": Regression,
    "retrieval_recall": RetrievalRecall,
    "bleu": Bleu,
    "cider_d": CiderD,
    "box_map": BoxMap,
    "attribute_accuracy": AttributeAccuracy,
}


def load(name: str, **options: Any) -> evaluate.Metric:
    """The metric of this name.

    Args:
        name: `vqa_accuracy`, `nlvr2`, `retrieval_recall`, `bleu`, `cider_d`, `box_map`, `attribute_accuracy`, or a
            `problem_type`: `single_label_classification`, `multi_label_classification` or `regression`.
        **options: those of `evaluate.Metric`, such as `num_process`.

    Examples:
        >>> load("vqa_accuracy").compute(predictions=["two"], references=[["2"] * 3 + ["3"] * 7])
        {'accuracy': 0.9}
    """
    require_choice("metric", name, _METRICS)
    return _METRICS[name](**{"keep_in_memory": options.get("num_process", 1) == 1} | options)
