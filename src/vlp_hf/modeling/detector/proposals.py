"""The region proposal network."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from vlp_hf.modeling.detector import boxes as box_ops
from vlp_hf.modeling.detector.configuration import VinVLDetectorConfig
from vlp_hf.modeling.detector.initialization import starting_at


def make_cell_anchors(config: VinVLDetectorConfig) -> Tensor:
    """The anchors of each map's first cell, (maps, anchors, 4). A pyramid has one size a level."""
    sizes = [[size] for size in config.anchor_sizes] if config.use_fpn else [config.anchor_sizes]
    return torch.tensor(
        [
            [_anchor(stride, ratio, size) for ratio in config.aspect_ratios for size in level_sizes]
            for stride, level_sizes in zip(config.strides, sizes, strict=True)
        ]
    )


def _anchor(stride: int, ratio: float, size: float) -> list[float]:
    width = round(math.sqrt(stride**2 / ratio))  # the original rounds at the scale of one cell
    reach_x, reach_y = ((side * size / stride - 1) / 2 for side in (width, round(width * ratio)))
    centre = (stride - 1) / 2
    return [centre - reach_x, centre - reach_y, centre + reach_x, centre + reach_y]


class ProposalNetwork(nn.Module):
    cell_anchors: Tensor

    def __init__(self, config: VinVLDetectorConfig) -> None:
        super().__init__()
        self.strides = config.strides
        self.register_buffer("cell_anchors", make_cell_anchors(config))
        channels = config.fpn_channels if config.use_fpn else config.stage_channels[3]
        self.conv = starting_at(0.01, nn.Conv2d(channels, channels, 3, padding=1))
        self.objectness = starting_at(0.01, nn.Conv2d(channels, self.cell_anchors.shape[1], 1))
        self.deltas = starting_at(0.01, nn.Conv2d(channels, self.cell_anchors.shape[1] * 4, 1))

    def forward(self, maps: list[Tensor]) -> tuple[list[Tensor], list[Tensor], list[Tensor]]:
        """For each map: anchors (anchors, 4), their logits (batch, anchors) and their deltas (batch, anchors, 4)."""
        anchors, logits, deltas = [], [], []
        for feature_map, cell_anchors, stride in zip(maps, self.cell_anchors, self.strides, strict=True):
            sides = (torch.arange(side, device=feature_map.device) for side in feature_map.shape[-2:])
            corners = torch.stack(torch.meshgrid(*sides, indexing="ij")[::-1] * 2, -1).flatten(0, 1)  # x, y, x, y
            anchors.append((stride * corners[:, None] + cell_anchors.float()).flatten(0, 1))
            hidden = self.conv(feature_map).relu()
            logits.append(self.objectness(hidden).permute(0, 2, 3, 1).flatten(1).float())
            deltas.append(self.deltas(hidden).permute(0, 2, 3, 1).reshape(hidden.shape[0], -1, 4).float())
        return anchors, logits, deltas


@torch.no_grad()
def propose(
    config: VinVLDetectorConfig,
    levels: tuple[list[Tensor], list[Tensor], list[Tensor]],
    image: int,
    image_size: Sequence[int],
    training: bool = False,
) -> Tensor:
    """The likeliest boxes (proposals, 4) of one image of the batch, best first, from the network's output."""
    before, after, total = (
        (config.train_proposals_before_nms, config.train_proposals_after_nms, config.train_fpn_proposals)
        if training
        else (config.proposals_before_nms, config.proposals_after_nms, config.fpn_proposals)
    )
    all_boxes, all_scores = [], []
    for anchors, logits, deltas in zip(*levels, strict=True):
        scores, best = logits[image].topk(min(before, len(anchors)))
        boxes = box_ops.clip(box_ops.decode(deltas[image, best], anchors[best])[:, 0], image_size).nan_to_num()
        kept = box_ops.suppress(boxes, scores, config.proposal_nms_threshold, config.legacy_nms)[:after]
        all_boxes.append(boxes[kept])
        all_scores.append(scores[kept])
    if not config.use_fpn:
        return all_boxes[0]
    return torch.cat(all_boxes)[torch.cat(all_scores).argsort(descending=True, stable=True)[:total]]
