"""Box arithmetic in the original's convention: (x1, y1, x2, y2) are pixel indices, so a box is x2 - x1 + 1 wide.

Moving the far corner out by one pixel turns such a box into torchvision's, whose operators then do the work.
"""

from collections.abc import Sequence

from torch import Tensor
from torchvision import ops
from torchvision.models.detection._utils import BoxCoder

UNIT_WEIGHTS = (1.0, 1.0, 1.0, 1.0)


def _grow(boxes: Tensor, pixels: int = 1) -> Tensor:
    return boxes + boxes.new_tensor([0, 0, pixels, pixels])


def area(boxes: Tensor) -> Tensor:
    return ops.box_area(_grow(boxes))


def overlaps(first: Tensor, second: Tensor) -> Tensor:
    """Intersection over union, (first, second)."""
    return ops.box_iou(_grow(first), _grow(second))


def encode(boxes: Tensor, references: Tensor, weights: Sequence[float] = UNIT_WEIGHTS) -> Tensor:
    """The deltas (n, 4) that move `references` onto `boxes`."""
    return BoxCoder(tuple(weights)).encode_single(_grow(boxes), _grow(references))


def decode(deltas: Tensor, references: Tensor, weights: Sequence[float] = UNIT_WEIGHTS) -> Tensor:
    """`references` (n, 4) moved by `deltas` (n, 4 * choices), as (n, choices, 4)."""
    moved = BoxCoder(tuple(weights)).decode_single(deltas.float(), _grow(references))
    return _grow(moved.unflatten(1, (-1, 4)), -1)


def clip(boxes: Tensor, image_size: Sequence[int]) -> Tensor:
    """`boxes` kept inside an image of (height, width)."""
    height, width = image_size
    return ops.clip_boxes_to_image(boxes, (height - 1, width - 1))


def suppress(boxes: Tensor, scores: Tensor, threshold: float, legacy: bool) -> Tensor:
    """The indices that survive non-maximum suppression, best first.

    The legacy form, which the original used until June 2021, counts the last pixel and keeps the input order.
    """
    if legacy:
        return ops.nms(_grow(boxes), scores, threshold).sort().values
    return ops.nms(boxes, scores, threshold)
