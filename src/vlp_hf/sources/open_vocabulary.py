"""Regions from OWL-ViT or OWLv2, which find whatever they are given a name for."""

import json
from collections.abc import Sequence
from functools import cached_property
from importlib import resources
from typing import Any, ClassVar, Self

import numpy as np
import torch
from huggingface_hub import cached_assets_path
from PIL import Image
from torch import Tensor
from torch.nn import functional as F
from torchvision.ops import box_convert, box_iou, clip_boxes_to_image, nms
from transformers import AutoModelForZeroShotObjectDetection, AutoProcessor, PreTrainedModel, ProcessorMixin

from vlp_hf.errors import InputError
from vlp_hf.modeling.feature_cache import DiskCache, precision_on
from vlp_hf.modeling.speedups.linear import use_faster_linear
from vlp_hf.processing.regions import Name, RegionSource, checked_limits, load_whole, refuse_unknown

MAX_LABELS = 50_000
_PROMPT = "a photo of a {}"
_NAMES_AT_ONCE = 256


def vinvl_objects() -> list[str]:
    """The 1,594 classes of VinVL's own detector."""
    return json.loads((resources.files(__package__) / "vinvl_names.json").read_bytes())["objects"]


class OpenVocabularySource(RegionSource):
    """Boxes, tags and features from one pass. A region's features times a name's embedding is that name's logit.

    Args:
        processor: the detector's own, with its tokenizer.
        labels: the names to tag regions with. By default they are VinVL's.
    """

    kind = "open_vocabulary"
    model_types = ("owlvit", "owlv2")
    _LIMITS: ClassVar = {"score_threshold": 0.1, "min_detections": 10, "max_detections": 50, "nms_threshold": 0.5}

    def __init__(
        self, model: PreTrainedModel, processor: ProcessorMixin, labels: Sequence[str] | None = None, **limits: Any
    ) -> None:
        refuse_unknown(limits, [*self._LIMITS, "labels", "dual_encoder"])
        super().__init__(use_faster_linear(model), processor)
        self.limits = checked_limits(limits, self._LIMITS)
        self.labels = vinvl_objects() if labels is None else _checked_labels(labels)

    @classmethod
    def _load(cls, name: Name, hub: dict[str, Any], saved: dict[str, Any], options: dict[str, Any]) -> Self:
        model = load_whole(AutoModelForZeroShotObjectDetection, name, **hub)
        settings = {"labels": saved.get("labels"), **saved.get("limits", {}), **options}
        return cls(model, AutoProcessor.from_pretrained(name, **hub), **settings)

    def changed(self, labels: Sequence[str] | None = None, **limits: Any) -> Self:
        """A source with other names or limits, which shares this one's weights and what is known of them."""
        shared = ("_weight_digests", *(("_label_vectors",) if labels is None else ()))
        other = type(self)(
            self.model, self.image_processor, self.labels if labels is None else labels, **self.limits | limits
        )
        vars(other).update({name: getattr(self, name) for name in shared})
        return other

    @property
    def feature_size(self) -> int:
        return self.model.class_head.dense0.out_features + 1

    @property
    def embedding_size(self) -> int:
        return self.feature_size

    @property
    def settings(self) -> dict[str, Any]:
        pixels = self.image_processor.image_processor.to_dict()
        sizes = {name: pixels.get(name) for name in ("size", "image_mean", "image_std")}
        return {"kind": self.kind, "labels": self.labels, **self.limits, **sizes}

    @torch.no_grad()
    def embed_names(self, names: Sequence[str]) -> Tensor:
        """Kept on disk, as the default names take ten times as long as a photo."""
        prompts = [_PROMPT.format(name) for name in names]
        tokenizer = self.image_processor.tokenizer
        tokens = tokenizer(prompts, padding=True, split_special_tokens=True, return_tensors="pt")
        limit = self.model.config.text_config.max_position_embeddings
        if tokens["input_ids"].shape[1] > limit:
            longest = names[int((tokens["input_ids"] != tokenizer.pad_token_id).sum(1).argmax())]
            raise InputError(f"The name {longest!r} is too long: with its prompt, the detector reads {limit} tokens.")
        ids, networks = tokens["input_ids"].to(self.model.device), self.model.base_model
        # The projection is small, and outside the text model whose weights name the entry.
        (states,) = DiskCache(cached_assets_path("vlp_hf", "names")).outputs(
            networks.text_model, f"names {precision_on(ids.device)}", [ids], lambda _: [self._read(ids)]
        )
        units = F.normalize(networks.text_projection(states).float(), dim=-1)
        return F.pad(units, (0, 1), value=1.0)

    def _read(self, token_ids: Tensor) -> Tensor:
        """Attention is causal, so the padding after a name needs no mask."""
        text_model = self.model.base_model.text_model
        return torch.cat([text_model(input_ids=batch).pooler_output for batch in token_ids.split(_NAMES_AT_ONCE)])

    @cached_property
    def _label_vectors(self) -> Tensor:
        return self.embed_names(self.labels)

    def _own_settings(self) -> dict[str, Any]:
        return {"limits": self.limits, "labels": self.labels}

    def _find(self, picture: Image.Image, boxes: Any) -> dict[str, Any]:
        features, found = self._candidates(picture)
        logits, labels = (features @ self._label_vectors.to(features.device).T).float().cpu().max(1)
        scores = logits.sigmoid()
        if boxes is None:
            kept = self._confident(nms(found, scores, self.limits["nms_threshold"]), scores, self.limits)
            boxes = found[kept]
        else:  # the detector describes only its own boxes, so each given one takes the nearest
            boxes = torch.as_tensor(np.asarray(boxes), dtype=torch.float32).reshape(-1, 4)
            kept = self._nearest(boxes, found)
        names = [self.labels[label] for label in labels[kept].tolist()]
        return {"features": features.cpu()[kept], "boxes": boxes, "labels": names, "scores": scores[kept]}

    @staticmethod
    def _nearest(boxes: Tensor, found: Tensor) -> Tensor:
        if not (boxes.isfinite().all() and (boxes[:, 2:] > boxes[:, :2]).all()):
            raise InputError(f"A box is x1, y1, x2, y2, with x1 < x2 and y1 < y2; got {boxes.tolist()}.")
        return box_iou(boxes, found).argmax(1)

    def _candidates(self, picture: Image.Image) -> tuple[Tensor, Tensor]:
        """The features and box, in the picture's pixels, that each patch proposes."""
        model, head = self.model, self.model.class_head
        pixels = self.image_processor.image_processor([picture], return_tensors="pt")["pixel_values"]
        feature_map = model.image_embedder(pixels.to(model.device, model.dtype))[0]
        patches = feature_map.flatten(1, 2)

        # The head's logit is (direction . name + shift) * scale, which is linear in the name once a 1 is put after it.
        directions = F.normalize(head.dense0(patches).float(), dim=-1)
        scales = F.elu(head.logit_scale(patches).float()) + 1
        features = torch.cat([directions, head.logit_shift(patches).float()], -1) * scales

        # OWLv2 pads a picture to a square, where OWL-ViT stretches it.
        width, height = [max(picture.size)] * 2 if model.config.model_type == "owlv2" else picture.size
        corners = box_convert(model.box_predictor(patches, feature_map)[0].float().cpu(), "cxcywh", "xyxy")
        return features[0], clip_boxes_to_image(corners * torch.tensor([width, height] * 2), picture.size[::-1])


def _checked_labels(labels: Sequence[str]) -> list[str]:
    names = [] if isinstance(labels, str) else list(labels)
    if not names or not all(isinstance(name, str) and name.strip() for name in names):
        raise InputError(f"labels must be a list of names, such as ['cat', 'remote control']; got {labels!r:.200}.")
    if len(names) > MAX_LABELS:
        raise InputError(f"There are {len(names):,} labels, over the limit of {MAX_LABELS:,}.")
    return names
