"""Detection rows to training batches."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from PIL import Image, ImageOps
from torch import Tensor
from torchvision.ops import clip_boxes_to_image
from transformers import PreTrainedConfig

from vlp_hf.errors import InputError
from vlp_hf.processing.detector import VinVLDetectorImageProcessor, scale_boxes

_ATTRIBUTE_SLOTS = 16


@dataclass
class DetectionCollator:
    """Resizes, flips and pads rows of `image` and `objects`, and numbers their names as `config` does.

    Left out are crowd boxes, boxes with no area inside the image, and names that `config` lacks. Use it with
    `TrainingArguments(remove_unused_columns=False)`.
    """

    image_processor: VinVLDetectorImageProcessor
    config: PreTrainedConfig
    shortest_edges: Sequence[int] = ()  # one is drawn for each image; by default the image processor's
    flip_probability: float = 0.5

    def __post_init__(self) -> None:
        self._label_ids = {name: index for index, name in self.config.id2label.items() if index}
        self._attribute_ids = {name: index for index, name in self.config.id2attribute.items() if index}

    def __call__(self, rows: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
        pictures, labels = zip(*map(self._prepare, rows), strict=True)
        return {**self.image_processor.stack(pictures), "labels": list(labels)}

    def _prepare(self, row: Mapping[str, Any]) -> tuple[Image.Image, dict[str, Tensor]]:
        if "image" not in row or "objects" not in row:
            raise InputError(f"A row needs image and objects, but has {list(row)}. Set remove_unused_columns=False.")
        original, objects = self.image_processor.read(row["image"]), self._number(row["objects"])
        edge = self.shortest_edges[int(torch.randint(len(self.shortest_edges), ()))] if self.shortest_edges else None
        picture = self.image_processor.resize_picture(original, edge)
        boxes = scale_boxes(objects["boxes"], original.size, picture.size)
        if torch.rand(()) < self.flip_probability:
            picture = ImageOps.mirror(picture)
            boxes[:, [0, 2]] = picture.width - boxes[:, [2, 0]]
        objects["boxes"] = boxes = clip_boxes_to_image(boxes, (picture.height - 1, picture.width - 1))
        has_area = (boxes[:, 2:] > boxes[:, :2]).all(1)
        return picture, {name: values[has_area] for name, values in objects.items()}

    def _number(self, objects: Mapping[str, Any]) -> dict[str, Tensor]:
        labels = objects["labels"]
        crowds, attributes = objects.get("is_crowd") or [False] * len(labels), objects.get("attributes")
        kept = [index for index, label in enumerate(labels) if label in self._label_ids and not crowds[index]]
        slots = torch.zeros(len(kept), _ATTRIBUTE_SLOTS, dtype=torch.long)
        for slot_row, names in zip(slots, (attributes[index] for index in kept) if attributes else (), strict=False):
            ids = [self._attribute_ids[name] for name in names if name in self._attribute_ids][:_ATTRIBUTE_SLOTS]
            slot_row[: len(ids)] = torch.tensor(ids)
        return {
            "boxes": torch.tensor([objects["boxes"][index] for index in kept], dtype=torch.float32).reshape(-1, 4),
            "class_labels": torch.tensor([self._label_ids[labels[index]] for index in kept], dtype=torch.long),
            "attribute_labels": slots,
        }
