"""ViLT's processors."""

from typing import Any

from transformers import PreTrainedConfig

from vlp_hf.processing.pixels import PixelImageProcessor, tower_settings
from vlp_hf.processing.processor import FusionProcessor


class ViLTImageProcessor(PixelImageProcessor):
    """A short side of 384 and a long side of at most 608, in multiples of 32, scaled to -1..1."""

    size = 384
    size_divisor = 32
    image_mean = (0.5, 0.5, 0.5)
    image_std = (0.5, 0.5, 0.5)


class ViLTProcessor(FusionProcessor):
    """Images and texts to ViLT's inputs."""

    image_processor_type = ViLTImageProcessor

    @classmethod
    def settings_for(cls, config: PreTrainedConfig) -> dict[str, Any]:
        sizes = {"size": config.image_size, "size_divisor": config.patch_size}
        levels = {"image_mean": config.image_mean, "image_std": config.image_std}
        return (tower_settings(config.dual_encoder) if config.dual_encoder else sizes) | levels
