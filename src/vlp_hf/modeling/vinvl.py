"""VinVL's fusion model, OSCAR+ (Zhang et al., 2021): an image is a detector's regions, and their tags are text."""

from typing import Literal

import torch
from torch import Tensor, nn

from vlp_hf.errors import InputError
from vlp_hf.modeling import tasks
from vlp_hf.modeling.aligned import AlignedProjection
from vlp_hf.modeling.config import FusionConfig
from vlp_hf.modeling.embeddings import VisualTokens
from vlp_hf.modeling.fusion import FusionModel
from vlp_hf.modeling.packing import Packing
from vlp_hf.modeling.pretrained import FusionPreTrainedModel
from vlp_hf.modeling.speedups.linear import Linear


class VinVLConfig(FusionConfig):
    """Defaults are those of the base model. `num_match_classes=2` gives plain OSCAR."""

    model_type = "vinvl"

    region_feature_size: int = 2054  # the detector's features and six box values
    region_layer_norm: bool = True
    region_layer_norm_eps: float = 1e-12
    detector_embedding_size: int = 0  # the width of an open-vocabulary detector's features; 0 for other sources
    use_tags: bool = True  # read by `VinVLProcessor.from_config`

    num_match_classes: int = 3
    mlm_on_mismatches: bool = True
    answer_hidden_scale: int = 0
    reasoning_hidden_scale: int = 3
    classifier_act: str = "relu"
    classifier_norm: Literal["before_act", "after_act", "none"] = "after_act"
    classifier_norm_eps: float = 1e-12
    classifier_dropout: float = 0.1
    num_rank_classes: int = 2
    num_negatives: int = 1

    @property
    def aligned_sizes(self) -> tuple[int, ...]:
        """A region's vector starts with the dual encoder's features, if it has any, and goes on with the detector's."""
        of_detector = (self.detector_embedding_size,) if self.detector_embedding_size else ()
        return super().aligned_sizes + of_detector


class RegionEmbedder(nn.Module):
    """A projection of each region's vector, which already holds its box."""

    def __init__(self, config: VinVLConfig) -> None:
        super().__init__()
        self.projection = Linear(config.region_feature_size, config.hidden_size)
        norm = nn.LayerNorm(config.hidden_size, config.region_layer_norm_eps)
        self.norm = norm if config.region_layer_norm else nn.Identity()
        self.dropout = nn.Dropout(config.hidden_dropout_prob)

    def forward(self, region_features: Tensor, region_mask: Tensor | None = None) -> VisualTokens:
        """Embed `region_features` `(images, regions, features)`."""
        mask = _checked_mask(region_features, region_mask, self.projection.in_features)
        packing = Packing.covering(mask)
        embeds = self.projection(packing.pack(region_features).to(self.projection.weight.dtype))
        return VisualTokens(packing.unpack(self.dropout(self.norm(embeds))), mask, region_features[..., -6:-2])


class AlignedRegionEmbedder(nn.Module):
    """For regions that are already tied to words. With a dual encoder, the first of them is the whole image."""

    def __init__(self, config: VinVLConfig) -> None:
        super().__init__()
        self.config = config
        self.projection = AlignedProjection(config, config.region_feature_size - 6)
        self.dropout = nn.Dropout(config.hidden_dropout_prob)

    def forward(self, region_features: Tensor, region_mask: Tensor | None = None) -> VisualTokens:
        """Embed `region_features` `(images, regions, features)`."""
        mask = _checked_mask(region_features, region_mask, self.config.region_feature_size)
        features, boxes = region_features[..., :-6], region_features[..., -6:-2]
        num_global = 1 if self.config.dual_encoder else 0
        embeds = self.dropout(self.projection(features, boxes, mask, num_global))
        return VisualTokens(embeds, mask, boxes, num_global, features[..., : sum(self.config.aligned_sizes)])


def _embedder(config: VinVLConfig) -> nn.Module:
    return AlignedRegionEmbedder(config) if config.aligned_sizes else RegionEmbedder(config)


def _checked_mask(region_features: Tensor, region_mask: Tensor | None, width: int) -> Tensor:
    if region_features.ndim != 3 or region_features.shape[2] != width:
        raise InputError(
            f"region_features must be (images, regions, {width}), "
            f"not {tuple(region_features.shape)}. Use the region source that the model was trained on."
        )
    return torch.ones_like(region_features[..., 0], dtype=torch.bool) if region_mask is None else region_mask.bool()


class VinVLPreTrainedModel(FusionPreTrainedModel):
    """`from_encoder` takes a BERT-like encoder."""

    config_class = VinVLConfig
    visual_embedder_class = staticmethod(_embedder)


class VinVLModel(VinVLPreTrainedModel, FusionModel):
    """VinVL without a head."""


class VinVLForPreTraining(VinVLPreTrainedModel, tasks.ForPreTraining):
    """VinVL with its pretraining heads."""


class VinVLForMaskedLM(VinVLPreTrainedModel, tasks.ForMaskedLM):
    """VinVL for masked language modelling."""


class VinVLForQuestionAnswering(VinVLPreTrainedModel, tasks.ForQuestionAnswering):
    """VinVL for visual question answering."""


class VinVLForClassification(VinVLPreTrainedModel, tasks.ForClassification):
    """VinVL for classes, labels or scores of a text with its images."""


class VinVLForVisualReasoning(VinVLPreTrainedModel, tasks.ForVisualReasoning):
    """VinVL for statements about several images."""


class VinVLForImageTextRetrieval(VinVLPreTrainedModel, tasks.ForImageTextRetrieval):
    """VinVL for image-text retrieval."""


class VinVLForCaptioning(VinVLPreTrainedModel, tasks.ForCaptioning):
    """VinVL for image captioning."""
