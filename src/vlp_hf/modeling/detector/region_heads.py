"""Feature maps and regions to one feature a region.

Regions are (regions, 5): an index into the batch, then x1, y1, x2, y2 in pixels.
"""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from vlp_hf.modeling.detector import boxes as box_ops
from vlp_hf.modeling.detector.backbone import make_stage
from vlp_hf.modeling.detector.configuration import VinVLDetectorConfig
from vlp_hf.modeling.detector.pooling import pool_regions
from vlp_hf.modeling.packing import Packing
from vlp_hf.modeling.speedups.folding import convolve_and_normalize, normalize_, run_folded

# Inference takes regions in chunks of about this many pooled values, which bounds its memory.
_CHUNK_VALUES = 5_000_000


def _pool(config: VinVLDetectorConfig, feature_map: Tensor, regions: Tensor, stride: int, step: int = 1) -> Tensor:
    in_cells = regions / regions.new_tensor([1, stride, stride, stride, stride])
    return pool_regions(feature_map, in_cells, config.pooler_resolution, config.pooler_sampling_ratio, step)


class Res5Head(nn.Module):
    """The C4 form: the ResNet's last stage on each region, averaged."""

    def __init__(self, config: VinVLDetectorConfig) -> None:
        super().__init__()
        self.config = config
        self.res5: Any = make_stage(config, 4)

    def forward(self, maps: list[Tensor], regions: Tensor) -> Tensor:
        (c4,), bins = maps, self.config.pooler_resolution**2
        if torch.compiler.is_compiling():
            return self._run(c4, regions).mean((2, 3))
        if self.config.block == "bottleneck" and len(regions) * bins > 4 * c4[:, 0].numel():
            entry = self.res5[0]
            main, shortcut = (nn.functional.conv2d(c4, conv.weight) for conv in (entry.conv1, entry.downsample[0]))
            run = partial(self._run_projected, main, shortcut)
        else:
            run = partial(self._run, c4)
        chunk_size = len(regions) if torch.is_grad_enabled() else _CHUNK_VALUES // (bins * self.config.feature_size)
        return torch.cat([run(chunk).mean((2, 3)) for chunk in regions.split(max(chunk_size, 1))])

    def _run(self, c4: Tensor, regions: Tensor) -> Tensor:
        return run_folded(self.res5, _pool(self.config, c4, regions, *self.config.strides))

    def _run_projected(self, main: Tensor, shortcut: Tensor, regions: Tensor) -> Tensor:
        """Pooling is linear, so the entry block's 1x1 convolutions were applied once, to the whole map, before it."""
        entry, *others = self.res5
        pool = partial(_pool, self.config, regions=regions, stride=self.config.strides[0])
        x = normalize_(entry.bn1, pool(main, step=entry.conv1.stride[0])).relu_()
        x = convolve_and_normalize(entry.conv2, entry.bn2, x).relu_()
        x = convolve_and_normalize(entry.conv3, entry.bn3, x)
        x = x.add_(normalize_(entry.downsample[1], pool(shortcut, step=entry.stride))).relu_()
        for block in others:
            x = run_folded(block, x)
        return x


class PyramidHead(nn.Module):
    """The FPN form: each region is pooled from the level that suits its size, then passes two linear layers."""

    def __init__(self, config: VinVLDetectorConfig) -> None:
        super().__init__()
        self.config = config
        self.fc6 = nn.Linear(config.fpn_channels * config.pooler_resolution**2, config.fpn_head_size)
        self.fc7 = nn.Linear(config.fpn_head_size, config.fpn_head_size)

    def forward(self, maps: list[Tensor], regions: Tensor) -> Tensor:
        # Equation 1 of the FPN paper, counted from P2: a 224-pixel box goes to P4.
        levels = (2 + torch.log2(box_ops.area(regions[:, 1:]).clamp(min=0).sqrt() / 224 + 1e-6)).floor().clamp(0, 3)
        pooled = maps[0].new_zeros(regions.shape[0], self.fc6.in_features)
        for level, stride in enumerate(self.config.strides[:4]):
            own = Packing.covering((levels == level)[None])
            features = own.unpack(_pool(self.config, maps[level], own.pack(regions[None]), stride).flatten(1))[0]
            pooled = features.where((levels == level)[:, None], pooled)
        return self.fc7(self.fc6(pooled).relu()).relu()
