"""Text as tokens, and the contract for images as tokens."""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor, nn

from vlp_hf.errors import InputError
from vlp_hf.modeling.config import FusionConfig
from vlp_hf.modeling.packing import take_rows


@dataclass(frozen=True)
class VisualTokens:
    """What a visual embedder returns. It can be computed once and passed as `visual_tokens=` with many texts."""

    embeds: Tensor  # (images, visual, hidden)
    mask: Tensor  # (images, visual), true for real tokens
    boxes: Tensor  # (images, visual, 4): x1, y1, x2, y2 as fractions of the image
    num_global: int = 0  # leading tokens, such as an image [CLS], that stand for the whole image
    aligned: Tensor | None = None  # (images, n, width): features of the first n tokens that can be compared with names

    def __len__(self) -> int:
        return len(self.embeds)

    def select(self, index: Tensor) -> Self:
        """The images at `index`, which may repeat."""
        embeds, mask, boxes = (take_rows(each, index) for each in (self.embeds, self.mask, self.boxes))
        aligned = None if self.aligned is None else take_rows(self.aligned, index)
        return replace(self, embeds=embeds, mask=mask, boxes=boxes, aligned=aligned)

    def drop(self, ratio: float) -> Self:
        """Leave out, at random, the share `ratio` of each image's local tokens."""
        return self.sample((self.mask[:, self.num_global :].sum(1, keepdim=True) * (1 - ratio)).ceil())

    def sample(self, count: Tensor | int) -> Self:
        """Keep the global tokens and a random `count` of each image's others. Masked ones cost no time."""
        local = self.mask[:, self.num_global :]
        rank = torch.rand(local.shape, device=local.device).masked_fill(~local, 2).argsort(1).argsort(1)
        return replace(self, mask=torch.cat([self.mask[:, : self.num_global], local & (rank < count)], 1))


class TextEmbeddings(nn.Module):
    """BERT's sum of word, position and segment embeddings."""

    def __init__(self, config: FusionConfig) -> None:
        super().__init__()
        self.words = nn.Embedding(config.vocab_size, config.hidden_size, padding_idx=config.pad_token_id)
        self.positions = nn.Embedding(config.max_position_embeddings, config.hidden_size)
        self.segments = nn.Embedding(config.type_vocab_size, config.hidden_size)
        self.norm = nn.LayerNorm(config.hidden_size, config.text_layer_norm_eps)
        self.dropout = nn.Dropout(config.hidden_dropout_prob)

    def forward(self, words: Tensor, token_type_ids: Tensor | None, position_ids: Tensor | None) -> Tensor:
        """Complete the word embeddings `(batch, text, hidden)`."""
        if position_ids is None:
            length, limit = words.shape[1], self.positions.num_embeddings
            if length > limit:
                raise InputError(f"The text has {length} tokens, but the model takes {limit}. Pass max_length={limit}.")
            position_ids = torch.arange(length, device=words.device)
        if token_type_ids is None:
            token_type_ids = torch.zeros_like(position_ids)
        return self.dropout(self.norm(words + self.segments(token_type_ids) + self.positions(position_ids)))
