"""First weights. transformers fills them a layer at a time, so a layer that departs from the rule carries its scale."""

from typing import Any

from torch import nn
from torchvision.ops import FrozenBatchNorm2d
from transformers import initialization as init


def starting_at[Layer: nn.Module](scale: float, layer: Layer) -> Layer:
    """`layer`, to start with this standard deviation or, if it is a norm, this gain."""
    vars(layer)["initial_scale"] = scale
    return layer


def initialize(layer: Any) -> None:
    scale = getattr(layer, "initial_scale", None)
    if isinstance(layer, FrozenBatchNorm2d):
        for name, value in {"weight": scale or 1, "bias": 0, "running_mean": 0, "running_var": 1}.items():
            init.constant_(getattr(layer, name), value)
    elif isinstance(layer, nn.Conv2d | nn.Linear | nn.Embedding):
        bias = getattr(layer, "bias", None)
        if scale is None:  # He's rule in the ResNet, whose layers have no bias
            init.kaiming_normal_(layer.weight, nonlinearity="relu" if bias is None else "linear")
        else:
            init.normal_(layer.weight, std=scale)
        if bias is not None:
            init.zeros_(bias)
