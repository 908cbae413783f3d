"""Texts and images embedded apart, by passing each alone through the one encoder."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, distributed, nn
from torch.distributed.nn.functional import all_gather
from torch.nn import functional as F
from transformers import initialization as init

from vlp_hf.modeling.config import FusionConfig
from vlp_hf.modeling.embeddings import VisualTokens
from vlp_hf.modeling.fusion import FusionModel
from vlp_hf.modeling.linear import Linear
from vlp_hf.modeling.losses import contrastive_loss
from vlp_hf.modeling.packing import beside


@dataclass(frozen=True)
class Contrast:
    """What the contrastive objective finds in a batch."""

    loss: Tensor
    rivalry: Tensor  # (batch, batch): the log-odds of drawing caption j as a negative for image i; -inf if it is true


class ContrastiveHead(nn.Module):
    """Projects each modality's mean output onto the unit sphere."""

    num_steps: Tensor

    def __init__(self, config: FusionConfig) -> None:
        super().__init__()
        self.config = config
        self.text_projection = Linear(config.hidden_size, config.embedding_size)
        self.image_projection = Linear(config.hidden_size, config.embedding_size)
        self.register_buffer("num_steps", torch.zeros((), dtype=torch.long))

    def reset_buffers(self) -> None:
        init.zeros_(self.num_steps)

    def embed_texts(self, model: FusionModel, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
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
    ) -> Contrast:
        """Contrast each pair's true caption `(batch, text)` with its image, and with all others in every process.

        Pairs with equal `image_keys` `(batch,)` share an image. Tags are `(images, text)`.
        """
        config = self.config
        texts = self.embed_texts(model, caption_ids, caption_mask)
        images = self.embed_images(model, visual, tag_ids, tag_mask)[image_index]
        all_texts, all_images, all_keys = (
            _gather(each) if self.training else each for each in (texts, images, image_keys)
        )
        loss = contrastive_loss(texts, images, image_keys, all_texts, all_images, all_keys, config.temperature)

        # Hard negatives from the first step stall the matching head, so draws go from uniform to similar.
        hardness = (self.num_steps / config.hard_negative_steps).clamp(max=1) if config.hard_negative_steps else 0
        rivalry = hardness * (images @ texts.T).detach().float() / config.temperature
        return Contrast(loss, rivalry.masked_fill(image_keys[:, None] == image_keys, -math.inf))


def draw_rivals(rivalry: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Draw `count` columns for each row, without replacement. Returns them, and which draws found a rival."""
    noisy = rivalry - torch.empty_like(rivalry).exponential_().clamp(min=1e-20).log()
    odds, columns = noisy.topk(min(count, rivalry.shape[1]))
    return columns, odds.isfinite()


def _unit_mean(
    model: FusionModel, projection: nn.Module, embeds: Tensor, mask: Tensor, merge_from: int | None = None
) -> Tensor:
    total = model.encoder(embeds, mask, merge_from=merge_from).last_hidden_state.sum(1)  # padding is zero
    return F.normalize(projection(total / beside(mask.sum(1, keepdim=True).clamp(min=1), total)).float(), dim=-1)


def _gather(tensor: Tensor) -> Tensor:
    """The rows of every process, with gradients."""
    if not (distributed.is_available() and distributed.is_initialized()) or distributed.get_world_size() == 1:
        return tensor
    counts = torch.cat(all_gather(torch.tensor([len(tensor)], device=tensor.device))).tolist()
    padded = torch.cat([tensor, tensor.new_zeros(max(counts) - len(tensor), *tensor.shape[1:])])
    return torch.cat([rows[:count] for rows, count in zip(all_gather(padded), counts, strict=True)])
