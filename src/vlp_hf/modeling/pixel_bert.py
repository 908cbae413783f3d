"""Pixel-BERT (Huang et al., 2020): an image is the grid of a CNN's last feature map."""

from collections import defaultdict
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, Self

import timm
import torch
from torch import Tensor, nn

from vlp_hf.checkpoints import Checkpoint
from vlp_hf.checkpoints.timm_models import load_timm_model
from vlp_hf.errors import InputError
from vlp_hf.modeling import tasks
from vlp_hf.modeling.config import FusionConfig
from vlp_hf.modeling.embeddings import VisualTokens
from vlp_hf.modeling.feature_cache import FeatureCache, digest
from vlp_hf.modeling.folding import freeze_batch_norm, run_folded
from vlp_hf.modeling.fusion import FusionModel
from vlp_hf.modeling.grid import Grid, image_sizes
from vlp_hf.modeling.linear import Linear
from vlp_hf.modeling.packing import beside
from vlp_hf.modeling.pretrained import FusionPreTrainedModel

# timm has no ResNeXt-152, but builds one as a deeper ResNeXt-101.
_EXTRA_BACKBONES: dict[str, tuple[str, dict[str, Any]]] = {
    "resnext152_32x8d": ("resnext101_32x8d", {"layers": (3, 8, 36, 3)})
}


class PixelBertConfig(FusionConfig):
    """Defaults are those of Pixel-BERT with ResNet-50. The model's doc page says which the paper leaves open."""

    model_type = "pixel_bert"

    backbone: str = "resnet50"  # a timm name, or "resnext152_32x8d"
    backbone_kwargs: dict[str, Any] | None = None  # for `timm.create_model`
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


class GridEmbedder(nn.Module):
    """The max-pooled feature map in raster order, projected, plus one semantic embedding.

    The CNN sees each image at its own size and never its padding. Images of one size share a batch.
    """

    def __init__(self, config: PixelBertConfig) -> None:
        super().__init__()
        self.config = config
        self.backbone = Backbone.from_config(config)
        self.projection = Linear(self.backbone.cnn.num_features, config.hidden_size, bias=False)
        self.semantic_embedding = nn.Parameter(torch.empty(config.hidden_size))
        self.norm = (
            nn.LayerNorm(config.hidden_size, config.layer_norm_eps) if config.visual_layer_norm else nn.Identity()
        )
        self.dropout = nn.Dropout(config.hidden_dropout_prob)
        self.cache: FeatureCache | None = None

    def cache_features(self, folder: str | PathLike[str] | None) -> None:
        """Keep the CNN's outputs in `folder` for as long as it is frozen. Do not use this with augmentation."""
        self.cache = None if folder is None else FeatureCache(Path(folder))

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
            embeds = embeds + beside(_sine_positions(grid, embeds.shape[1]), embeds).to(embeds.dtype)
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
        features, size = run_folded(self.backbone, pixels.to(self.projection.weight.dtype)), self.config.pool_size
        window = [size if side >= size else int(side) for side in features.shape[2:]]  # a thin image keeps one row
        return nn.functional.max_pool2d(features, window).permute(0, 2, 3, 1)

    def _feature_maps(self, images: list[Tensor]) -> list[Tensor]:
        """One pooled map `(rows, columns, channels)` per image."""
        if self.cache is None or not self.config.freeze_backbone:
            return self._run_backbone(images)
        config, device = self.config, images[0].device
        precision = torch.is_autocast_enabled(device.type) and torch.get_autocast_dtype(device.type)
        recipe = f"{config.backbone} {config.backbone_kwargs} {config.pool_size} {precision} {timm.__version__}"
        network = digest(recipe, self.backbone.state_dict().values())
        keys = [digest(network, [image]) for image in images]
        maps = {key: cached.to(device) for key in keys if (cached := self.cache.get(key)) is not None}
        missing = {key: image for key, image in zip(keys, images, strict=True) if key not in maps}
        for key, feature_map in zip(missing, self._run_backbone(list(missing.values())), strict=True):
            self.cache.put(key, feature_map)
            maps[key] = feature_map
        return [maps[key] for key in keys]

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


class Backbone(nn.Module):
    """A timm classifier, stripped of all that follows its last feature map."""

    def __init__(self, cnn: Any, frozen_norms: bool) -> None:
        super().__init__()
        widens_in_head = getattr(cnn, "head_hidden_size", cnn.num_features) != cnn.num_features
        cnn.reset_classifier(0)
        for name in ("head", "pre_logits", *(("conv_head", "norm_head") if widens_in_head else ())):
            if isinstance(getattr(cnn, name, None), nn.Module):
                setattr(cnn, name, nn.Identity())
        self.cnn: Any = freeze_batch_norm(cnn) if frozen_norms else cnn
        for name, module in self.cnn.named_modules():
            module.initialised_by_timm = True
            if name.endswith(".aa") and isinstance(module, nn.AvgPool2d) and module.kernel_size == 2:
                module.ceil_mode = True  # as in the block's shortcut, or CLIP's ResNets fail on a map with an odd side

    @classmethod
    def from_config(cls, config: PixelBertConfig) -> Self:
        name, arguments = _EXTRA_BACKBONES.get(config.backbone, (config.backbone, {}))
        if not timm.is_model(name):
            raise InputError(
                f"backbone {config.backbone} is not a timm name. For pretrained weights, use from_encoder."
            )
        cnn = timm.create_model(name, **arguments | (config.backbone_kwargs or {}))
        return cls(cnn, config.freeze_batch_norm).requires_grad_(not config.freeze_backbone)

    def forward(self, pixels: Tensor) -> Tensor:
        return self.cnn.forward_features(pixels)


def _rebuilt(cnn: Any, changes: dict[str, Any]) -> Any:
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


def _sine_positions(grid: Grid, width: int) -> Tensor:
    """Waves over each cell's centre `(cells, width)`, as a fraction of its own image."""
    frequencies = 2 * torch.pi / 100 ** torch.linspace(0, 1, -(-width // 4), device=grid.cell.device)
    angles = ((grid.cell + 0.5) / grid.shape)[..., None] * frequencies
    return torch.cat([angles.sin(), angles.cos()], -1).flatten(1)[:, :width]


class PixelBertPreTrainedModel(FusionPreTrainedModel):
    """`from_encoder(encoder, backbone=)` takes a BERT-like encoder and a pretrained timm CNN, by name, id or folder."""

    config_class = PixelBertConfig
    visual_embedder_class = GridEmbedder
    _no_split_modules = [*FusionPreTrainedModel._no_split_modules, "GridEmbedder"]

    def _init_weights(self, module: Any) -> None:
        if not getattr(module, "initialised_by_timm", False):
            super()._init_weights(module)
        elif hasattr(module, "init_non_persistent_buffers"):  # no checkpoint holds them
            module.init_non_persistent_buffers()

    @classmethod
    def read_encoder(cls, encoder: str | PathLike[str], settings: dict[str, Any], **hub_options: Any) -> Checkpoint:
        text = super().read_encoder(encoder, settings, **hub_options)
        cnn = load_timm_model(str(settings.pop("backbone", PixelBertConfig.backbone)), hub_options.get("cache_dir"))
        described = cnn.pretrained_cfg
        cnn_settings = {
            "backbone": described["architecture"],
            "image_mean": described["mean"],
            "image_std": described["std"],
        }
        if changes := settings.get("backbone_kwargs"):
            cnn = _rebuilt(cnn, changes)
        trunk = Backbone(cnn, settings.get("freeze_batch_norm", PixelBertConfig.freeze_batch_norm))
        weights = text.weights | trunk.state_dict(prefix="model.visual_embedder.backbone.")
        return replace(text, settings=text.settings | cnn_settings, read_weights=lambda: weights)


class PixelBertModel(PixelBertPreTrainedModel, FusionModel):
    """Pixel-BERT without a head."""


class PixelBertForPreTraining(PixelBertPreTrainedModel, tasks.ForPreTraining):
    """Pixel-BERT with its pretraining heads."""


class PixelBertForMaskedLM(PixelBertPreTrainedModel, tasks.ForMaskedLM):
    """Pixel-BERT for masked language modelling."""


class PixelBertForQuestionAnswering(PixelBertPreTrainedModel, tasks.ForQuestionAnswering):
    """Pixel-BERT for visual question answering."""


class PixelBertForVisualReasoning(PixelBertPreTrainedModel, tasks.ForVisualReasoning):
    """Pixel-BERT for statements about several images."""


class PixelBertForImageTextRetrieval(PixelBertPreTrainedModel, tasks.ForImageTextRetrieval):
    """Pixel-BERT for image-text retrieval."""


class PixelBertForCaptioning(PixelBertPreTrainedModel, tasks.ForCaptioning):
    """Pixel-BERT for image captioning."""
