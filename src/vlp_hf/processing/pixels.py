"""Pictures to padded pixel tensors."""

from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from PIL import Image
from torchvision.transforms.v2.functional import InterpolationMode, pil_to_tensor, resize, to_pil_image
from transformers import BaseImageProcessor, BatchFeature

from vlp_hf.errors import InputError
from vlp_hf.processing.images import ImageSource, image_key, read_image, size_before_reduction


class PixelImageProcessor(BaseImageProcessor):
    """Resizes each image within its aspect ratio, normalises it, and pads the batch at the bottom and right.

    Args:
        size: the short side, or `{"shortest_edge", "longest_edge"}`. The long side's limit defaults to 1333/800 of it.
        size_divisor: sides are rounded down to a multiple of this, but never to 0.
        image_mean, image_std: per channel, for levels in 0..1.
        reduce_large_jpegs: decode a JPEG file of over two megapixels at reduced scale, which changes levels slightly.
    """

    model_input_names = ["pixel_values", "pixel_mask"]
    size: Any
    size_divisor: int
    image_mean: Sequence[float]
    image_std: Sequence[float]
    reduce_large_jpegs = True

    def __init__(self, **settings: Any) -> None:
        names = ("size", "size_divisor", "image_mean", "image_std", "reduce_large_jpegs")
        defaults = {name: getattr(self, name) for name in names}
        super().__init__(**defaults | settings)
        size = {"shortest_edge": self.size} if isinstance(self.size, int) else dict(self.size)
        if "shortest_edge" not in size:
            raise InputError(f"size must be the short side or have a shortest_edge; got {self.size}.")
        self.size = {"longest_edge": int(1333 / 800 * size["shortest_edge"])} | size

    def key(self, image: ImageSource) -> Hashable:
        return image_key(image)

    def read(self, images: Sequence[ImageSource]) -> list[Image.Image]:
        return _in_threads(self._read_one, images)

    def _read_one(self, image: ImageSource) -> Image.Image:
        return read_image(image, self.output_size if self.reduce_large_jpegs else None)

    def output_size(self, height: int, width: int) -> tuple[int, int]:
        """The height and width to which an image is resized."""
        short, long = self.size["shortest_edge"], self.size["longest_edge"]
        scale = short / min(height, width)
        sides = (short, scale * width) if height < width else (scale * height, short)
        shrink = min(long / max(sides), 1)
        new_height, new_width = (max(int(side * shrink + 0.5) // self.size_divisor, 1) for side in sides)
        return new_height * self.size_divisor, new_width * self.size_divisor

    def resize(self, image: Image.Image) -> Image.Image:
        if (full_size := size_before_reduction(image)) is None:
            return image.resize(self.output_size(image.height, image.width)[::-1], Image.Resampling.BICUBIC)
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
