"""The `objects` cell of a detection table, in our own layout or the Hub's."""

from collections.abc import Iterable
from typing import Any

from vlp_hf.data.readers.tables.cells import EmptyCell, as_text, is_empty, parse_literal
from vlp_hf.data.schema import Box, truth
from vlp_hf.errors import InputError

_KEYS = {
    "boxes": ("boxes", "bbox"),
    "labels": ("labels", "category", "categories", "label"),
    "is_crowd": ("is_crowd", "iscrowd"),
}
_ENOUGH_BOXES = 20


def read_boxes(cell: object, box_format: str | None) -> list[Box]:
    """`boxes` are corners, and `bbox` is x, y, width and height, unless `box_format` says otherwise."""
    objects = _by_key(cell)
    if not objects:
        return []
    boxes, labels, crowds = (next((objects[key] for key in keys if key in objects), None) for keys in _KEYS.values())
    if boxes is None or labels is None:
        raise InputError(f"the objects have {list(objects)}. Give them `boxes` and `labels`, or `bbox` and `category`.")
    is_sized = box_format == "xywh" if box_format else "boxes" not in objects
    attributes = objects.get("attributes") or [()] * len(boxes)
    return [
        Box(Box.sized(*box, label="").corners if is_sized else box, as_text(label), names or (), bool(truth(crowd)))
        for box, label, names, crowd in zip(boxes, labels, attributes, crowds or [0] * len(boxes), strict=True)
    ]


def require_sized(cells: Iterable[Any]) -> None:
    """Some sets on the Hub keep corners under `bbox`. Real widths soon include one that is less than its box's x."""
    count = 0
    for objects in map(_by_key, filter(lambda cell: not is_empty(cell), cells)):
        boxes = [list(map(float, box)) for box in objects.get("bbox", [])]
        if "boxes" in objects or any(third < x or fourth < y for x, y, third, fourth in boxes):
            return
        count += len(boxes)
    if count >= _ENOUGH_BOXES:
        raise InputError("`bbox` could be x, y, width and height, or two corners. Set box_format to 'xywh' or 'xyxy'.")


def _by_key(cell: object) -> dict[str, list[Any]]:
    if is_empty(cell):
        raise EmptyCell("objects")
    objects = parse_literal(cell.strip()) if isinstance(cell, str) else cell
    if isinstance(objects, list):  # a record for each object
        return {key: [each.get(key) for each in objects] for each in objects[:1] for key in each}
    if not isinstance(objects, dict):
        raise InputError(f"{cell!r:.60} holds no objects. Give `boxes` and `labels`.")
    return objects
