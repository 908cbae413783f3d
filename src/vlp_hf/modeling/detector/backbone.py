"""Pixels to feature maps: a ResNet of timm's blocks, up to C4 or under a feature pyramid."""

from collections import OrderedDict
from functools import partial
from typing import Any

import torch
from timm.models.resnet import BasicBlock, Bottleneck, downsample_conv
from torch import Tensor, nn
from torchvision.ops import FrozenBatchNorm2d

from vlp_hf.checkpoints.timm_resnet import PIXEL_SPREAD
from vlp_hf.modeling.detector.configuration import VinVLDetectorConfig
from vlp_hf.modeling.detector.initialization import starting_at
from vlp_hf.modeling.speedups.folding import run_folded

_WHOLE_MAP_CELLS = 16_000
_BAND_ROWS = 32


def make_stage(config: VinVLDetectorConfig, stage: int) -> nn.Sequential:
    """Stage 1 to 4 of the ResNet."""

    def norm(channels: int, **placement: Any) -> nn.Module:
        return FrozenBatchNorm2d(channels, config.batch_norm_eps)

    inputs, outputs = config.stage_channels[stage - 1 : stage + 1]
    if config.block == "basic":
        block = partial(BasicBlock, planes=outputs, norm_layer=norm)
    else:
        # timm takes a group's width in 64ths of `planes` and rounds down, hence the half.
        planes, group_width = outputs // 4, config.width_per_group * 2 ** (stage - 1) + 0.5
        block = partial(
            Bottleneck,
            planes=planes,
            cardinality=config.num_groups,
            base_width=64 * group_width / planes,
            norm_layer=norm,
        )
    stride = 1 if stage == 1 else 2
    shortcut = downsample_conv(inputs, outputs, 1, stride, norm_layer=norm) if inputs != outputs or stride > 1 else None
    entry = block(inputs, stride=stride, downsample=shortcut)
    if config.stride_in_1x1 and config.block == "bottleneck":
        entry.conv1.stride, entry.conv2.stride = entry.conv2.stride, entry.conv1.stride
    blocks = [entry, *(block(outputs) for _ in range(config.depths[stage - 1] - 1))]
    for each in blocks:  # frozen norms do not normalise: quiet branches keep an untrained net from blowing up
        starting_at(0.25, each.bn2 if config.block == "basic" else each.bn3)
    return nn.Sequential(*blocks)


def _make_stem(config: VinVLDetectorConfig) -> nn.Sequential:
    return nn.Sequential(
        OrderedDict(
            conv1=nn.Conv2d(3, config.stem_channels, 7, stride=2, padding=3, bias=False),
            bn1=starting_at(1 / PIXEL_SPREAD, FrozenBatchNorm2d(config.stem_channels, config.batch_norm_eps)),
            act1=nn.ReLU(inplace=True),
            pool=nn.MaxPool2d(3, stride=2, padding=1),
        )
    )


def _run_block(block: Any, x: Tensor) -> Tensor:
    """`block(x)`. A CPU takes a large map in overlapping bands of rows, so only input and output are ever whole."""
    height, width, stride = *x.shape[-2:], block.stride
    if torch.compiler.is_compiling() or torch.is_grad_enabled() or not x.is_cpu or height * width <= _WHOLE_MAP_CELLS:
        return run_folded(block, x)
    reach = stride * (2 if isinstance(block, BasicBlock) else 1)  # of the block's 3x3 convolutions
    for top in range(0, height, _BAND_ROWS):
        above = min(top, reach)
        band = run_folded(block, x[:, :, top - above : top + _BAND_ROWS + reach])
        band = band[:, :, above // stride : (above + _BAND_ROWS) // stride]
        if top == 0:
            output = band.new_empty(len(x), -(-height // stride), band.shape[3], band.shape[1]).permute(0, 3, 1, 2)
        output[:, :, top // stride : (top + _BAND_ROWS) // stride] = band
    return output


class FeaturePyramid(nn.Module):
    """C2..C5 to P2..P6. Unlike torchvision's, it enlarges bilinearly."""

    def __init__(self, input_channels: list[int], channels: int) -> None:
        super().__init__()
        self.laterals = nn.ModuleList(nn.Conv2d(inputs, channels, 1) for inputs in input_channels)
        self.outputs = nn.ModuleList(nn.Conv2d(channels, channels, 3, padding=1) for _ in input_channels)

    def forward(self, maps: list[Tensor]) -> list[Tensor]:
        merged = [lateral(feature_map) for lateral, feature_map in zip(self.laterals, maps, strict=True)]
        for level in reversed(range(len(merged) - 1)):
            from_above = nn.functional.interpolate(merged[level + 1], merged[level].shape[-2:], mode="bilinear")
            merged[level] = merged[level] + from_above
        levels = [output(feature_map) for output, feature_map in zip(self.outputs, merged, strict=True)]
        return [*levels, levels[-1][:, :, ::2, ::2]]


class Backbone(nn.Module):
    def __init__(self, config: VinVLDetectorConfig) -> None:
        super().__init__()
        self.size_divisor = config.size_divisor
        stages = (make_stage(config, stage) for stage in range(1, 5 if config.use_fpn else 4))
        self.stages = nn.ModuleList([_make_stem(config), *stages])
        self.fpn = FeaturePyramid(config.stage_channels[1:], config.fpn_channels) if config.use_fpn else None

    def forward(self, pixel_values: Tensor) -> list[Tensor]:
        """One map (batch, channels, rows, columns) for each of `config.strides`."""
        height, width = pixel_values.shape[-2:]
        x = nn.functional.pad(pixel_values, (0, -width % self.size_divisor, 0, -height % self.size_divisor))
        stem, *stages = self.stages
        x, maps = run_folded(stem, x), []
        for stage in stages:
            for block in stage.children():
                x = _run_block(block, x)
            if self.fpn is not None:
                maps.append(x)
        return [x] if self.fpn is None else self.fpn(maps)
