"""Vision networks of timm and transformers, as the start of a Pixel-BERT."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import timm
import torch
from torch import nn
from transformers import AutoModel

from vlp_hf.checkpoints.dual_encoders import plain_settings
from vlp_hf.checkpoints.repository import Repository
from vlp_hf.checkpoints.timm_models import has_fixed_size, is_timm_model, load_timm_model
from vlp_hf.errors import InputError


@dataclass(frozen=True)
class PretrainedBackbone:
    network: nn.Module
    settings: dict[str, Any]  # for Pixel-BERT's config


def read_backbone(
    name: str, image_size: int | None, timm_arguments: dict[str, Any] | None, cache_dir: str | None
) -> PretrainedBackbone:
    """Load a network with the size and pixel statistics that it was trained on, unless `image_size` is given."""
    repository = Repository(name, {"cache_dir": cache_dir})
    if is_timm_model(repository):
        return _from_timm(repository, image_size, timm_arguments or {})
    if timm_arguments:
        raise InputError(f"backbone_kwargs are arguments for timm, but {name} is a model of transformers.")
    return _from_transformers(repository)


def _from_timm(repository: Repository, image_size: int | None, changes: dict[str, Any]) -> PretrainedBackbone:
    network = load_timm_model(repository.name, **repository.hub_options)
    described = network.pretrained_cfg
    is_saved_by_user = Path(repository.name).is_dir() or described["hf_hub_id"].partition("/")[0] != "timm"
    arguments = (repository.config().get("model_args", {}) if is_saved_by_user else {}) | changes
    settings = {"backbone": described["architecture"], "image_mean": described["mean"], "image_std": described["std"]}
    size: dict[str, Any] = {}
    if has_fixed_size(described["architecture"]):
        own_size = arguments.pop("img_size", described["input_size"])
        own_side = own_size if isinstance(own_size, int) else own_size[-1]
        settings["image_size"] = size["img_size"] = image_size or own_side
        if image_size or "img_size" in changes:  # timm resizes the positions as it loads
            network = load_timm_model(repository.name, **repository.hub_options, **size)
    settings["backbone_kwargs"] = arguments or None
    return PretrainedBackbone(_rebuilt(network, arguments | size) if changes else network, settings)


def _rebuilt(cnn: Any, changes: dict[str, Any]) -> nn.Module:
    """`cnn` with other timm arguments. Blocks that they add to a ResNet start as the identity."""
    name = cnn.pretrained_cfg["architecture"]
    rebuilt, weights = timm.create_model(name, **changes), cnn.state_dict()
    wanted = rebuilt.state_dict()
    if misfits := [key for key in weights if key not in wanted or wanted[key].shape != weights[key].shape]:
        raise InputError(f"backbone_kwargs {changes} leave no place for {misfits[0]} of the pretrained {name}.")
    for key in rebuilt.load_state_dict(weights, strict=False).missing_keys:
        scale = wanted[key]
        if scale.ndim == 1 and key.endswith(".weight") and not scale.any():
            # timm zeroes the block's last norm, which could never recover once frozen. Zero its convolution instead.
            scale.fill_(1)
            wanted[key.replace(".bn", ".conv")].zero_()
    return rebuilt


def _from_transformers(repository: Repository) -> PretrainedBackbone:
    model, report = AutoModel.from_pretrained(
        repository.name, dtype=torch.float32, output_loading_info=True, **repository.hub_options
    )
    network = getattr(model, "vision_model", model)
    if network.main_input_name != "pixel_values":
        raise InputError(f"{repository.name} is not a vision network. Name a CNN or a ViT as the backbone.")
    if missing := sorted(key for key in report["missing_keys"] if "pooler" not in key):
        raise InputError(f"{repository.name} lacks {len(missing)} weights, such as {missing[0]}.")
    pixels = repository.json("preprocessor_config.json")
    settings: dict[str, Any] = {
        "backbone": network.config.model_type,
        "backbone_config": plain_settings(network.config),
        **{key: pixels[key] for key in ("image_mean", "image_std") if key in pixels},
    }
    if hasattr(network.config, "patch_size") and isinstance(crop := pixels.get("crop_size"), dict):
        settings["image_size"] = crop["height"]  # DINOv2 stores positions for a size that it is seldom shown
    return PretrainedBackbone(network, settings)
