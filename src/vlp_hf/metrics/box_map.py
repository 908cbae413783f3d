"""COCO's mean average precision of boxes, computed by pycocotools."""

import contextlib
import io
from typing import Any

import numpy as np
from datasets import List, Value
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from vlp_hf.errors import InputError
from vlp_hf.metrics.base import TEXT, Metric

_BOXES = {"boxes": List(List(Value("float64"))), "labels": List(TEXT)}
_STATISTICS = ("map", "map_50", "map_75", "map_small", "map_medium", "map_large", "mar_1", "mar_10", "mar_100")


class BoxMap(Metric):
    """`map` over IoU 0.5 to 0.95, `map_50`, `map_75`, `map_small`, `_medium`, `_large`, and `mar_1`, `_10`, `_100`.

    For each image, a prediction has `boxes` (x1, y1, x2, y2), `labels` (names) and `scores`, and a reference is the
    `objects` of its row. A size without true boxes is left out. `per_class` adds `map_50/<name>` for each class.
    """

    prediction = _BOXES | {"scores": List(Value("float64"))}
    reference = _BOXES | {"is_crowd": List(Value("bool"))}

    def add_batch(self, *, predictions: Any = None, references: Any = None, **inputs: Any) -> None:
        """Keep the boxes of these predictions and references for `compute`."""
        references = [{"is_crowd": [False] * len(each.get("boxes", ()))} | dict(each) for each in references]
        predictions, references = _only(self.prediction, predictions), _only(self.reference, references)
        super().add_batch(predictions=predictions, references=references, **inputs)

    def _compute(self, predictions: list[Any], references: list[Any], per_class: bool = False) -> dict[str, float]:
        names = sorted({label for image in references for label in image["labels"]})
        if all(is_crowd for image in references for is_crowd in image["is_crowd"]):
            raise InputError("The references have no boxes to find. Score a split that comes with them.")
        with contextlib.redirect_stdout(io.StringIO()):
            evaluator = COCOeval(_as_coco(references, names), _as_coco(predictions, names), "bbox")
            evaluator.evaluate()
            evaluator.accumulate()
            evaluator.summarize()
        scores = dict(zip(_STATISTICS, evaluator.stats, strict=False))
        if per_class:
            precision = evaluator.eval["precision"][0, :, :, 0, -1]  # (recall, class) at IoU 0.5, for all sizes
            scores |= {f"map_50/{name}": score for name, score in zip(names, np.mean(precision, axis=0), strict=True)}
        return {name: float(score) for name, score in scores.items() if score >= 0}


def _only(fields: dict[str, Any], images: Any) -> list[dict[str, Any]]:
    for index, image in enumerate(images):
        if fields.keys() - image.keys() or len({len(image[name]) for name in fields}) > 1:
            raise InputError(f"Image {index} needs {', '.join(fields)}, all of one length.")
    return [{name: image[name] for name in fields} for image in images]


def _as_coco(images: list[Any], names: list[str]) -> COCO:
    categories = {name: index for index, name in enumerate(names)}
    annotations: list[dict[str, Any]] = []
    for image_id, image in enumerate(images):
        for index, (left, top, right, bottom) in enumerate(image["boxes"]):
            annotation = {
                "id": len(annotations) + 1,  # pycocotools takes 0 for "unmatched"
                "image_id": image_id,
                "category_id": categories.get(image["labels"][index], -1),
                "bbox": [left, top, right - left, bottom - top],
                "area": (right - left) * (bottom - top),
            }
            extra = {"score": image["scores"][index]} if "scores" in image else {"iscrowd": image["is_crowd"][index]}
            annotations.append({"iscrowd": False} | annotation | extra)
    coco = COCO()
    coco.dataset = {
        "images": [{"id": index} for index in range(len(images))],
        "categories": [{"id": index} for index in categories.values()],
        "annotations": annotations,
    }
    coco.createIndex()
    return coco
