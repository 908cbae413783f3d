"""Images as grids of cells: what the patch and CNN embedders share."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from vlp_hf.modeling.embeddings import VisualTokens
from vlp_hf.modeling.packing import Packing, left_aligned


def image_sizes(pixel_values: Tensor, pixel_mask: Tensor | None) -> Tensor:
    """Each image's height and width `(images, 2)` before it was padded at the bottom and right.

    Without a mask, padding is the rows and columns of exact zeros, which no normalised 8-bit picture has.
    """
    if pixel_mask is not None:
        return torch.stack([pixel_mask[:, :, 0].ne(0).sum(1), pixel_mask[:, 0].ne(0).sum(1)], 1)
    real = pixel_values.ne(0).any(1)
    return torch.stack([line.shape[1] - line.flip(1).byte().argmax(1) for line in (real.any(2), real.any(1))], 1)


@dataclass(frozen=True)
class Grid:
    """The cells of a batch of images, packed image after image in raster order."""

    mask: Tensor  # (images, visual)
    packing: Packing
    image: Tensor  # (cells,)
    cell: Tensor  # (cells, 2): row and column
    shape: Tensor  # (cells, 2): the rows and columns of the cell's own image

    @classmethod
    def of(cls, shapes: Tensor, capacity: int | None = None) -> Self:
        """From each image's rows and columns `(images, 2)`. A compiled graph makes room for `capacity` cells each."""
        mask = left_aligned(shapes[:, 0] * shapes[:, 1], capacity if torch.compiler.is_compiling() else None)
        packing = Packing.covering(mask)
        images, places = (torch.arange(size, device=shapes.device) for size in mask.shape)
        image, place = packing.pack(images[:, None].expand_as(mask)), packing.pack(places * mask)
        shape = shapes[image]
        return cls(mask, packing, image, torch.stack([place // shape[:, 1], place % shape[:, 1]], 1), shape)

    def tokens(self, embeds: Tensor) -> VisualTokens:
        """Pad the cells' embeddings `(cells, hidden)`."""
        boxes = torch.cat([(self.cell / self.shape).flip(1), ((self.cell + 1) / self.shape).flip(1)], 1)
        return VisualTokens(self.packing.unpack(embeds), self.mask, self.packing.unpack(boxes))
