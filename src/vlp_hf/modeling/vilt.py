"""ViLT (Kim, Son and Kim, 2021): an image is a sequence of linearly projected patches."""

from os import PathLike
from typing import Any

import torch
from torch import Tensor, nn

from vlp_hf.checkpoints import Checkpoint
from vlp_hf.checkpoints.vit import read_vit
from vlp_hf.errors import InputError
from vlp_hf.modeling import tasks
from vlp_hf.modeling.config import FusionConfig
from vlp_hf.modeling.embeddings import VisualTokens
from vlp_hf.modeling.fusion import FusionModel
from vlp_hf.modeling.grid import Grid, image_sizes
from vlp_hf.modeling.packing import to_device_of
from vlp_hf.modeling.pretrained import FusionPreTrainedModel
from vlp_hf.modeling.speedups.linear import Linear
from vlp_hf.modeling.towers import ImageTower


class ViLTConfig(FusionConfig):
    """Defaults are those of ViLT-B/32."""

    model_type = "vlp_vilt"

    image_size: int = 384  # the side of the square for which positions are stored
    patch_size: int = 32
    num_global_tokens: int = 1  # the image [CLS], and a ViT's register or distillation tokens
    patch_layer_norm: bool = False  # as in CLIP's ViT
    image_mean: tuple[float, ...] = (0.5, 0.5, 0.5)
    image_std: tuple[float, ...] = (0.5, 0.5, 0.5)

    max_position_embeddings: int = 40
    pre_norm: bool = True
    layer_norm_eps: float = 1e-6
    attention_probs_dropout_prob: float = 0.0
    activation_dropout_prob: float = 0.1
    modality_type_vocab_size: int = 2
    alignment_weight: float = 0.1
    shared_pass: bool = False
    max_visual_tokens: int | None = 200
    tie_word_embeddings: bool = False

    @property
    def has_patches(self) -> bool:
        return True


class PatchEmbedder(nn.Module):
    """An image [CLS], then the patches in raster order. Positions are stretched over each image's own grid.

    A dual encoder's image tower, if there is one, stands beside them. Only heads read its embedding of the image.
    """

    def __init__(self, config: ViLTConfig) -> None:
        super().__init__()
        width, side = config.hidden_size, config.image_size // config.patch_size
        self.patch_size = config.patch_size
        self.projection = Linear(3 * config.patch_size**2, width)
        self.positions = nn.Parameter(torch.empty(side, side, width))
        self.global_tokens = nn.Parameter(torch.empty(config.num_global_tokens, width))
        self.global_positions = nn.Parameter(torch.empty(config.num_global_tokens, width))
        self.mask_token = nn.Parameter(torch.empty(width)) if config.patch_weight else None
        self.norm = nn.LayerNorm(width, config.layer_norm_eps) if config.patch_layer_norm else nn.Identity()
        self.dropout = nn.Dropout(config.hidden_dropout_prob)
        dual_encoder = config.dual_encoder
        self.tower = ImageTower(dual_encoder, config.image_mean, config.image_std) if dual_encoder else None

    def forward(
        self, pixel_values: Tensor, pixel_mask: Tensor | None = None, replaced_patches: Tensor | None = None
    ) -> VisualTokens:
        """Embed `pixel_values` `(images, 3, height, width)`, with the mask token at `replaced_patches`."""
        size = self.patch_size
        if pixel_values.ndim != 4 or pixel_values.shape[1] != 3:
            raise InputError(f"pixel_values must be (images, 3, height, width), not {tuple(pixel_values.shape)}.")
        shapes = image_sizes(pixel_values, pixel_mask) // size
        if not torch.compiler.is_compiling() and not shapes.all():
            raise InputError(f"An image is smaller than one patch. Set the image processor's size_divisor to {size}.")
        rows, columns = pixel_values.shape[2] // size, pixel_values.shape[3] // size
        grid = Grid.of(shapes, rows * columns)
        image, cell, shape = (to_device_of(each, pixel_values) for each in (grid.image, grid.cell, grid.shape))
        tiled = pixel_values[:, :, : rows * size, : columns * size].reshape(-1, 3, rows, size, columns, size)
        patches = tiled.permute(0, 2, 4, 1, 3, 5)[image, cell[:, 0], cell[:, 1]]
        embeds = self.projection(patches.flatten(1).to(self.positions.dtype))  # (patches, hidden)
        if replaced_patches is not None and self.mask_token is not None:
            embeds = torch.where(grid.packing.pack(replaced_patches)[:, None], self.mask_token, embeds)
        local = grid.tokens(embeds + self._positions_at(cell, shape))

        images, count = local.mask.shape[0], len(self.global_tokens)
        leading = (self.global_tokens + self.global_positions).expand(images, -1, -1)
        whole_image = nn.functional.pad(local.boxes.new_ones(images, count, 2), (2, 0))
        return VisualTokens(
            self.dropout(self.norm(torch.cat([leading, local.embeds], 1))),
            torch.cat([local.mask.new_ones(images, count), local.mask], 1),
            torch.cat([whole_image, local.boxes], 1),
            count,
            None if self.tower is None else self.tower(pixel_values)[:, :1],
        )

    def _positions_at(self, cell: Tensor, shape: Tensor) -> Tensor:
        """Bilinear resizing with aligned corners, as one product for the cells of all images."""
        side = len(self.positions)
        spot = cell * (side - 1) / (shape - 1).clamp(min=1)  # (patches, 2), on the stored grid
        nearness = (1 - (spot[..., None] - torch.arange(side, device=cell.device)).abs()).clamp(min=0)
        weights = nearness[:, 0, :, None] * nearness[:, 1, None, :]  # (patches, side, side)
        return weights.flatten(1).to(self.positions.dtype) @ self.positions.flatten(0, 1)


class ViLTPreTrainedModel(FusionPreTrainedModel):
    """`from_encoder` takes a ViT: a timm name, or a repo or folder of timm or transformers."""

    config_class = ViLTConfig
    visual_embedder_class = PatchEmbedder
    starts_from_text = False

    @classmethod
    def read_encoder(cls, encoder: str | PathLike[str], settings: dict[str, Any], **hub_options: Any) -> Checkpoint:
        return read_vit(encoder, settings.get("image_size"), **hub_options)


class ViLTModel(ViLTPreTrainedModel, FusionModel):
    """ViLT without a head."""


class ViLTForPreTraining(ViLTPreTrainedModel, tasks.ForPreTraining):
    """ViLT with its pretraining heads."""


class ViLTForMaskedLM(ViLTPreTrainedModel, tasks.ForMaskedLM):
    """ViLT for masked language modelling."""


class ViLTForQuestionAnswering(ViLTPreTrainedModel, tasks.ForQuestionAnswering):
    """ViLT for visual question answering."""


class ViLTForClassification(ViLTPreTrainedModel, tasks.ForClassification):
    """ViLT for classes, labels or scores of a text with its images."""


class ViLTForVisualReasoning(ViLTPreTrainedModel, tasks.ForVisualReasoning):
    """ViLT for statements about several images."""


class ViLTForImageTextRetrieval(ViLTPreTrainedModel, tasks.ForImageTextRetrieval):
    """ViLT for image-text retrieval."""


class ViLTForCaptioning(ViLTPreTrainedModel, tasks.ForCaptioning):
    """ViLT for image captioning."""
