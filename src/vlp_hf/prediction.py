"""Predictions for image files, as plain rows."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from vlp_hf.errors import InputError
from vlp_hf.pictures.results import name_of
from vlp_hf.pipelines.inputs import is_url
from vlp_hf.processing.images import image_files

Row = dict[str, Any]

RETRIEVAL = "image-text-retrieval"


def predict_files(pipe: Any, names: Sequence[str], texts: Sequence[str]) -> list[Row]:
    """Each text with each image, or group of images for reasoning. `names` are files, folders or URLs."""
    images: list[Any] = [str(file) for name in names for file in ([name] if is_url(name) else image_files(Path(name)))]
    if (len(pipe.fields) > 1) != bool(texts):
        raise InputError(f"The task is {pipe.task}: {'drop' if texts else 'add'} --question or --text.")
    if pipe.task == RETRIEVAL:
        return rank_gallery(pipe, [{"text": text} for text in texts], {image: image for image in images})
    if "images" in pipe.fields:
        size = pipe.model.config.num_images
        if len(images) % size:
            raise InputError(f"Each statement needs {size} images; got {len(images)}.")
        images = [images[start : start + size] for start in range(0, len(images), size)]
    values = [(image, text) for image in images for text in texts or [""]]
    return predict_items(pipe, [dict(zip(pipe.fields, each, strict=False)) for each in values])


def predict_items(pipe: Any, items: list[Row]) -> list[Row]:
    return [item | {"predictions": _plain(result)} for item, result in zip(items, pipe(items), strict=True)]


def rank_gallery(pipe: Any, items: list[Row], names: Mapping[str | bytes, str]) -> list[Row]:
    """For each item's text, the best of the images in `names`, by name."""
    results = pipe([item["text"] for item in items], list(names))
    return [
        item | {"predictions": [found | {"image": names[found["image"]]} for found in result]}
        for item, result in zip(items, results, strict=True)
    ]


def _plain(value: Any) -> Any:
    """`value` as JSON can hold it."""
    return json.loads(json.dumps(value, default=lambda each: each.tolist() if hasattr(each, "tolist") else None))


def ranked(predictions: Any) -> list[tuple[str, float]]:
    """Any pipeline's result for one input, as names and scores."""
    if isinstance(predictions, Mapping):
        if "labels" in predictions:
            return list(zip(predictions["labels"], predictions["scores"], strict=True))
        predictions = [predictions]
    if predictions and isinstance(predictions[0], list):  # one list for each mask
        return [pair for each in predictions for pair in ranked(each)]
    return [(each.get("image") or name_of(each), each["score"]) for each in predictions]
