"""Scoring the detector's boxes and attributes."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Any

import torch

from vlp_hf import metrics
from vlp_hf.data import Vocabulary, relabel
from vlp_hf.data.schema import column_values
from vlp_hf.errors import InputError
from vlp_hf.evaluation.rows import Rows, load_evaluation_set
from vlp_hf.evaluation.trained_rows import count_trained
from vlp_hf.modeling.detector import VinVLDetectorConfig, VinVLForObjectDetection
from vlp_hf.processing.detector import VinVLDetectorImageProcessor
from vlp_hf.processing.regions import DetectorSource, RegionSource
from vlp_hf.utils import ranks
from vlp_hf.utils.progress import progress

# Extraction settings keep a few good regions. Average precision is measured, as usual, on the whole ranking.
_SCORING_SETTINGS = {
    "nms_filter": 0,
    "nms_threshold": 0.5,
    "regress_boxes": True,
    "score_threshold": 0.05,
    "min_detections": 0,
    "max_detections": 100,
    "attribute_threshold": 0.0,
}


def load_detector(name_or_path: str, **settings: Any) -> DetectorSource:
    source = RegionSource.from_pretrained(name_or_path, **settings)
    if not isinstance(source, DetectorSource):
        raise InputError(f"{name_or_path} is not a VinVL detector. Name one that was trained or converted here.")
    return source


def evaluate(
    name_or_path: str, source: str, split: str | None = None, max_images: int | None = None, **data_options: Any
) -> dict[str, float]:
    """Score a saved detector on a data set: by default on its validation split or only table."""
    saved = load_detector(name_or_path, device=ranks.join())
    dataset = load_evaluation_set(source, "detection", split, data_options)
    config = saved.model.config
    labels, attributes = (Vocabulary(list(names.values())[1:]) for names in (config.id2label, config.id2attribute))
    rows = Rows(relabel(dataset, labels, attributes if attributes.names else None)).of_first_images(max_images)
    count = count_trained(name_or_path, rows.dataset)
    trained_on = {} if count is None else {"trained_on": count}
    return {"examples": len(rows), **trained_on, **score(saved.model, saved.image_processor, rows)}


def score(model: VinVLForObjectDetection, image_processor: VinVLDetectorImageProcessor, rows: Rows) -> dict[str, float]:
    """COCO's box scores and, if model and rows have attributes, those of the attributes at the true boxes."""
    has_attributes = model.config.id2attribute and any(map(any, column_values(rows.dataset, "objects", "attributes")))
    source = DetectorSource(model, image_processor)

    def detect(row: dict[str, Any]) -> tuple[dict[str, Any], list[Any]]:
        (regions,) = source([row["image"]])
        found = {"boxes": regions["boxes"], "labels": regions["labels"], "scores": regions["scores"]}
        if not has_attributes:
            return found, []
        boxes = torch.tensor(row["objects"]["boxes"]).reshape(-1, 2, 2).sort(1).values.flatten(1)  # even if inside out
        return found, source([row["image"]], [boxes])[0]["attributes"]

    with _settings(model.config, _SCORING_SETTINGS):
        found, attributes = zip(
            *ranks.map_shares(lambda share: map(detect, progress(share, "Evaluating")), rows), strict=True
        )
    scores = metrics.load("box_map").compute(predictions=list(found), references=rows.column("objects"))
    if has_attributes:
        ranked = list(chain.from_iterable(attributes))
        true = list(chain.from_iterable(column_values(rows.dataset, "objects", "attributes")))
        attribute_scores = metrics.load("attribute_accuracy").compute(predictions=ranked, references=true)
        scores |= {f"attribute_{name}": value for name, value in attribute_scores.items()}
    return scores


@contextmanager
def _settings(config: VinVLDetectorConfig, changes: dict[str, Any]) -> Iterator[None]:
    before = {name: getattr(config, name) for name in changes}
    config.update(changes)
    try:
        yield
    finally:
        config.update(before)
