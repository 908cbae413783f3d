"""Pictures to padded pixel tensors."""

from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction
from typing import Any

import torch
from PIL import Image
from torchvision.transforms.v2.functional import InterpolationMode, pil_to_tensor, resize, to_pil_image
from transformers import BatchFeature

from vlp_hf.checkpoints.dual_encoders import DualEncoderConfig
from vlp_hf.errors import InputError
from vlp_hf.processing.image_processor import StrictImageProcessor
from vlp_hf.processing.images import ImageSource, image_key, read_image, size_before_reduction

_ALWAYS_SAVED = ("size", "size_divisor", "image_mean", "image_std", "reduce_large_jpegs")


class PixelImageProcessor(StrictImageProcessor):
    """Resizes each image within its aspect ratio, normalises it, and pads the batch at the bottom and right.

    Args:
        size: the short side, or `{"shortest_edge", "longest_edge"}`. The long side's limit defaults to 1333/800 of it.
            `{"height", "width"}` gives every image that size, whatever its shape.
        size_divisor: sides are rounded down to a multiple of this, but never to 0.
        image_mean, image_std: per channel, for levels in 0..1.
        reduce_large_jpegs: decode a JPEG file of over two megapixels at reduced scale, which changes levels slightly.
        do_center_crop: fill a fixed size with the middle of the image, in place of squeezing all of it in.
        resample: Pillow's filter.
        bit_depth: the bits that images of wide integers use, such as 12 for many scans.
    """

    model_input_names = ["pixel_values", "pixel_mask"]
    size: Any
    size_divisor: int
    image_mean: Sequence[float]
    image_std: Sequence[float]
    reduce_large_jpegs = True
    setting_names = frozenset({*_ALWAYS_SAVED, "do_center_crop", "resample", "bit_depth"})
    do_center_crop = False
    resample: int = Image.Resampling.BICUBIC

    def __init__(self, **settings: Any) -> None:
        defaults = {name: getattr(self, name) for name in _ALWAYS_SAVED}
        super().__init__(**defaults | settings)
        size = {"shortest_edge": self.size} if isinstance(self.size, int) else dict(self.size)
        if "shortest_edge" in size:
            size = {"longest_edge": int(1333 / 800 * size["shortest_edge"])} | size
        elif size.keys() != {"height", "width"}:
            raise InputError(f"size must be the short side, or have a shortest_edge or height and width; got {size}.")
        if self.do_center_crop and "height" not in size:
            raise InputError("do_center_crop needs a size with a height and a width.")
        self.size = size

    def key(self, image: ImageSource) -> Hashable:
        return image_key(image)

    def read(self, images: Sequence[ImageSource]) -> list[Image.Image]:
        return _in_threads(self._read_one, images)

    def _read_one(self, image: ImageSource) -> Image.Image:
        return read_image(image, self.output_size if self.reduce_large_jpegs else None, self.bit_depth)

    def output_size(self, height: int, width: int) -> tuple[int, int]:
        """The height and width to which an image is resized, before any crop."""
        if self.do_center_crop:
            scale = max(Fraction(self.size["height"], height), Fraction(self.size["width"], width))
            return int(height * scale), int(width * scale)
        if "height" in self.size:
            return self.size["height"], self.size["width"]
        short, long = self.size["shortest_edge"], self.size["longest_edge"]
        scale = short / min(height, width)
        sides = (short, scale * width) if height < width else (scale * height, short)
        shrink = min(long / max(sides), 1)
        new_height, new_width = (max(int(side * shrink + 0.5) // self.size_divisor, 1) for side in sides)
        return new_height * self.size_divisor, new_width * self.size_divisor

    def visible_box(self, height: int, width: int) -> tuple[float, float, float, float]:
        """The part of an image that the model sees, as x1, y1, x2, y2 in its own pixels."""
        if not self.do_center_crop:
            return 0.0, 0.0, float(width), float(height)
        rows, columns = self.output_size(height, width)
        left, top = (columns - self.size["width"]) // 2, (rows - self.size["height"]) // 2
        right, bottom = left + self.size["width"], top + self.size["height"]
        return left * width / columns, top * height / rows, right * width / columns, bottom * height / rows

    def resize(self, image: Image.Image) -> Image.Image:
        if "height" in self.size:
            box = self.visible_box(image.height, image.width)
            return image.resize((self.size["width"], self.size["height"]), self.resample, box)
        if (full_size := size_before_reduction(image)) is None or self.resample != Image.Resampling.BICUBIC:
            return image.resize(self.output_size(image.height, image.width)[::-1], self.resample)
        size = self.output_size(*full_size[::-1])  # its own sides are rounded
        # Three times as fast as Pillow, whose exact rounding no longer matters here.
        return to_pil_image(resize(pil_to_tensor(image), list(size), InterpolationMode.BICUBIC))

    def preprocess(
        self, images: ImageSource | Sequence[ImageSource], return_tensors: str | None = "pt"
    ) -> BatchFeature:
        """Return `pixel_values` `(images, 3, height, width)` and `pixel_mask` `(images, height, width)`."""
        resized = _in_threads(lambda image: self.resize(self._read_one(image)), as_list(images))
        height, width = max(image.height for image in resized), max(image.width for image in resized)
        pixel_values = torch.zeros(len(resized), 3, height, width)
        pixel_mask = torch.zeros(len(resized), height, width, dtype=torch.bool)
        mean, std = torch.tensor(self.image_mean).view(-1, 1, 1), torch.tensor(self.image_std).view(-1, 1, 1)
        for image, pixels, mask in zip(resized, pixel_values, pixel_mask, strict=True):
            pixels[:, : image.height, : image.width].copy_(pil_to_tensor(image)).div_(255).sub_(mean).div_(std)
            mask[: image.height, : image.width] = True
        return BatchFeature({"pixel_values": pixel_values, "pixel_mask": pixel_mask}, tensor_type=return_tensors)


def tower_settings(dual_encoder: DualEncoderConfig) -> dict[str, Any]:
    """The image processor's settings that give a dual encoder the pixels that it was trained on."""
    side = dual_encoder["image_size"]
    return {
        "size": {"height": side, "width": side},
        "size_divisor": 1,
        "do_center_crop": dual_encoder["crop"],
        "resample": dual_encoder["resample"],
        "image_mean": dual_encoder["image_mean"],
        "image_std": dual_encoder["image_std"],
    }


def _in_threads(work: Callable[[Any], Image.Image], images: Sequence[Any]) -> list[Image.Image]:
    """Pillow frees the interpreter while it decodes and resizes. In a data loader's worker, torch has one thread."""
    if (count := min(torch.get_num_threads(), len(images))) < 2:
        return list(map(work, images))
    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(work, images))


def as_list(images: Any) -> list[Any]:
    """One image, a sequence of them or a stacked array, as a list."""
    is_batch = getattr(images, "ndim", 0) > 3 or (isinstance(images, Sequence) and not isinstance(images, str | bytes))
    items = list(images) if is_batch else [images]
    if not items:
        raise InputError("There are no images.")
    return items
