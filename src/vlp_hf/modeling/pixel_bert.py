"""Pixel-BERT (Huang et al., 2020): an image is the grid of a vision network's last feature map."""

from collections import defaultdict
from dataclasses import replace
from os import PathLike
from typing import Any, Self

import timm
import torch
from torch import Tensor, nn
from transformers import AutoConfig, AutoModel

from vlp_hf.checkpoints import Checkpoint
from vlp_hf.checkpoints.backbones import read_backbone
from vlp_hf.checkpoints.dual_encoders import DualEncoderConfig
from vlp_hf.checkpoints.timm_models import has_fixed_size
from vlp_hf.errors import InputError
from vlp_hf.modeling import tasks
from vlp_hf.modeling.aligned import AlignedProjection
from vlp_hf.modeling.backbones import TimmBackbone, TransformersBackbone
from vlp_hf.modeling.config import FusionConfig
from vlp_hf.modeling.embeddings import VisualTokens
from vlp_hf.modeling.feature_cache import CachingModule, precision_on
from vlp_hf.modeling.fusion import FusionModel
from vlp_hf.modeling.grid import Grid, image_sizes
from vlp_hf.modeling.packing import to_device_of
from vlp_hf.modeling.pretrained import FusionPreTrainedModel
from vlp_hf.modeling.speedups.folding import run_folded
from vlp_hf.modeling.speedups.linear import Linear
from vlp_hf.modeling.towers import ImageTower, windows

# timm has no ResNeXt-152, but builds one as a deeper ResNeXt-101.
_EXTRA_BACKBONES: dict[str, tuple[str, dict[str, Any]]] = {
    "resnext152_32x8d": ("resnext101_32x8d", {"layers": (3, 8, 36, 3)})
}
_GRID_SETTINGS = (
    "backbone",
    "backbone_kwargs",
    "backbone_config",
    "image_size",
    "pool_size",
    "visual_positions",
    "visual_layer_norm",
)


class PixelBertConfig(FusionConfig):
    """Defaults are those of Pixel-BERT with ResNet-50. The model's doc page says which the paper leaves open."""

    model_type = "pixel_bert"

    backbone: str = "resnet50"  # a timm name, or "resnext152_32x8d"
    backbone_kwargs: dict[str, Any] | None = None  # for `timm.create_model`
    backbone_config: dict[str, Any] | None = None  # in place of those, that of a vision model of transformers
    image_size: int | None = None  # the side of the square that every image is resized to; a ViT sets its own
    freeze_backbone: bool = False
    freeze_batch_norm: bool = True
    pool_size: int = 2
    visual_positions: bool = False  # fixed 2-D sine positions
    visual_layer_norm: bool = True
    image_mean: tuple[float, ...] = (0.485, 0.456, 0.406)
    image_std: tuple[float, ...] = (0.229, 0.224, 0.225)

    max_visual_tokens: int | None = 100
    num_negatives: int = 20
    num_hard_negatives: int | None = 5

    def check(self) -> None:
        super().check()
        changed = [name for name in _GRID_SETTINGS if getattr(self, name) != getattr(PixelBertConfig, name)]
        if self.dual_encoder and changed:
            raise InputError(f"The dual encoder's image tower takes the backbone's place, so leave {changed[0]} out.")


class GridEmbedder(CachingModule):
    """The max-pooled feature map in raster order, projected, plus one semantic embedding.

    The backbone sees each image at its own size and never its padding. Images of one size share a batch.
    """

    def __init__(self, config: PixelBertConfig) -> None:
        super().__init__()
        self.config = config
        self.backbone = _backbone(config).requires_grad_(not config.freeze_backbone)
        config.image_size = config.image_size or self.backbone.image_size
        self.projection = Linear(self.backbone.width, config.hidden_size, bias=False)
        self.semantic_embedding = nn.Parameter(torch.empty(config.hidden_size))
        self.norm = (
            nn.LayerNorm(config.hidden_size, config.layer_norm_eps) if config.visual_layer_norm else nn.Identity()
        )
        self.dropout = nn.Dropout(config.hidden_dropout_prob)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        if self.config.freeze_backbone:
            self.backbone.eval().requires_grad_(False)
        return self

    def forward(self, pixel_values: Tensor, pixel_mask: Tensor | None = None) -> VisualTokens:
        """Embed `pixel_values` `(images, 3, height, width)`."""
        sizes = image_sizes(pixel_values, pixel_mask)
        in_graph = torch.compiler.is_compiling() and not self.training
        grid, cells = (self._whole_batch if in_graph else self._each_at_its_size)(pixel_values, sizes)
        embeds = self.projection(cells) + self.semantic_embedding
        if self.config.visual_positions:
            embeds = embeds + to_device_of(_sine_positions(grid, embeds.shape[1]), embeds).to(embeds.dtype)
        return grid.tokens(self.dropout(self.norm(embeds)))

    @torch.compiler.disable
    def _each_at_its_size(self, pixel_values: Tensor, sizes: Tensor) -> tuple[Grid, Tensor]:
        images = [
            image[:, :height, :width] for image, (height, width) in zip(pixel_values, sizes.tolist(), strict=True)
        ]
        maps = self._feature_maps(images)
        grid = Grid.of(torch.tensor([feature_map.shape[:2] for feature_map in maps], device=sizes.device))
        return grid, torch.cat([feature_map.flatten(0, 1) for feature_map in maps])

    def _whole_batch(self, pixel_values: Tensor, sizes: Tensor) -> tuple[Grid, Tensor]:
        """A graph cannot crop each image to a size of its own, so it takes no padded one."""
        unpadded = ((sizes[:, 0] == pixel_values.shape[2]) & (sizes[:, 1] == pixel_values.shape[3])).all()
        torch._assert_async(unpadded, "A compiled Pixel-BERT takes images of one size. Batch them by size.")
        maps = self._pooled(pixel_values).where(unpadded, torch.nan)  # ONNX has no assertions
        _, rows, columns, _ = maps.shape
        shapes = torch.stack([torch.ones_like(sizes[:, 0]) * side for side in (rows, columns)], 1)
        return Grid.of(shapes, rows * columns), maps.flatten(0, 2)

    def _pooled(self, pixels: Tensor) -> Tensor:
        """The maps `(images, rows, columns, channels)` of images of one size."""
        side, size = self.config.image_size, self.config.pool_size
        if side and pixels.shape[2:] != (side, side):
            raise InputError(
                f"This backbone takes squares of {side} pixels, not {tuple(pixels.shape[2:])}. "
                "Leave the processor's size as it is, and set the model's image_size."
            )
        features = self.backbone.as_map(run_folded(self.backbone, pixels.to(self.projection.weight.dtype)), pixels)
        window = [size if cells >= size else int(cells) for cells in features.shape[2:]]  # a thin image keeps one row
        return nn.functional.max_pool2d(features, window).permute(0, 2, 3, 1)

    def _feature_maps(self, images: list[Tensor]) -> list[Tensor]:
        """One pooled map `(rows, columns, channels)` per image."""
        config, cache = self.config, self.active_cache
        if cache is None or not config.freeze_backbone:
            return self._run_backbone(images)
        arguments, precision = config.backbone_config or config.backbone_kwargs, precision_on(images[0].device)
        recipe = f"{config.backbone} {arguments} {config.pool_size} {precision} {timm.__version__}"
        return cache.outputs(self.backbone, recipe, images, lambda new: self._run_backbone([images[at] for at in new]))

    def _run_backbone(self, images: list[Tensor]) -> list[Tensor]:
        by_shape = defaultdict(list)
        for place, image in enumerate(images):
            by_shape[image.shape].append(place)
        maps: dict[int, Tensor] = {}
        for (_, height, width), places in by_shape.items():
            try:
                maps |= zip(places, self._pooled(torch.stack([images[place] for place in places])), strict=True)
            except RuntimeError as error:
                if height % 32 or width % 32:
                    error.add_note(f"If the CNN cannot take {width}x{height}, set the processor's size_divisor to 32.")
                raise
        return [maps[place] for place in range(len(images))]


class WindowEmbedder(nn.Module):
    """A dual encoder's embeddings of the whole image and of a grid of nine overlapping windows."""

    def __init__(self, config: PixelBertConfig, dual_encoder: DualEncoderConfig) -> None:
        super().__init__()
        self.tower = ImageTower(dual_encoder, config.image_mean, config.image_std)
        self.projection = AlignedProjection(config, dual_encoder["embedding_size"])
        self.dropout = nn.Dropout(config.hidden_dropout_prob)

    def forward(self, pixel_values: Tensor, pixel_mask: Tensor | None = None) -> VisualTokens:
        """Embed `pixel_values` `(images, 3, side, side)`. All have one size, so none is padded."""
        aligned = self.tower(pixel_values)
        boxes = windows(aligned.device).expand(aligned.shape[0], -1, -1)
        mask = (pixel_values if pixel_mask is None else pixel_mask).new_ones(aligned.shape[:2], dtype=torch.bool)
        embeds = self.projection(aligned, boxes, mask, num_global=1)
        return VisualTokens(self.dropout(embeds), mask, boxes, num_global=1, aligned=aligned)


def _embedder(config: PixelBertConfig) -> nn.Module:
    return WindowEmbedder(config, config.dual_encoder) if config.dual_encoder else GridEmbedder(config)


def _backbone(config: PixelBertConfig) -> TimmBackbone | TransformersBackbone:
    """The config's backbone, with random weights."""
    if config.backbone_config is not None:
        network = AutoModel.from_config(AutoConfig.for_model(**config.backbone_config))
        return TransformersBackbone(network, config.freeze_batch_norm)
    name, arguments = _EXTRA_BACKBONES.get(config.backbone, (config.backbone, {}))
    if not timm.is_model(name):
        raise InputError(f"backbone {config.backbone} is not a timm name. For pretrained weights, use from_encoder.")
    arguments = arguments | (config.backbone_kwargs or {})
    config.image_size = config.image_size or arguments.get("img_size")
    if config.image_size and has_fixed_size(name):
        arguments |= {"img_size": config.image_size}
    return TimmBackbone(timm.create_model(name, **arguments), config.freeze_batch_norm)


def _sine_positions(grid: Grid, width: int) -> Tensor:
    """Waves over each cell's centre `(cells, width)`, as a fraction of its own image."""
    frequencies = 2 * torch.pi / 100 ** torch.linspace(0, 1, -(-width // 4), device=grid.cell.device)
    angles = ((grid.cell + 0.5) / grid.shape)[..., None] * frequencies
    return torch.cat([angles.sin(), angles.cos()], -1).flatten(1)[:, :width]


class PixelBertPreTrainedModel(FusionPreTrainedModel):
    """`from_encoder(encoder, backbone=)` takes a BERT-like encoder and a pretrained vision network."""

    config_class = PixelBertConfig
    visual_embedder_class = staticmethod(_embedder)
    _no_split_modules = [*FusionPreTrainedModel._no_split_modules, "GridEmbedder", "WindowEmbedder"]

    def _init_weights(self, module: Any) -> None:
        if not getattr(module, "initialised_by_timm", False):
            super()._init_weights(module)
        elif hasattr(module, "init_non_persistent_buffers"):  # no checkpoint holds them
            module.init_non_persistent_buffers()

    @classmethod
    def read_encoder(cls, encoder: str | PathLike[str], settings: dict[str, Any], **hub_options: Any) -> Checkpoint:
        text = super().read_encoder(encoder, settings, **hub_options)
        if dual_encoder := settings.get("dual_encoder_config"):
            pixels = {name: dual_encoder[name] for name in ("image_mean", "image_std")}
            return replace(text, settings=text.settings | pixels)
        name = str(settings.pop("backbone", PixelBertConfig.backbone))
        arguments = settings.pop("backbone_kwargs", None)
        pretrained = read_backbone(name, settings.get("image_size"), arguments, hub_options.get("cache_dir"))
        wrap = TransformersBackbone if "backbone_config" in pretrained.settings else TimmBackbone
        backbone = wrap(pretrained.network, settings.get("freeze_batch_norm", PixelBertConfig.freeze_batch_norm))
        weights = text.weights | backbone.state_dict(prefix="model.visual_embedder.backbone.")
        return replace(text, settings=text.settings | pretrained.settings, read_weights=lambda: weights)


class PixelBertModel(PixelBertPreTrainedModel, FusionModel):
    """Pixel-BERT without a head."""


class PixelBertForPreTraining(PixelBertPreTrainedModel, tasks.ForPreTraining):
    """Pixel-BERT with its pretraining heads."""


class PixelBertForMaskedLM(PixelBertPreTrainedModel, tasks.ForMaskedLM):
    """Pixel-BERT for masked language modelling."""


class PixelBertForQuestionAnswering(PixelBertPreTrainedModel, tasks.ForQuestionAnswering):
    """Pixel-BERT for visual question answering."""


class PixelBertForClassification(PixelBertPreTrainedModel, tasks.ForClassification):
    """Pixel-BERT for classes, labels or scores of a text with its images."""


class PixelBertForVisualReasoning(PixelBertPreTrainedModel, tasks.ForVisualReasoning):
    """Pixel-BERT for statements about several images."""


class PixelBertForImageTextRetrieval(PixelBertPreTrainedModel, tasks.ForImageTextRetrieval):
    """Pixel-BERT for image-text retrieval."""


class PixelBertForCaptioning(PixelBertPreTrainedModel, tasks.ForCaptioning):
    """Pixel-BERT for image captioning."""
