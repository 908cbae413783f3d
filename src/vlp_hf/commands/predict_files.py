"""Predictions for image files, as plain rows."""

import json
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

from tqdm import tqdm

from vlp_hf.errors import InputError
from vlp_hf.pictures.outputs import name_of
from vlp_hf.pipelines.base import BatchPipeline
from vlp_hf.pipelines.inputs import is_url
from vlp_hf.processing.images import image_files

Row = dict[str, Any]

_CHUNK_SIZE = 64  # the most items whose work a bad one, or a kill, can undo


def predict_files(pipe: BatchPipeline, names: Sequence[str], texts: Sequence[str]) -> list[Row]:
    """Each text with each image, or group of images for reasoning. `names` are files, folders or URLs."""
    images: list[Any] = [str(file) for name in names for file in ([name] if is_url(name) else image_files(Path(name)))]
    if (len(pipe.fields) > 1) != bool(texts) and not pipe.gives_vectors:
        raise InputError(f"The task is {pipe.task}: {'drop' if texts else 'add'} --question or --text.")
    if pipe.ranks_images:
        rows = rank_gallery(pipe, [{"text": text} for text in texts], {image: image for image in images})
        report_errors(rows)
        return rows
    if "images" in pipe.fields:
        size = pipe.model.num_images
        if len(images) % size:
            raise InputError(f"Each text needs {size} images; got {len(images)}.")
        images = [images[start : start + size] for start in range(0, len(images), size)]
    given = {name: values for name, values in zip(pipe.fields, (images, texts), strict=False) if values}
    items = [dict(zip(given, values, strict=True)) for values in product(*given.values())]
    rows = list(in_chunks(partial(predict_items, pipe), items, chunk_size(pipe)))
    report_errors(rows)
    return rows


def chunk_size(pipe: BatchPipeline) -> int:
    return max(_CHUNK_SIZE, pipe._batch_size or 0)


def in_chunks(work: Callable[[Any], list[Row]], items: Sequence[Any], size: int) -> Iterator[Row]:
    """The rows of `work` on `size` items at a time, with a progress bar."""
    with tqdm(desc="Predicting", total=len(items), leave=False, disable=None, delay=1) as bar:
        for start in range(0, len(items), size):
            rows = work(items[start : start + size])
            bar.update(len(rows))
            yield from rows


def predict_items(pipe: BatchPipeline, items: list[Row]) -> list[Row]:
    return _answered(lambda some: list(map(_plain, pipe(some))), items)


def _answered(answer: Callable[[list[Row]], list[Any]], items: list[Row]) -> list[Row]:
    """Each item with its `predictions`. One that cannot be answered has none, and an `error`."""
    try:
        return [item | {"predictions": result} for item, result in zip(items, answer(items), strict=True)]
    except InputError as error:
        if len(items) == 1:
            return [items[0] | {"predictions": [], "error": str(error)}]
    middle = len(items) // 2  # halving finds the bad item, and keeps the others in batches
    return _answered(answer, items[:middle]) + _answered(answer, items[middle:])


def report_errors(rows: Sequence[Row]) -> None:
    """Count the rows that have an error. If all do, the mistake is the job's."""
    errors = [row["error"] for row in rows if "error" in row]
    if errors and len(errors) == len(rows):
        raise InputError(errors[0] if len(rows) == 1 else f"No row could be answered. The first: {errors[0]}")
    if errors:
        warnings.warn(f"{len(errors):,} of {len(rows):,} rows have an error. The first: {errors[0]}", stacklevel=2)


def rank_gallery(pipe: BatchPipeline, items: list[Row], names: Mapping[str | bytes, str]) -> list[Row]:
    """For each item's text, the best of the images in `names`, by name."""

    def rank(some: list[Row]) -> list[Any]:
        results = pipe([item["text"] for item in some], list(names))
        return [[found | {"image": names[found["image"]]} for found in result] for result in results]

    return _answered(rank, items)


def _plain(value: object) -> Any:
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
