"""Images as grids of cells: what the patch and CNN embedders share."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from vlp_hf.modeling.embeddings import VisualTokens
from vlp_hf.modeling.packing import Packing, left_aligned


def image_sizes(pixel_values: Tensor, pixel_mask: Tensor | None) -> Tensor:
    """Each image's height and width `(images, 2)` before it was padded at the bottom and right.

    Without a mask, padding is the rows and columns of exact zeros, which no normalised 8-bit picture has.
    """
    if pixel_mask is not None:
        return torch.stack([pixel_mask[:, :, 0].count_nonzero(1), pixel_mask[:, 0].count_nonzero(1)], 1)
    real = pixel_values.ne(0).any(1)
    return torch.stack([line.shape[1] - line.flip(1).byte().argmax(1) for line in (real.any(2), real.any(1))], 1)


@dataclass(frozen=True)
class Grid:
    """The cells of a batch of images, packed image after image in raster order."""

    shapes: Tensor  # (images, 2): rows and columns

    @cached_property
    def mask(self) -> Tensor:
        return left_aligned(self.shapes.prod(1))

    @cached_property
    def cells(self) -> tuple[Tensor, Tensor, Tensor]:
        """Each cell's image `(cells,)`, its row and column `(cells, 2)`, and its grid's shape `(cells, 2)`."""
        image, place = self.mask.nonzero(as_tuple=True)
        shape = self.shapes[image]
        return image, torch.stack([place // shape[:, 1], place % shape[:, 1]], 1), shape

    def tokens(self, embeds: Tensor) -> VisualTokens:
        """Pad the cells' embeddings `(cells, hidden)`."""
        _, cell, shape = self.cells
        boxes = torch.cat([(cell / shape).flip(1), ((cell + 1) / shape).flip(1)], 1)
        packing = Packing.of(self.mask)
        return VisualTokens(packing.unpack(embeds), self.mask, packing.unpack(boxes))
