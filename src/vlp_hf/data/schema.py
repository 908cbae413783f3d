"""The columns of each task."""

from collections.abc import Callable, Iterable
from typing import Any

from datasets import Dataset, Features, Image, List, Value

Row = dict[str, Any]
"""A row as readers give it: its `image` is a `Picture`, or its `images` are, and the ids are left out."""

Splits = dict[str, Callable[[], Iterable[Row]]]
"""A way to read each split, under the set's own name for it."""

_TEXT = Value("string")
_OBJECTS = {
    "boxes": List(List(Value("float32"))),
    "labels": List(_TEXT),
    "attributes": List(List(_TEXT)),
    "is_crowd": List(Value("bool")),
}
COLUMNS: dict[str, dict[str, Any]] = {
    "captions": {"caption": _TEXT},
    "vqa": {"question_id": _TEXT, "question": _TEXT, "answers": List(_TEXT), "answer_type": _TEXT},
    "reasoning": {"identifier": _TEXT, "statement": _TEXT, "label": Value("int64")},
    "detection": {"objects": _OBJECTS},
}
OPTIONAL_COLUMNS = {"answer": _TEXT, "answer_scores": List(Value("float64"))}


def features_of(task: str, image: Any, row: Row) -> Features:
    """The task's columns, with `image` as the type of its images and the optional columns that `row` has."""
    if task == "reasoning":
        images = {"images": List(image), "image_ids": List(_TEXT)}
    else:
        images = {"image": image, "image_id": _TEXT}
    return Features(images | COLUMNS[task] | {name: kind for name, kind in OPTIONAL_COLUMNS.items() if name in row})


def undecoded(dataset: Dataset) -> Dataset:
    """The same rows with each image left as `{"path", "bytes"}`. Precomputed regions are still read."""
    for name, feature in dataset.features.items():
        if isinstance(feature, Image):
            dataset = dataset.cast_column(name, Image(decode=False))
        elif isinstance(feature, List) and isinstance(feature.feature, Image):
            dataset = dataset.cast_column(name, List(Image(decode=False)))
    return dataset
