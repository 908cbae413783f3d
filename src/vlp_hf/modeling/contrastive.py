"""Texts and images embedded apart: by passing each alone through the one encoder, or by a dual encoder's towers."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, distributed, nn
from torch.nn import functional as F
from transformers import initialization as init

from vlp_hf.checkpoints.dual_encoders import DualEncoderConfig
from vlp_hf.errors import InputError
from vlp_hf.modeling.config import FusionConfig
from vlp_hf.modeling.embeddings import VisualTokens
from vlp_hf.modeling.fusion import FusionModel
from vlp_hf.modeling.losses import contrastive_loss
from vlp_hf.modeling.packing import to_device_of
from vlp_hf.modeling.speedups.linear import Linear, ZeroLinear

_HASH_BASE = 1_000_003


@dataclass(frozen=True)
class Calibration:
    """How the cosine of two embeddings becomes a score."""

    scale: float
    bias: float | None = None

    def logits(self, cosines: Tensor) -> Tensor:
        return cosines * self.scale + (self.bias or 0.0)

    def match_probabilities(self, logits: Tensor) -> Tensor:
        """From 0 to 1. Without a bias, logits only compare and their sigmoid is always 1, so this gives the cosine."""
        return (logits / self.scale).clamp(0, 1) if self.bias is None else logits.sigmoid()


@dataclass(frozen=True)
class Contrast:
    """What the contrastive objective finds in a batch."""

    loss: Tensor
    logits: Tensor  # (batch, batch), for image i and caption j
    negative_logits: Tensor  # (batch, batch): of drawing caption j as a negative for image i; -inf if it is true


class EmbeddingHead(nn.Module):
    """Unit vectors for texts and for images, and the loss that draws those of true pairs together."""

    num_steps: Tensor

    def __init__(self, config: FusionConfig) -> None:
        super().__init__()
        self.config = config
        self.register_buffer("num_steps", torch.zeros((), dtype=torch.long))

    def reset_buffers(self) -> None:
        init.zeros_(self.num_steps)

    @property
    def calibration(self) -> Calibration:
        raise NotImplementedError

    def embed_texts(
        self, model: FusionModel, input_ids: Tensor, attention_mask: Tensor, tower_ids: Tensor | None = None
    ) -> Tensor:
        raise NotImplementedError

    def embed_images(
        self, model: FusionModel, visual: VisualTokens, tag_ids: Tensor | None = None, tag_mask: Tensor | None = None
    ) -> Tensor:
        raise NotImplementedError

    def forward(
        self,
        model: FusionModel,
        visual: VisualTokens,
        image_index: Tensor,
        caption_ids: Tensor,
        caption_mask: Tensor,
        image_keys: Tensor,
        tag_ids: Tensor | None = None,
        tag_mask: Tensor | None = None,
        tower_ids: Tensor | None = None,
    ) -> Contrast:
        """Contrast each pair's true caption `(batch, text)` with its image, and with all others in every process.

        Pairs with equal `image_keys` `(batch,)` share an image. Tags are `(images, text)`.
        """
        texts = self.embed_texts(model, caption_ids, caption_mask, tower_ids)
        images = self.embed_images(model, visual, tag_ids, tag_mask)[image_index]
        caption_keys = _keys_of(caption_ids, caption_mask)
        all_texts, all_images, all_caption_keys, all_image_keys = (
            _gather(each) if self.training else each for each in (texts, images, caption_keys, image_keys)
        )

        def are_true(of_images: Tensor, of_captions: Tensor) -> Tensor:
            """`(images, captions)`: whether some row of the batch has both that image and that caption."""
            has_image, has_caption = of_images[:, None] == all_image_keys, all_caption_keys[:, None] == of_captions
            return has_image.float() @ has_caption.float() > 0

        true_images, true_texts = are_true(all_image_keys, caption_keys).T, are_true(image_keys, all_caption_keys)
        temperature = 1 / self.calibration.scale
        loss = contrastive_loss(texts, images, all_texts, all_images, true_texts, true_images, temperature)
        with torch.autocast(texts.device.type, enabled=False):
            logits = self.calibration.logits(images @ texts.T)

        # Hard negatives from the first step stall the matching head, so draws go from uniform to similar.
        steps = self.config.hard_negative_steps
        hardness = (self.num_steps / steps).clamp(max=1) if steps else 0
        negative_logits = (hardness * logits.detach()).masked_fill(are_true(image_keys, caption_keys), -math.inf)
        return Contrast(loss, logits, negative_logits)


class ContrastiveHead(EmbeddingHead):
    """Projects each modality's mean output onto the unit sphere."""

    def __init__(self, config: FusionConfig) -> None:
        super().__init__(config)
        self.text_projection = Linear(config.hidden_size, config.embedding_size)
        self.image_projection = Linear(config.hidden_size, config.embedding_size)

    @property
    def calibration(self) -> Calibration:
        return Calibration(1 / self.config.temperature)

    def embed_texts(
        self, model: FusionModel, input_ids: Tensor, attention_mask: Tensor, tower_ids: Tensor | None = None
    ) -> Tensor:
        return _unit_mean(model, self.text_projection, model.embed_text(input_ids), attention_mask.bool())

    def embed_images(
        self, model: FusionModel, visual: VisualTokens, tag_ids: Tensor | None = None, tag_mask: Tensor | None = None
    ) -> Tensor:
        embeds, mask = model.add_modality(visual.embeds, 1), visual.mask
        if tag_ids is not None and tag_mask is not None:
            embeds = torch.cat([model.embed_text(tag_ids, torch.ones_like(tag_ids)), embeds], 1)
            mask = torch.cat([tag_mask.bool(), mask], 1)
        merge_from = mask.shape[1] - visual.mask.shape[1] + visual.num_global
        return _unit_mean(model, self.image_projection, embeds, mask, merge_from)


class DualEncoderHead(EmbeddingHead):
    """The dual encoder's own embeddings, each plus a linear correction that starts at zero."""

    def __init__(self, config: FusionConfig, dual_encoder: DualEncoderConfig) -> None:
        super().__init__(config)
        self.dual_encoder, self.width = dual_encoder, dual_encoder["embedding_size"]
        self.text_adapter = ZeroLinear(self.width, self.width)
        self.image_adapter = ZeroLinear(self.width, self.width)

    @property
    def calibration(self) -> Calibration:
        return Calibration(self.dual_encoder["logit_scale"], self.dual_encoder["logit_bias"])

    def embed_texts(
        self,
        model: FusionModel,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        tower_ids: Tensor | None = None,
    ) -> Tensor:
        if tower_ids is None or model.text_tower is None:
            raise InputError("This model starts from a dual encoder, so it needs the processor's tower_ids too.")
        vectors = model.text_tower(tower_ids.flatten(0, -2)).unflatten(0, tower_ids.shape[:-1])
        return _corrected(vectors, self.text_adapter)

    def embed_images(
        self, model: FusionModel, visual: VisualTokens, tag_ids: Tensor | None = None, tag_mask: Tensor | None = None
    ) -> Tensor:
        if visual.aligned is None:
            raise InputError("These visual_tokens lack the dual encoder's features. Make them with this model.")
        return _corrected(visual.aligned[:, 0, : self.width], self.image_adapter)


def draw_negatives(negative_logits: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Draw `count` columns for each row, without replacement. Returns them, and which draws found a rival."""
    noisy = negative_logits - torch.empty_like(negative_logits).exponential_().clamp(min=1e-20).log()
    odds, columns = noisy.topk(min(count, negative_logits.shape[1]))
    return columns, odds.isfinite()


def _unit_mean(
    model: FusionModel, projection: nn.Module, embeds: Tensor, mask: Tensor, merge_from: int | None = None
) -> Tensor:
    total = model.encoder(embeds, mask, merge_from=merge_from).last_hidden_state.sum(1)  # padding is zero
    return F.normalize(projection(total / to_device_of(mask.sum(1, keepdim=True).clamp(min=1), total)).float(), dim=-1)


def _corrected(vectors: Tensor, adapter: nn.Linear) -> Tensor:
    return F.normalize(vectors.float() + adapter(vectors.to(adapter.weight.dtype)), dim=-1)


def _keys_of(token_ids: Tensor, mask: Tensor) -> Tensor:
    """A number `(texts,)` that equal texts share, however they are padded: a polynomial hash, which wraps around."""
    powers = torch.full_like(token_ids[0], _HASH_BASE).cumprod(0)
    return ((token_ids + 1) * to_device_of(mask, token_ids) * powers).sum(1)


def _gather(tensor: Tensor) -> Tensor:
    """The rows of every process, with gradients."""
    if not (distributed.is_available() and distributed.is_initialized()) or distributed.get_world_size() == 1:
        return tensor
    counts = _AllGather.apply(torch.tensor(len(tensor), device=tensor.device)).tolist()
    padded = torch.cat([tensor, tensor.new_zeros(max(counts) - len(tensor), *tensor.shape[1:])])
    return torch.cat([rows[:count] for rows, count in zip(_AllGather.apply(padded), counts, strict=True)])


class _AllGather(torch.autograd.Function):
    """Stacks each process's tensor. A tensor's gradient is the sum of those that every process finds for it."""

    @staticmethod
    def forward(context: Any, tensor: Tensor) -> Tensor:
        parts = [torch.empty_like(tensor) for _ in range(distributed.get_world_size())]
        distributed.all_gather(parts, tensor.contiguous())
        return torch.stack(parts)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        total = gradient.clone(memory_format=torch.contiguous_format)
        distributed.all_reduce(total)
        return total[distributed.get_rank()]
