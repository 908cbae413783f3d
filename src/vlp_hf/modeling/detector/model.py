"""The detector as transformers models."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from transformers import PreTrainedModel
from transformers import initialization as init
from transformers.utils import ModelOutput

from vlp_hf.checkpoints.detector import vocabulary_settings
from vlp_hf.checkpoints.timm_resnet import read_timm_resnet
from vlp_hf.errors import InputError
from vlp_hf.hub.history import record_source
from vlp_hf.hub.model import HubModel
from vlp_hf.modeling.detector import boxes as box_ops
from vlp_hf.modeling.detector.backbone import Backbone
from vlp_hf.modeling.detector.configuration import VinVLDetectorConfig
from vlp_hf.modeling.detector.initialization import initialize, starting_at
from vlp_hf.modeling.detector.losses import Objects, anchor_losses, attribute_loss, region_losses, sample_regions
from vlp_hf.modeling.detector.proposals import ProposalNetwork, make_cell_anchors, propose
from vlp_hf.modeling.detector.region_heads import PyramidHead, Res5Head
from vlp_hf.modeling.detector.selection import select_detections
from vlp_hf.modeling.speedups.folding import run_folded


@dataclass
class DetectorOutput(ModelOutput):
    """Detections, padded with zeros to the batch's longest list: class 0 and attribute 0 mean an empty slot."""

    loss: Tensor | None = None
    loss_dict: dict[str, Tensor] | None = None  # the terms of `loss`, by name
    boxes: Tensor | None = None  # (batch, detections, 4): x1, y1, x2, y2 in the pixels of `pixel_values`
    classes: Tensor | None = None  # (batch, detections)
    scores: Tensor | None = None  # (batch, detections)
    logits: Tensor | None = None  # (batch, detections, classes)
    features: Tensor | None = None  # (batch, detections, feature): of the proposal, before any box regression
    attribute_logits: Tensor | None = None  # (batch, detections, attributes)
    attributes: Tensor | None = None  # (batch, detections, max_attributes), best first
    attribute_scores: Tensor | None = None  # (batch, detections, max_attributes)
    image_sizes: Tensor | None = None  # (batch, 2): height and width without padding


class AttributeHead(nn.Module):
    def __init__(self, config: VinVLDetectorConfig) -> None:
        super().__init__()
        self.label_embedding = starting_at(0.01, nn.Embedding(config.num_labels, config.label_embedding_size))
        self.hidden = starting_at(
            0.01, nn.Linear(config.feature_size + config.label_embedding_size, config.attribute_hidden_size)
        )
        self.classifier = starting_at(0.01, nn.Linear(config.attribute_hidden_size, len(config.id2attribute)))

    def forward(self, features: Tensor, classes: Tensor) -> Tensor:
        return self.classifier(self.hidden(torch.cat([features, self.label_embedding(classes)], 1)).relu())


class VinVLDetectorPreTrainedModel(PreTrainedModel):
    config_class = VinVLDetectorConfig
    base_model_prefix = "model"
    main_input_name = "pixel_values"
    input_modalities = ("image",)
    _no_split_modules = ["Backbone", "Res5Head"]

    @torch.no_grad()
    def _init_weights(self, module: nn.Module) -> None:
        initialize(module)
        if isinstance(module, ProposalNetwork):
            init.copy_(module.cell_anchors, make_cell_anchors(self.config))


class VinVLDetectorModel(VinVLDetectorPreTrainedModel):
    """The detector without its predictors: features for boxes that come from elsewhere."""

    def __init__(self, config: VinVLDetectorConfig) -> None:
        config.check()  # `from_pretrained` sets its overrides after the config is built
        super().__init__(config)
        self.backbone = Backbone(config)
        self.region_head = PyramidHead(config) if config.use_fpn else Res5Head(config)
        self.post_init()
        self.train()

    def train(self, mode: bool = True) -> Self:
        # Here, because `from_pretrained` makes new parameters and then calls `eval`.
        self.backbone.stages[: self.config.train_frozen_stages].requires_grad_(False)
        return super().train(mode)

    def forward(self, pixel_values: Tensor, boxes: Sequence[Tensor]) -> Tensor:
        """The features (boxes, feature) of each image's `boxes` (boxes, 4) in turn, given in input pixels."""
        return self.pool(self.backbone(pixel_values.to(self.dtype)), boxes)

    def pool(self, maps: list[Tensor], boxes: Sequence[Tensor]) -> Tensor:
        """As `forward`, from the backbone's maps."""
        regions = [nn.functional.pad(own.float(), (1, 0), value=image) for image, own in enumerate(boxes)]
        return self.region_head(maps, torch.cat(regions))

    def grid_features(self, pixel_values: Tensor) -> Tensor:
        """A C4 model as the plain ResNet that it is: (batch, feature, rows, columns), at a stride of 32."""
        return run_folded(self.region_head.get_submodule("res5"), *self.backbone(pixel_values.to(self.dtype)))


class VinVLForObjectDetection(HubModel, VinVLDetectorPreTrainedModel):
    """Objects, their attributes and their region features (Zhang et al. 2021, section 2).

    ```python
    model = VinVLForObjectDetection.from_backbone("timm/resnet18.a1_in1k", ["cat", "dog"], ["black"]).eval()
    image_processor = VinVLDetectorImageProcessor()
    outputs = model(**image_processor("photo.jpg"))
    ```
    """

    task = "detection"

    def __init__(self, config: VinVLDetectorConfig) -> None:
        if config.architectures == [VinVLDetectorModel.__name__]:
            raise InputError(
                f"{config.name_or_path} has no detection heads. Load it with RegionSource.from_pretrained."
            )
        super().__init__(config)
        self.model = VinVLDetectorModel(config)
        self.rpn = ProposalNetwork(config)
        self.classifier = starting_at(0.01, nn.Linear(config.feature_size, config.num_labels))
        self.box_regressor = starting_at(0.001, nn.Linear(config.feature_size, 4 * config.num_labels))
        self.attribute_head = AttributeHead(config) if config.id2attribute else None
        self.post_init()

    @classmethod
    def from_backbone(cls, name: str, labels: Sequence[str], attributes: Sequence[str] = (), **settings: Any) -> Self:
        """A new detector for these names whose ResNet, res5 included, is a pretrained timm model.

        `settings` are fields of the config. With greater `depths`, the added blocks start as the identity.
        """
        architecture, weights = read_timm_resnet(name, use_fpn=settings.get("use_fpn", False))
        model = cls(VinVLDetectorConfig(**{**architecture, **vocabulary_settings(labels, attributes), **settings}))
        state = model.model.state_dict()
        if misfits := [key for key in weights if key not in state or state[key].shape != weights[key].shape]:
            raise InputError(f"The settings leave no place for {misfits[0]} of {name}. Let it set the architecture.")
        last_convolution = "conv2.weight" if model.config.block == "basic" else "conv3.weight"
        added = {key: torch.zeros_like(state[key]) for key in state.keys() - weights if key.endswith(last_convolution)}
        model.model.load_state_dict(state | weights | added)
        record_source(model.config, "started", name)
        return model

    def with_vocabulary(self, labels: Sequence[str], attributes: Sequence[str] = ()) -> Self:
        """A copy for other names, which keeps what was learnt about the shared ones. It may add the attribute head."""
        old = self.config
        new = VinVLDetectorConfig(**{**old.to_dict(), **vocabulary_settings(labels, attributes)})
        model = type(self)(new).to(self.device, self.dtype)
        by_label, by_attribute = (old.id2label, new.id2label), (old.id2attribute, new.id2attribute)
        rows = {
            "classifier": by_label,
            "box_regressor": by_label,
            "attribute_head.label_embedding": by_label,
            "attribute_head.classifier": by_attribute,
        }
        source, target = self.state_dict(), model.state_dict()
        for key in source.keys() & target.keys():
            if (layer := key.rpartition(".")[0]) in rows:
                _copy_shared_rows(source[key], target[key], *rows[layer])
            else:
                target[key].copy_(source[key])
        return model.train(self.training)

    def forward(
        self,
        pixel_values: Tensor,
        pixel_mask: Tensor | None = None,
        boxes: Sequence[Tensor] | None = None,
        labels: Sequence[Objects] | None = None,
    ) -> DetectorOutput:
        """Detect, or describe the given boxes. With `labels`, return the losses, and in training mode only those.

        Args:
            pixel_values: (batch, 3, height, width), padded at the right and bottom.
            pixel_mask: (batch, height, width), true for real pixels.
            boxes: For each image, (boxes, 4) as x1, y1, x2, y2 in input pixels. They replace the proposals, and come
                back in order, neither moved nor filtered.
            labels: For each image, its `Objects`.
        """
        pixel_values = pixel_values.to(self.dtype)
        for name, lists in {"boxes": boxes, "labels": labels}.items():
            if lists is not None and len(lists) != len(pixel_values):
                raise InputError(f"{name} has {len(lists)} entries for {len(pixel_values)} images. Give one an image.")
        mask = torch.ones_like(pixel_values[:, 0]) if pixel_mask is None else pixel_mask
        image_sizes = torch.stack([mask[:, :, 0].count_nonzero(1), mask[:, 0].count_nonzero(1)], 1)
        outputs: dict[str, Any] = {}
        if labels is not None:
            losses = self._losses(pixel_values, image_sizes.tolist(), labels)
            outputs = {"loss": sum(losses.values()), "loss_dict": losses}
        if labels is None or not self.training:
            # One image at a time: a CNN sees padding, so a batch would change what is detected.
            found = [
                self._detect(pixel_values[image, None, :, :height, :width], None if boxes is None else boxes[image])
                for image, (height, width) in enumerate(image_sizes.tolist())
            ]
            outputs |= {name: pad_sequence([one[name] for one in found], batch_first=True) for name in found[0]}
            outputs["image_sizes"] = image_sizes
        return DetectorOutput(**outputs)

    def _detect(self, pixels: Tensor, given_boxes: Tensor | None) -> dict[str, Tensor]:
        config, size = self.config, pixels.shape[-2:]
        maps = self.model.backbone(pixels)
        proposals = (
            propose(config, self.rpn(maps), 0, size) if given_boxes is None else given_boxes.to(pixels.device).float()
        )
        features = self.model.pool(maps, [proposals])
        logits = self.classifier(features).float()
        scores = logits.softmax(1)
        regress = config.regress_boxes and given_boxes is None
        if regress:
            boxes = box_ops.clip(box_ops.decode(self.box_regressor(features), proposals, config.box_weights), size)
        else:
            boxes = proposals[:, None].expand(-1, config.num_labels, -1)
        if given_boxes is None:
            kept, classes = select_detections(config, scores[:, 1:].detach(), boxes[:, 1:].detach())
        else:
            kept, classes = torch.arange(len(proposals), device=pixels.device), scores[:, 1:].argmax(1)
        classes = classes + 1
        found = {"boxes": boxes[kept, classes], "classes": classes, "scores": scores[kept, classes]}
        found |= {"logits": logits[kept], "features": features[kept]}
        if self.attribute_head is not None:
            # Attributes are read at the final boxes, so only boxes that moved need pooling again.
            final_features = self.model.pool(maps, [found["boxes"].detach()]) if regress else found["features"]
            found |= self._rank_attributes(self.attribute_head(final_features, classes).float())
        return found

    def _rank_attributes(self, logits: Tensor) -> dict[str, Tensor]:
        scores, indices = logits.softmax(1)[:, 1:].topk(min(self.config.max_attributes, logits.shape[1] - 1))
        passes = scores > self.config.attribute_threshold
        return {"attribute_logits": logits, "attributes": (indices + 1) * passes, "attribute_scores": scores * passes}

    def _losses(self, pixels: Tensor, sizes: list[list[int]], labels: Sequence[Objects]) -> dict[str, Tensor]:
        config, maps = self.config, self.model.backbone(pixels)
        anchors, logits, deltas = levels = self.rpn(maps)
        losses = anchor_losses(config, torch.cat(anchors), torch.cat(logits, 1), torch.cat(deltas, 1), labels, sizes)
        targets = [
            sample_regions(config, propose(config, levels, image, sizes[image], training=True), objects)
            for image, objects in enumerate(labels)
        ]
        features = self.model.pool(maps, [target.boxes for target in targets])
        _, classes, target_deltas, attributes = map(torch.cat, zip(*targets, strict=True))
        positives = features[classes > 0]
        losses |= region_losses(self.classifier(features), self.box_regressor(positives), classes, target_deltas)
        if self.attribute_head is not None:
            attribute_logits = self.attribute_head(positives, classes[classes > 0])
            losses["loss_attribute"] = config.train_attribute_weight * attribute_loss(attribute_logits, attributes)
        return losses


def _copy_shared_rows(source: Tensor, target: Tensor, old: dict[int, str], new: dict[int, str]) -> None:
    old_ids = {name: index for index, name in old.items()}
    for index, name in new.items():
        if name in old_ids:
            target.view(len(new), -1)[index] = source.reshape(len(old), -1)[old_ids[name]]
