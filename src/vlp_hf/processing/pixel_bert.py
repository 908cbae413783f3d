"""Pixel-BERT's processors."""

from typing import Any

from transformers import PreTrainedConfig

from vlp_hf.processing.pixels import PixelImageProcessor, tower_settings
from vlp_hf.processing.processor import FusionProcessor


class PixelBertImageProcessor(PixelImageProcessor):
    """A short side of 800 and a long side of at most 1333, with ImageNet's normalisation."""

    size = 800
    size_divisor = 1
    image_mean = (0.485, 0.456, 0.406)
    image_std = (0.229, 0.224, 0.225)


class PixelBertProcessor(FusionProcessor):
    """Images and texts to Pixel-BERT's inputs."""

    image_processor_type = PixelBertImageProcessor

    @classmethod
    def settings_for(cls, config: PreTrainedConfig) -> dict[str, Any]:
        settings = {"image_mean": config.image_mean, "image_std": config.image_std}
        if config.dual_encoder:
            return tower_settings(config.dual_encoder) | settings
        if config.image_size:
            settings["size"] = {"height": config.image_size, "width": config.image_size}
        elif config.backbone.startswith("resnext152"):
            settings["size"] = {"shortest_edge": 600, "longest_edge": 1000}
        return settings
