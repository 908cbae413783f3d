"""Any vision network of timm or transformers, as a function from pixels to one feature map."""

import inspect
import math
from typing import Any

import torch
from torch import Tensor, nn

from vlp_hf.checkpoints.timm_models import has_fixed_size
from vlp_hf.modeling.speedups.folding import freeze_batch_norm
from vlp_hf.modeling.speedups.linear import use_faster_linear


class TimmBackbone(nn.Module):
    """A timm classifier, stripped of all that follows its last feature map."""

    def __init__(self, cnn: Any, frozen_norms: bool) -> None:
        super().__init__()
        self.width: int = cnn.num_features
        described = cnn.pretrained_cfg
        self.image_size = described["input_size"][-1] if has_fixed_size(described["architecture"]) else None
        widens_in_head = getattr(cnn, "head_hidden_size", cnn.num_features) != cnn.num_features
        cnn.reset_classifier(0)
        for name in ("head", "pre_logits", *(("conv_head", "norm_head") if widens_in_head else ())):
            if isinstance(getattr(cnn, name, None), nn.Module):
                setattr(cnn, name, nn.Identity())
        self.cnn: Any = use_faster_linear(freeze_batch_norm(cnn) if frozen_norms else cnn)
        for name, module in self.cnn.named_modules():
            module.initialised_by_timm = True
            if name.endswith(".aa") and isinstance(module, nn.AvgPool2d) and module.kernel_size == 2:
                module.ceil_mode = True  # as in the block's shortcut, or CLIP's ResNets fail on a map with an odd side

    def forward(self, pixels: Tensor) -> Tensor:
        return self.cnn.forward_features(pixels)

    def as_map(self, features: Tensor, pixels: Tensor) -> Tensor:
        """`features` as `(images, channels, rows, columns)`."""
        if features.ndim == 3:
            return _square(features[:, getattr(self.cnn, "num_prefix_tokens", 0) :])
        channels_last = getattr(self.cnn, "output_fmt", "NCHW") == "NHWC" or features.shape[1] != self.width
        return features.permute(0, 3, 1, 2) if channels_last else features


class TransformersBackbone(nn.Module):
    """A vision model of transformers, read at its last hidden state."""

    def __init__(self, network: Any, frozen_norms: bool) -> None:
        super().__init__()
        config = network.config
        self.width: int = getattr(config, "hidden_size", None) or config.hidden_sizes[-1]
        self.image_size = getattr(config, "image_size", None)
        self.stretches_positions = "interpolate_pos_encoding" in inspect.signature(network.forward).parameters
        self.network: Any = use_faster_linear(freeze_batch_norm(network) if frozen_norms else network)

    def forward(self, pixels: Tensor) -> Tensor:
        options = {"interpolate_pos_encoding": True} if self.stretches_positions else {}
        return self.network(pixel_values=pixels, **options).last_hidden_state

    def as_map(self, features: Tensor, pixels: Tensor) -> Tensor:
        """`features` as `(images, channels, rows, columns)`. A ViT's class and register tokens come first."""
        if features.ndim == 4:
            return features
        num_patches = (pixels.shape[2] // getattr(self.network.config, "patch_size", 1)) ** 2
        return _square(features[:, -num_patches:])


def _square(tokens: Tensor) -> Tensor:
    """The map whose cells are the last of `tokens` `(images, tokens, channels)`, in raster order."""
    side = math.isqrt(int(tokens.shape[1]))
    return torch.unflatten(tokens[:, -(side**2) :], 1, (side, side)).permute(0, 3, 1, 2)
