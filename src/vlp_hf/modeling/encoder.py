"""The one Transformer encoder, on packed tokens."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import Cache
from transformers.activations import ACT2FN
from transformers.modeling_layers import GradientCheckpointingLayer
from transformers.modeling_outputs import BaseModelOutput

from vlp_hf.modeling.config import FusionConfig
from vlp_hf.modeling.linear import Linear
from vlp_hf.modeling.packing import AttentionLayout, Packing

Memory = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]  # stores keys and values, and returns all stored so far


class Attention(nn.Module):
    def __init__(self, config: FusionConfig) -> None:
        super().__init__()
        self.num_heads = config.num_attention_heads
        self.dropout_prob = config.attention_probs_dropout_prob
        self.query, self.key, self.value, self.output = (
            Linear(config.hidden_size, config.hidden_size) for _ in range(4)
        )

    def forward(
        self, hidden: Tensor, layout: AttentionLayout, eager: bool, memory: Memory | None
    ) -> tuple[Tensor, Tensor | None]:
        query = self._split_heads(self.query(layout.select_queries(hidden)), layout.queries)
        key = self._split_heads(self.key(hidden), layout.keys)
        value = self._split_heads(self.value(hidden), layout.keys)
        if memory is not None:
            key, value = memory(key, value)
        visible = None if layout.visible is None else layout.visible[:, None]
        dropout_prob = self.dropout_prob if self.training else 0.0
        if eager:
            scores = query @ key.mT * query.shape[-1] ** -0.5
            if visible is not None:
                scores = scores.masked_fill(~visible, torch.finfo(scores.dtype).min)
            weights = scores.softmax(-1)
            mixed = F.dropout(weights, dropout_prob) @ value
        else:
            weights, mixed = None, _fused_attention(query, key, value, visible, dropout_prob)
        return self.output(layout.queries.pack(mixed.transpose(1, 2)).flatten(1)), weights

    def _split_heads(self, packed: Tensor, packing: Packing) -> Tensor:
        return packing.unpack(packed).unflatten(-1, (self.num_heads, -1)).transpose(1, 2)  # (batch, heads, length, d)


def _fused_attention(query: Tensor, key: Tensor, value: Tensor, visible: Tensor | None, dropout_prob: float) -> Tensor:
    if not (query.is_cpu and query.requires_grad and query.dtype == torch.bfloat16):
        return F.scaled_dot_product_attention(query, key, value, visible, dropout_prob)
    with torch.autocast("cpu", enabled=False):  # the CPU kernel's backward pass is five times slower in bfloat16
        return F.scaled_dot_product_attention(
            query.float(), key.float(), value.float(), visible, dropout_prob
        ).bfloat16()


class FeedForward(nn.Module):
    def __init__(self, config: FusionConfig) -> None:
        super().__init__()
        self.gated = config.hidden_act == "swiglu"
        self.expand = Linear(config.hidden_size, config.intermediate_size * (2 if self.gated else 1))
        self.activation = ACT2FN["silu" if self.gated else config.hidden_act]
        self.dropout = nn.Dropout(config.activation_dropout_prob)
        self.contract = Linear(config.intermediate_size, config.hidden_size)

    def forward(self, hidden: Tensor) -> Tensor:
        hidden = self.expand(hidden)
        if self.gated:
            gate, hidden = hidden.chunk(2, -1)
            return self.contract(self.dropout(self.activation(gate) * hidden))
        return self.contract(self.dropout(self.activation(hidden)))


class Residual(nn.Module):
    """The norm, dropout and optional scale around one branch of a block."""

    def __init__(self, config: FusionConfig) -> None:
        super().__init__()
        self.pre_norm = config.pre_norm
        self.norm = nn.LayerNorm(config.hidden_size, config.layer_norm_eps)
        self.dropout = nn.Dropout(config.hidden_dropout_prob)
        self.scale = nn.Parameter(torch.ones(config.hidden_size)) if config.layer_scale else None

    def enter(self, hidden: Tensor) -> Tensor:
        return self.norm(hidden) if self.pre_norm else hidden

    def forward(self, hidden: Tensor, branch: Tensor) -> Tensor:
        hidden = hidden + self.dropout(branch if self.scale is None else branch * self.scale)
        return hidden if self.pre_norm else self.norm(hidden)


class EncoderLayer(GradientCheckpointingLayer):
    def __init__(self, config: FusionConfig) -> None:
        super().__init__()
        self.attention = Attention(config)
        self.attention_residual = Residual(config)
        self.mlp = FeedForward(config)
        self.mlp_residual = Residual(config)

    def forward(
        self, hidden: Tensor, layout: AttentionLayout, eager: bool, memory: Memory | None
    ) -> tuple[Tensor, Tensor | None]:
        attended, weights = self.attention(self.attention_residual.enter(hidden), layout, eager, memory)
        hidden = self.attention_residual(layout.select_queries(hidden), attended)
        return self.mlp_residual(hidden, self.mlp(self.mlp_residual.enter(hidden))), weights


class Encoder(nn.Module):
    """Pre- or post-norm blocks. Inputs and outputs are padded; in between, no linear layer sees padding."""

    def __init__(self, config: FusionConfig) -> None:
        super().__init__()
        self.config = config
        self.layers = nn.ModuleList(EncoderLayer(config) for _ in range(config.num_hidden_layers))
        self.norm = nn.LayerNorm(config.hidden_size, config.layer_norm_eps) if config.pre_norm else nn.Identity()

    def forward(
        self,
        embeds: Tensor,
        mask: Tensor,
        order: Tensor | None = None,
        needed: Tensor | None = None,
        output_hidden_states: bool = False,
        output_attentions: bool = False,
    ) -> BaseModelOutput:
        """Encode `embeds` `(batch, length, hidden)`. Outputs are zero where `mask` `(batch, length)` is false.

        A token sees only those whose `order` `(batch, length)` is not above its own. Where `needed`
        `(batch, length)` is given, the last layer may skip all other tokens.
        """
        # Attention maps are indexed like the padded input.
        packed = self.config.pack_tokens and not output_attentions
        layout = AttentionLayout.packed(mask, order) if packed else AttentionLayout.padded(mask, order)
        layouts = [layout] * len(self.layers)
        inputs = outputs = Packing.of(mask) if packed else layout.keys
        if packed and needed is not None and not output_hidden_states:
            layouts[-1], outputs = AttentionLayout.packed(mask, order, needed & mask), Packing.of(needed & mask)

        def restore(hidden: Tensor) -> Tensor:
            return outputs.unpack(hidden) if packed else outputs.unpack(hidden).masked_fill(~mask[..., None], 0)

        eager = output_attentions or self.config._attn_implementation == "eager"
        hidden = inputs.pack(embeds)
        hidden_states, attentions = [], []
        for layer, layout in zip(self.layers, layouts, strict=True):
            if output_hidden_states:
                hidden_states.append(restore(hidden))
            hidden, weights = layer(hidden, layout, eager, None)
            if output_attentions:
                attentions.append(weights)
        last = restore(self.norm(hidden))
        return BaseModelOutput(
            last_hidden_state=last,
            hidden_states=(*hidden_states, last) if output_hidden_states else None,
            attentions=tuple(attentions) if output_attentions else None,
        )

    def extend(self, hidden: Tensor, layout: AttentionLayout, cache: Cache) -> Tensor:
        """Encode packed tokens `(tokens, hidden)` that also see the keys in `cache`, and add theirs to it."""
        for index, layer in enumerate(self.layers):
            hidden, _ = layer(hidden, layout, False, partial(cache.update, layer_idx=index))
        return self.norm(hidden)
