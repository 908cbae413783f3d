"""A toy fourth approach, in which an image is the mean colours of its horizontal strips. The shared suite runs it."""

import torch
from torch import nn

import vlp_hf
from vlp_hf.modeling import tasks
from vlp_hf.modeling.config import FusionConfig
from vlp_hf.modeling.fusion import FusionModel
from vlp_hf.modeling.grid import Grid, image_sizes
from vlp_hf.modeling.packing import to_device_of
from vlp_hf.modeling.pretrained import FusionPreTrainedModel
from vlp_hf.processing.pixels import PixelImageProcessor
from vlp_hf.processing.processor import FusionProcessor


class StripsConfig(FusionConfig):
    model_type = "strips"
    strip_height: int = 16


class StripEmbedder(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.strip_height = config.strip_height
        self.projection = nn.Linear(3, config.hidden_size)

    def forward(self, pixel_values, pixel_mask=None):
        capacity = pixel_values.shape[2] // self.strip_height
        heights, widths = image_sizes(pixel_values, pixel_mask).T
        grid = Grid.of(torch.stack([heights // self.strip_height, torch.ones_like(heights)], 1), capacity)
        sums = pixel_values.sum(3).unflatten(2, (-1, self.strip_height)).mean(3).mT[:, : grid.mask.shape[1]]
        means = grid.packing.pack(sums / to_device_of(widths, sums)[:, None, None])
        return grid.tokens(self.projection(means.to(self.projection.weight.dtype)))


class StripsPreTrainedModel(FusionPreTrainedModel):
    config_class = StripsConfig
    visual_embedder_class = StripEmbedder


class StripsModel(StripsPreTrainedModel, FusionModel): ...


class StripsForPreTraining(StripsPreTrainedModel, tasks.ForPreTraining): ...


class StripsForMaskedLM(StripsPreTrainedModel, tasks.ForMaskedLM): ...


class StripsForQuestionAnswering(StripsPreTrainedModel, tasks.ForQuestionAnswering): ...


class StripsForClassification(StripsPreTrainedModel, tasks.ForClassification): ...


class StripsForVisualReasoning(StripsPreTrainedModel, tasks.ForVisualReasoning): ...


class StripsForImageTextRetrieval(StripsPreTrainedModel, tasks.ForImageTextRetrieval): ...


class StripsForCaptioning(StripsPreTrainedModel, tasks.ForCaptioning): ...


class StripsImageProcessor(PixelImageProcessor):
    size, size_divisor, image_mean, image_std = 64, 16, (0.5,) * 3, (0.5,) * 3


class StripsProcessor(FusionProcessor):
    image_processor_type = StripsImageProcessor


vlp_hf.register_approach(StripsPreTrainedModel, StripsProcessor)
