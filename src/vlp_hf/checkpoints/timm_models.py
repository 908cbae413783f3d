"""Pretrained timm networks, by any of the names that people give them."""

from pathlib import Path
from typing import Any

import timm

from vlp_hf.checkpoints.repository import Repository
from vlp_hf.errors import InputError

_OPEN_CLIP_WEIGHTS = "open_clip_model.safetensors"


def is_timm_model(repository: Repository) -> bool:
    name = repository.name
    if Path(name).is_dir() or ("/" in name and not name.startswith("timm/")):
        return "architecture" in repository.config()
    return True


def load_timm_model(
    name: str, cache_dir: str | None = None, revision: str | None = None, img_size: int | None = None, **_: object
) -> Any:
    """Load `name`, which is a timm name, a Hub id or a folder saved by timm, with its weights."""
    overlay = None
    if Path(name).is_dir():
        source = f"local-dir:{name}"
    elif revision is None and (source := _openai_vit(name)):
        overlay = {"hf_hub_filename": _OPEN_CLIP_WEIGHTS}
    else:
        source = f"hf-hub:{name}{f'@{revision}' if revision else ''}" if "/" in name else name
    try:
        return timm.create_model(
            source, pretrained=True, pretrained_cfg_overlay=overlay, cache_dir=cache_dir, img_size=img_size
        )
    except (OSError, RuntimeError, KeyError, ValueError) as error:
        raise InputError(f"Cannot load pretrained timm weights for {name}: {str(error).splitlines()[0]}") from error


def has_fixed_size(architecture: str) -> bool:
    """Whether a network's feature map needs images of one size. In CLIP's ResNets only the head does."""
    is_clip_resnet = architecture.startswith("resnet") and "_clip" in architecture
    return bool(timm.get_pretrained_cfg_value(architecture, "fixed_input_size")) and not is_clip_resnet


def _openai_vit(name: str) -> str:
    """timm's name for one of OpenAI's CLIP ViTs with the activation that it was trained with, or "" for any other."""
    faithful = name.removeprefix("timm/").replace("_clip_quickgelu_", "_clip_").replace("_clip_", "_clip_quickgelu_")
    return faithful if faithful.startswith("vit_") and faithful.endswith(".openai") and timm.is_model(faithful) else ""
