"""A pretrained ResNet of timm, as the detector's backbone and res5."""

import re
from typing import Any

import torch
from timm.data import IMAGENET_DEFAULT_MEAN
from timm.models.resnet import BasicBlock, Bottleneck, ResNet
from torch import Tensor, nn

from vlp_hf.checkpoints.timm_models import load_timm_model
from vlp_hf.errors import InputError

PIXEL_SPREAD = 58.0  # about the standard deviation of a photo's 8-bit levels, which the detector is fed undivided

_PLAIN_RESNET_PARTS = (
    *(ResNet, BasicBlock, Bottleneck),
    *(nn.Sequential, nn.Conv2d, nn.BatchNorm2d, nn.ReLU, nn.MaxPool2d, nn.Identity),
)


def read_timm_resnet(name: str, use_fpn: bool = False, **hub_options: Any) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """The settings and weights of a `VinVLDetectorModel` for a pretrained ResNet or ResNeXt.

    `name` is a timm name, a Hub repository or a folder.
    """
    resnet = load_timm_model(name, **hub_options)
    resnet.reset_classifier(0, "")
    parts = [part for key, part in resnet.named_modules() if not key.startswith("global_pool")]
    is_plain = all(type(part) in _PLAIN_RESNET_PARTS for part in parts) and type(resnet.conv1) is nn.Conv2d
    if not is_plain or tuple(resnet.pretrained_cfg["mean"]) != IMAGENET_DEFAULT_MEAN:
        raise InputError(f"{name} is not a plain ImageNet ResNet or ResNeXt. Try timm/resnet50.a1_in1k.")
    stages = [resnet.layer1, resnet.layer2, resnet.layer3, resnet.layer4]
    first = stages[0][0]
    settings = {
        "depths": [len(stage) for stage in stages],
        "block": "basic" if isinstance(first, BasicBlock) else "bottleneck",
        "stem_channels": resnet.conv1.out_channels,
        "res2_channels": resnet.num_features // 8,
        "num_groups": first.conv2.groups,
        "width_per_group": first.conv2.out_channels // first.conv2.groups,
        "batch_norm_eps": resnet.bn1.eps,
        "train_frozen_stages": 2,
        **({"size_divisor": 32, "pooler_resolution": 7, "pooler_sampling_ratio": 2} if use_fpn else {}),
    }
    _take_undivided_bgr(resnet)
    weights = {}
    for key, tensor in resnet.state_dict().items():
        key = re.sub(r"^layer", "backbone.stages.", key) if key.startswith("layer") else f"backbone.stages.0.{key}"
        if not key.endswith("num_batches_tracked"):
            weights[key if use_fpn else key.replace("backbone.stages.4.", "region_head.res5.")] = tensor
    return settings, weights


@torch.no_grad()
def _take_undivided_bgr(resnet: Any) -> None:
    """Make the stem take the original's pixels, so that every detector has the same image processor."""
    gains = torch.tensor([PIXEL_SPREAD / (255 * std) for std in resnet.pretrained_cfg["std"]])
    resnet.conv1.weight.copy_((resnet.conv1.weight * gains[:, None, None]).flip(1))
    # The common factor goes into the norm, which leaves the filters at the scale that learning rates expect.
    resnet.bn1.running_mean *= PIXEL_SPREAD
    resnet.bn1.weight /= PIXEL_SPREAD
