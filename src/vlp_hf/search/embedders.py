"""Unit vectors for texts and images, from which a search takes its shortlist."""

import json
from collections.abc import Callable, Sequence
from os import PathLike
from typing import Any

import torch
from torch import Tensor
from transformers import AutoProcessor, PreTrainedModel, ProcessorMixin

from vlp_hf.checkpoints.dual_encoders import load_dual_encoder, logit_scale_and_bias
from vlp_hf.errors import InputError
from vlp_hf.modeling.contrastive import Calibration
from vlp_hf.modeling.feature_cache import digest
from vlp_hf.modeling.pretrained import is_fusion_model
from vlp_hf.modeling.speedups.int8 import Int8Linear
from vlp_hf.modeling.speedups.linear import use_faster_linear
from vlp_hf.modeling.tasks.matching import Matcher
from vlp_hf.processing.images import read_image
from vlp_hf.processing.processor import FusionProcessor
from vlp_hf.processing.tokenizers import encode_for_dual_encoder
from vlp_hf.utils.progress import progress

_IRRELEVANT = (
    "_name_or_path",
    "transformers_version",
    "architectures",
    "auto_map",
    "history",
    "dtype",
    "rerank_weight",
)
# Fields that indexes of format version 1 do not know. They count only where they are set, so that those stay valid.
_LATER_FIELDS = (
    "answers_by_name",
    "backbone_config",
    "detector_embedding_size",
    "dual_encoder_config",
    "feature_dropout_prob",
    "num_ranked_pairs",
    *("images_per_text", "class_weights", "target_mean", "target_std"),
)


class Embedder:
    """Embeds with a fusion model's own contrastive head."""

    def __init__(self, model: PreTrainedModel, processor: ProcessorMixin) -> None:
        self.model, self.processor = model, processor

    @property
    def calibration(self) -> Calibration:
        return self.model.contrastive_head.calibration

    def read(self, sources: list[Any]) -> list[Any]:
        """Images as `embed_images` would read them, which for a large JPEG file is at reduced scale."""
        return self.processor.read(sources)

    def embed_texts(self, texts: Sequence[str], batch_size: int = 128) -> Tensor:
        return _in_batches(self._texts, texts, batch_size)

    def embed_images(self, images: Sequence[Any], batch_size: int = 16) -> Tensor:
        return _in_batches(self._images, images, batch_size)

    def fingerprint(self) -> str:
        """Changes with anything that changes an image's vector."""
        config = self.model.config.to_dict()
        for irrelevant in _IRRELEVANT:
            config.pop(irrelevant, None)
        for name in config.keys() & _LATER_FIELDS:
            if config[name] == getattr(type(self.model.config), name):
                del config[name]
        if config.get("image_size", 0) is None:  # Pixel-BERT's is a later field too
            del config["image_size"]
        source = self.processor.region_source if isinstance(self.processor, FusionProcessor) else None
        quantized = any(isinstance(module, Int8Linear) for module in self.model.modules())
        settings = [config, self.processor.to_dict(), source and source.fingerprint, quantized]
        return digest(json.dumps(settings, sort_keys=True, default=str), self.model.state_dict().values())

    def _texts(self, texts: list[str]) -> Tensor:
        encoded = self.processor.encode_text(texts, max_length=self.processor.max_length_for(self.model.config))
        names = encoded.keys() & {"input_ids", "attention_mask", "tower_ids"}
        return self.model.get_text_features(**{name: encoded[name].to(self.model.device) for name in names})

    def _images(self, sources: list[Any]) -> Tensor:
        images, device = self.processor.read(sources), self.model.device
        visual_tokens = self.model.model.embed_images(**self.processor.image_processor(images).to(device))
        tags = self.processor.encode_tags(images, self.processor.max_length_for(self.model.config))
        return self.model.get_image_features(visual_tokens, **{name: value.to(device) for name, value in tags.items()})


class ClipEmbedder(Embedder):
    """Embeds with any transformers model that has `get_text_features` and `get_image_features`."""

    @property
    def calibration(self) -> Calibration:
        return Calibration(*logit_scale_and_bias(self.model))

    def read(self, sources: list[Any]) -> list[Any]:
        return list(map(read_image, sources))

    def _texts(self, texts: list[str]) -> Tensor:
        limit = self.model.config.get_text_config().max_position_embeddings
        inputs = encode_for_dual_encoder(self.processor.tokenizer, texts, limit).to(self.model.device)
        return _unit(self.model.get_text_features(**inputs))

    def _images(self, sources: list[Any]) -> Tensor:
        inputs = self.processor.image_processor(self.read(sources), return_tensors="pt")
        return _unit(self.model.get_image_features(**inputs.to(self.model.device, self.model.dtype)))


def has_embeddings(model: PreTrainedModel) -> bool:
    """Whether a model embeds texts and images apart."""
    return not is_fusion_model(model) or (isinstance(model, Matcher) and model.contrastive_head is not None)


def embedder_for(
    model: PreTrainedModel, processor: ProcessorMixin, retriever: str | PathLike[str] | None = None
) -> Embedder:
    """The CLIP-like model `retriever` if one is named, or else the model's own embeddings."""
    if retriever is not None:
        clip = use_faster_linear(load_dual_encoder(retriever))
        return ClipEmbedder(clip.to(model.device), AutoProcessor.from_pretrained(retriever))
    if not is_fusion_model(model):
        return ClipEmbedder(model, processor)
    if not has_embeddings(model):
        raise InputError(
            "This model was trained without the contrastive objective. "
            "Name a CLIP-like retriever for the shortlist, such as google/siglip-base-patch16-224."
        )
    return Embedder(model, processor)


def _unit(output: Any) -> Tensor:
    return torch.nn.functional.normalize(output.pooler_output.float(), dim=-1)


@torch.no_grad()
def _in_batches(embed: Callable[[list[Any]], Tensor], items: Sequence[Any], batch_size: int) -> Tensor:
    batches = (range(start, min(start + batch_size, len(items))) for start in range(0, len(items), batch_size))
    bar = progress(batches, "Embedding", -(-len(items) // batch_size))
    return torch.cat([embed([items[place] for place in places]).cpu() for places in bar])
