"""Images to the detector's input, and its output back to the images' own pixels."""

from collections.abc import Sequence
from typing import Any, TypedDict

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torchvision.ops import clip_boxes_to_image
from transformers import BatchFeature

from vlp_hf.errors import InputError
from vlp_hf.processing.image_processor import StrictImageProcessor
from vlp_hf.processing.images import ImageSource, read_image

_PER_DETECTION = ("scores", "boxes", "features", "attributes", "attribute_scores")


class _Settings(TypedDict, total=False):
    shortest_edge: int
    longest_edge: int
    image_mean: Sequence[float]
    image_std: Sequence[float]
    bit_depth: int | None


class VinVLDetectorImageProcessor(StrictImageProcessor):
    """Resizes as the original does, and gives B, G, R levels of 0..255 less `image_mean`, over `image_std`."""

    model_input_names = ["pixel_values", "pixel_mask"]
    valid_kwargs = _Settings
    setting_names = frozenset(_Settings.__annotations__)

    def __init__(
        self,
        shortest_edge: int = 600,
        longest_edge: int = 1000,
        image_mean: Sequence[float] = (103.530, 116.280, 123.675),
        image_std: Sequence[float] = (1.0, 1.0, 1.0),
        bit_depth: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if not all(isinstance(edge, int) and edge > 0 for edge in (shortest_edge, longest_edge)):
            raise InputError(
                f"shortest_edge and longest_edge count pixels; got {shortest_edge!r} and {longest_edge!r}."
            )
        self.shortest_edge, self.longest_edge = shortest_edge, longest_edge
        self.image_mean, self.image_std = list(image_mean), list(image_std)
        self.bit_depth = bit_depth

    def read(self, image: ImageSource) -> Image.Image:
        return read_image(image, bit_depth=self.bit_depth)

    def preprocess(
        self, images: ImageSource | list[ImageSource], boxes: Any = None, return_tensors: str | None = "pt"
    ) -> BatchFeature:
        """The model's inputs. `boxes` holds, for each image, x1, y1, x2, y2 in its own pixels."""
        pictures = [self.read(image) for image in (images if isinstance(images, list | tuple) else [images])]
        resized = [self.resize_picture(picture) for picture in pictures]
        inputs = BatchFeature(self.stack(resized), tensor_type=return_tensors)
        if boxes is not None:
            if len(boxes) != len(pictures):
                raise InputError(f"Got {len(boxes)} lists of boxes for {len(pictures)} images. Give one list an image.")
            inputs["boxes"] = [
                scale_boxes(_check_boxes(own, picture.size), picture.size, small.size)
                for own, picture, small in zip(boxes, pictures, resized, strict=True)
            ]
        return inputs

    def resize_picture(self, picture: Image.Image, shortest_edge: int | None = None) -> Image.Image:
        """Bring the short side to `shortest_edge`, or as near as `longest_edge` allows."""
        short, long = sorted(picture.size)
        target = shortest_edge or self.shortest_edge
        if long / short * target > self.longest_edge:
            target = round(self.longest_edge * short / long)
        size = (target, int(target * long / short)) if target else (1, self.longest_edge)
        return picture.resize(size if picture.width < picture.height else size[::-1], Image.Resampling.BILINEAR)

    def stack(self, pictures: Sequence[Image.Image]) -> dict[str, Tensor]:
        """Normalise resized pictures, and pad them at the right and bottom."""
        if not pictures:
            raise InputError("The list of images is empty. Give at least one.")
        width, height = np.max([picture.size for picture in pictures], axis=0)
        pixels = np.zeros((len(pictures), height, width, 3), np.float32)
        mask = np.zeros(pixels.shape[:3], bool)
        mean, std = np.array([self.image_mean, self.image_std], np.float32)
        for index, picture in enumerate(pictures):
            pixels[index, : picture.height, : picture.width] = (np.asarray(picture)[..., ::-1] - mean) / std
            mask[index, : picture.height, : picture.width] = True
        return {"pixel_values": torch.from_numpy(pixels).permute(0, 3, 1, 2), "pixel_mask": torch.from_numpy(mask)}

    def post_process_object_detection(
        self, outputs: Any, threshold: float = 0.0, target_sizes: Tensor | Sequence[Sequence[int]] | None = None
    ) -> list[dict[str, Tensor]]:
        """Each image's `labels`, `scores`, `boxes`, `features` and any `attributes` and `attribute_scores`.

        Boxes are scaled to `target_sizes`, each a height and a width, if those are given.
        """
        results = []
        for image, (height, width) in enumerate(outputs["image_sizes"].tolist()):
            kept = (outputs["classes"][image] > 0) & (outputs["scores"][image] >= threshold)
            result = {name: outputs[name][image][kept] for name in _PER_DETECTION if name in outputs}
            if target_sizes is not None:
                target_height, target_width = map(int, target_sizes[image])
                result["boxes"] = scale_boxes(result["boxes"], (width, height), (target_width, target_height))
            results.append({"labels": outputs["classes"][image][kept], **result})
        return results


def scale_boxes(boxes: Tensor, old: tuple[int, int], new: tuple[int, int]) -> Tensor:
    """Move x1, y1, x2, y2 from one size of an image to another, each a width and a height."""
    return boxes * boxes.new_tensor([new[0] / old[0], new[1] / old[1]] * 2)


def _check_boxes(boxes: Any, size: tuple[int, int]) -> Tensor:
    problem = "Boxes must be rows of finite x1, y1, x2, y2, with x1 <= x2 and y1 <= y2"
    try:
        boxes = torch.as_tensor(boxes, dtype=torch.float32, device="cpu") if len(boxes) else torch.zeros(0, 4)
    except (TypeError, ValueError) as error:
        raise InputError(f"{problem}: {error}") from error
    if boxes.shape[1:] != (4,):
        raise InputError(f"{problem}; got shape {tuple(boxes.shape)}.")
    if (bad := ~boxes.isfinite().all(1) | (boxes[:, 2:] < boxes[:, :2]).any(1)).any():
        raise InputError(f"{problem}; got {boxes[bad][0].tolist()}.")
    return clip_boxes_to_image(boxes, size[::-1])
