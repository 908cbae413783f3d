"""ROIAlign for channels-last maps."""

import torch
from torch import Tensor, nn
from torchvision.ops import roi_align


def pool_regions(feature_map: Tensor, regions: Tensor, resolution: int, sampling_ratio: int, step: int = 1) -> Tensor:
    """Every `step`-th bin of torchvision's `roi_align(aligned=False)`, as (regions, channels, bins, bins).

    `regions` is (regions, 5): an index into the batch, then x1, y1, x2, y2 in cells. A bin is a weighted sum of a few
    cells, so it is read as an embedding bag: whole channel vectors at a time, where torchvision goes value by value.
    """
    if torch.compiler.is_compiling():  # a graph cannot size its bags by the boxes
        return roi_align(feature_map, regions, resolution, sampling_ratio=sampling_ratio)[:, :, ::step, ::step]
    _, channels, height, width = feature_map.shape
    row_weights, rows = _taps(regions[:, 2::2], height, resolution, sampling_ratio, step)
    column_weights, columns = _taps(regions[:, 1::2], width, resolution, sampling_ratio, step)
    rows = rows + height * regions[:, 0, None, None].long()
    weights = row_weights[:, :, None, :, None] * column_weights[:, None, :, None, :]  # (regions, bin, bin, tap, tap)
    cells = rows[:, :, None, :, None] * width + columns[:, None, :, None, :]
    used = weights > 0
    counts = used.sum((3, 4)).flatten()
    table = feature_map.permute(0, 2, 3, 1).reshape(-1, channels).float()
    bins = nn.functional.embedding_bag(
        cells[used], table, counts.cumsum(0) - counts, mode="sum", per_sample_weights=weights[used]
    )
    return bins.view(*weights.shape[:3], channels).permute(0, 3, 1, 2).to(feature_map.dtype)


def _taps(edges: Tensor, length: int, resolution: int, sampling_ratio: int, step: int) -> tuple[Tensor, Tensor]:
    """The weights and cells, (regions, bins, taps), that each bin reads along one axis.

    ROIAlign is linear and separable, so pooling an identity matrix reveals them.
    """
    strips = edges.new_zeros(len(edges), 5)
    strips[:, 2::2] = edges
    identity = torch.eye(length, dtype=edges.dtype, device=edges.device)[None, :, :, None]
    weights = roi_align(identity, strips, (resolution, 1), sampling_ratio=sampling_ratio)[:, :, ::step, 0].mT
    return weights.topk(int(weights.count_nonzero(-1).max()) if len(edges) else 0)
