"""Visual tokens from aligned features: those that a pretrained network has already tied to words."""

import torch
from torch import Tensor, nn
from transformers import initialization as init

from vlp_hf.modeling.config import FusionConfig
from vlp_hf.modeling.speedups.linear import Linear

_MEMORY = 100_000  # in tokens; beyond it, the moments follow new data
_BOX_FREQUENCIES = (0.5, 1.0, 2.0)
_TOKEN_SCALE = 0.5  # about that of a pretrained encoder's word embeddings, after their norm


class RunningMoments(nn.Module):
    """The mean and variance of the features met in training, for whole-image tokens and for the others apart.

    Aligned features share a large common part. What tells photos apart shows only once it is taken away.
    """

    mean: Tensor
    variance: Tensor
    count: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(2, width))
        self.register_buffer("variance", torch.ones(2, width))
        self.register_buffer("count", torch.zeros(2))

    def reset_buffers(self) -> None:
        init.zeros_(self.mean)
        init.ones_(self.variance)
        init.zeros_(self.count)

    @torch.no_grad()
    def update(self, features: Tensor, mask: Tensor, num_global: int) -> None:
        """Take in the real tokens of `features` `(images, visual, width)`."""
        real = mask.to(features.device)[..., None]
        for kind, tokens in enumerate((slice(num_global), slice(num_global, None))):
            values, weights = features[:, tokens].float(), real[:, tokens].float()
            count = weights.sum()
            mean = (values * weights).sum((0, 1)) / count.clamp(min=1)
            variance = ((values - mean).square() * weights).sum((0, 1)) / count.clamp(min=1)
            share = count / (self.count[kind] + count).clamp(min=1)
            shift = mean - self.mean[kind]
            self.variance[kind] += share * (variance - self.variance[kind] + (1 - share) * shift.square())
            self.mean[kind] += share * shift
            self.count[kind] = (self.count[kind] + count).clamp(max=_MEMORY)

    def centre(self, features: Tensor, num_global: int) -> Tensor:
        return features - self.mean[_kinds(features, num_global)]

    def standardize(self, features: Tensor, num_global: int) -> Tensor:
        return self.centre(features, num_global) * (self.variance[_kinds(features, num_global)] + 1e-6).rsqrt()


class AlignedProjection(nn.Module):
    """Standardised features and their boxes, projected to the encoder's width."""

    def __init__(self, config: FusionConfig, width: int) -> None:
        super().__init__()
        self.moments = RunningMoments(width)
        self.feature_dropout = nn.Dropout(config.feature_dropout_prob)
        self.features = Linear(width, config.hidden_size)
        self.boxes = Linear(8 * 2 * len(_BOX_FREQUENCIES), config.hidden_size, bias=False)
        self.norm = nn.LayerNorm(config.hidden_size, config.layer_norm_eps)

    def forward(self, features: Tensor, boxes: Tensor, mask: Tensor, num_global: int) -> Tensor:
        """Embed `features` `(images, visual, width)`, whose `boxes` are x1, y1, x2, y2 in fractions of the image."""
        if self.training and self.features.weight.requires_grad:
            self.moments.update(features, mask, num_global)
        dtype = self.features.weight.dtype
        standard = self.feature_dropout(self.moments.standardize(features, num_global))
        embeds = self.features(standard.to(dtype)) + self.boxes(_waves(boxes).to(dtype))
        return self.norm(embeds) * _TOKEN_SCALE


def _kinds(features: Tensor, num_global: int) -> Tensor:
    return (torch.arange(features.shape[1], device=features.device) >= num_global).long()


def _waves(boxes: Tensor) -> Tensor:
    """Sines and cosines of each box's corners, centre and size, large enough to be heard beside its features."""
    first, last = boxes[..., :2], boxes[..., 2:]
    measures = torch.cat([boxes, (first + last) / 2, last - first], -1)
    angles = (measures[..., None] * boxes.new_tensor(_BOX_FREQUENCIES) * torch.pi).flatten(-2)
    return 3 * torch.cat([angles.sin(), angles.cos()], -1)
