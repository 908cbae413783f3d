"""The columns of each task."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from datasets import Dataset, Features, Image, List, Value
from datasets.utils import are_progress_bars_disabled, disable_progress_bars, enable_progress_bars

from vlp_hf.errors import InputError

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
    "classification": {"identifier": _TEXT, "text": _TEXT, "labels": List(_TEXT)},
    "reasoning": {"identifier": _TEXT, "statement": _TEXT, "label": Value("int64")},
    "detection": {"objects": _OBJECTS},
}
OPTIONAL_COLUMNS = {"answer": _TEXT, "answer_scores": List(Value("float64")), "choices": List(_TEXT)}
TEXT_COLUMNS = ("question", "statement", "caption", "text")  # each task but detection has one

_TRUTHS = {"true": 1, "yes": 1, "1": 1, "1.0": 1, "false": 0, "no": 0, "0": 0, "0.0": 0}


class Box(NamedTuple):
    """One object of a detection row. `corners` are x1, y1, x2, y2 in the original image's pixels."""

    corners: Sequence[float]
    label: str
    attributes: Sequence[str] = ()
    is_crowd: bool = False

    @classmethod
    def sized(cls, x: float, y: float, width: float, height: float, **fields: Any) -> "Box":
        return cls((x, y, float(x) + float(width), float(y) + float(height)), **fields)


def detection_row(picture: Any, boxes: Sequence[Box]) -> Row:
    corners = [list(map(float, box.corners)) for box in boxes]
    if wrong := [box for box in corners if len(box) != 4 or not all(map(math.isfinite, box))]:
        raise InputError(f"the box {wrong[0]} is not four numbers. Correct it.")
    objects = {
        "boxes": corners,
        "labels": [str(box.label) for box in boxes],
        "attributes": [[box.attributes] if isinstance(box.attributes, str) else list(box.attributes) for box in boxes],
        "is_crowd": [box.is_crowd for box in boxes],
    }
    return {"image": picture, "objects": objects}


def truth(label: object) -> int:
    """1 for True and 0 for False, however it is spelled."""
    if str(label).lower() not in _TRUTHS:
        raise InputError(f"the label {label!r} is neither true nor false. Use True, False, 1 or 0.")
    return _TRUTHS[str(label).lower()]


def features_of(task: str, image: Any, row: Row) -> Features:
    """The task's columns, with `image` as the type of its images and the optional columns that `row` has."""
    if "images" in row:
        images = {"images": List(image), "image_ids": List(_TEXT)}
    else:
        images = {"image": image, "image_id": _TEXT}
    return Features(images | COLUMNS[task] | {name: kind for name, kind in OPTIONAL_COLUMNS.items() if name in row})


def undecoded(dataset: Dataset) -> Dataset:
    """The same rows with each image left as `{"path", "bytes"}`. Precomputed regions are still read."""
    for name, feature in (dataset.features or {}).items():
        if isinstance(feature, Image) and feature.decode:
            dataset = dataset.cast_column(name, Image(decode=False))
        elif isinstance(feature, List) and isinstance(feature.feature, Image) and feature.feature.decode:
            with _without_progress_bars():  # `datasets` rewrites the table to cast a list
                dataset = dataset.cast_column(name, List(Image(decode=False)))
    return dataset


@contextmanager
def _without_progress_bars() -> Iterator[None]:
    were_shown = not are_progress_bars_disabled()
    if were_shown:
        disable_progress_bars()
    try:
        yield
    finally:
        if were_shown:
            enable_progress_bars()


def column_values(dataset: Dataset, column: str, field: str | None = None) -> Iterator[Any]:
    """Each row's value in a column, or in one field of it. Much faster than iterating over rows."""
    for batch in dataset.with_format("arrow", columns=[column]).iter(batch_size=10_000):
        yield from (batch[column] if field is None else batch.flatten()[f"{column}.{field}"]).to_pylist()
