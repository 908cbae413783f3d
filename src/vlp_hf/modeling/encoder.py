"""The one Transformer encoder, on packed tokens."""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise

import torch
from torch import Tensor, nn
from transformers import Cache
from transformers.activations import ACT2FN
from transformers.modeling_layers import GradientCheckpointingLayer
from transformers.modeling_outputs import BaseModelOutput

from vlp_hf.modeling.attention import Attention, Memory
from vlp_hf.modeling.config import FusionConfig
from vlp_hf.modeling.packing import AttentionLayout, Packing, to_device_of
from vlp_hf.modeling.speedups.cuda_graphs import CudaGraphs
from vlp_hf.modeling.speedups.linear import Linear, use_plain_linear
from vlp_hf.modeling.speedups.merging import MergedTokens

_CHUNK_VALUES = 3 * 2**20  # in a CPU's widest activation. More would leave the cache, and be paged in afresh each time
_MERGE_DEPTHS = (1 / 6, 2 / 6, 3 / 6)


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
        self.cuda_graphs: CudaGraphs | None = None
        if getattr(config, "quantization_config", None):
            use_plain_linear(self)

    def forward(
        self,
        embeds: Tensor,
        mask: Tensor,
        order: Tensor | None = None,
        needed: Tensor | None = None,
        output_hidden_states: bool = False,
        output_attentions: bool = False,
        merge_from: int | None = None,
    ) -> BaseModelOutput:
        """Encode `embeds` `(batch, length, hidden)`. Outputs are zero where `mask` `(batch, length)` is false.

        A token sees only those whose `order` `(batch, length)` is not above its own. Where `needed`
        `(batch, length)` is given, the last layer may skip all other tokens. With a `config.merge_ratio`, tokens from
        the place `merge_from` on may be merged.
        """
        if output_hidden_states or output_attentions:
            return self.encode_padded(embeds, mask, order, output_hidden_states, output_attentions)
        is_plain = order is None and not (self.training or self.config.merge_ratio)
        if self.cuda_graphs is not None and is_plain and self.cuda_graphs.suits(embeds):
            return BaseModelOutput(self.cuda_graphs.encode(self, embeds, mask))
        states = [
            self._encode(embeds[rows], mask[rows], _rows_of(order, rows), _rows_of(needed, rows), merge_from)
            for rows in self._chunks(embeds, mask)
        ]
        return BaseModelOutput(states[0] if len(states) == 1 else torch.cat(states))

    def _chunks(self, embeds: Tensor, mask: Tensor) -> list[slice]:
        """For inference on a CPU, runs of rows whose activations fit the cache."""
        if torch.compiler.is_compiling() or torch.is_grad_enabled() or not embeds.is_cpu:
            return [slice(None)]
        count = min(int(mask.sum()) * self.config.intermediate_size // _CHUNK_VALUES + 1, len(mask))
        return [slice(len(mask) * chunk // count, len(mask) * (chunk + 1) // count) for chunk in range(count)]

    def _encode(
        self, hidden: Tensor, mask: Tensor, order: Tensor | None, needed: Tensor | None, merge_from: int | None
    ) -> Tensor:
        layers = list(self.layers)
        if merge_from is None or self.training or not self.config.merge_ratio:
            return self._run(layers, hidden, mask, order, needed)
        order, needed = (None if each is None else to_device_of(each, hidden) for each in (order, needed))
        tokens = MergedTokens.of(to_device_of(mask, hidden))
        depths = sorted({0, *(min(max(round(share * len(layers)), 1), len(layers) - 1) for share in _MERGE_DEPTHS)})
        for start, stop in pairwise(depths):
            hidden = self._run(layers[start:stop], hidden, tokens.mask, order)
            tokens, hidden = tokens.merge(hidden, merge_from, self.config.merge_ratio)
        return tokens.spread(self._run(layers[depths[-1] :], hidden, tokens.mask, order, needed))

    def _run(
        self,
        layers: Sequence[nn.Module],
        embeds: Tensor,
        mask: Tensor,
        order: Tensor | None,
        needed: Tensor | None = None,
    ) -> Tensor:
        """Some of the layers, and after the last of all the final norm."""
        packed = self.config.pack_tokens and not torch.compiler.is_compiling()
        layout = (AttentionLayout.packed if packed else AttentionLayout.padded)(mask, order).to_device_of(embeds)
        layouts = [layout] * len(layers)
        inputs = outputs = Packing.of(mask) if packed else layout.keys
        if packed and needed is not None:
            layouts[-1] = AttentionLayout.packed(mask, order, needed & mask).to_device_of(embeds)
            outputs = Packing.of(needed & mask)
        hidden = inputs.pack(embeds)
        for layer, layout in zip(layers, layouts, strict=True):
            hidden, _ = layer(hidden, layout, self.config._attn_implementation == "eager", None)
        hidden = outputs.unpack(self.norm(hidden) if layers[-1] is self.layers[-1] else hidden)
        return hidden if packed else _blanked(hidden, mask)

    def encode_padded(
        self,
        embeds: Tensor,
        mask: Tensor,
        order: Tensor | None = None,
        keep_states: bool = False,
        keep_attentions: bool = False,
    ) -> BaseModelOutput:
        """On padded tokens, so that no shape depends on the data, and attention maps are indexed like the input."""
        layout = AttentionLayout.padded(mask, order).to_device_of(embeds)
        eager = keep_attentions or self.config._attn_implementation == "eager"
        hidden, states, attentions = layout.keys.pack(embeds), [], []
        for layer in self.layers:
            if keep_states:
                states.append(_blanked(layout.keys.unpack(hidden), mask))
            hidden, weights = layer(hidden, layout, eager, None)
            attentions.append(weights)
        last = _blanked(layout.keys.unpack(self.norm(hidden)), mask)
        return BaseModelOutput(
            last, (*states, last) if keep_states else None, tuple(attentions) if keep_attentions else None
        )

    def extend(self, hidden: Tensor, layout: AttentionLayout, cache: Cache) -> Tensor:
        """Encode packed tokens `(tokens, hidden)` that also see the keys in `cache`, and add theirs to it."""
        for index, layer in enumerate(self.layers):
            hidden, _ = layer(hidden, layout, False, partial(cache.update, layer_idx=index))
        return self.norm(hidden)


def _rows_of(tensor: Tensor | None, rows: slice) -> Tensor | None:
    return None if tensor is None else tensor[rows]


def _blanked(hidden: Tensor, mask: Tensor) -> Tensor:
    return hidden.masked_fill(~to_device_of(mask, hidden)[..., None], 0)
