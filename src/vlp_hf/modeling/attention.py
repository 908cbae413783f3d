"""Self-attention over packed tokens, on the kernel that suits the device and the rows."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.attention.varlen import varlen_attn

from vlp_hf.modeling.config import FusionConfig
from vlp_hf.modeling.packing import AttentionLayout
from vlp_hf.modeling.speedups.linear import Linear

Memory = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]  # stores keys and values, and returns all stored so far

_LONG_ROW = 64  # from this mean length, a CPU gains more from skipping the padding than it loses to a call a row
_MAX_EXPLICIT_KEYS = 1024  # the scores grow with their square
_HAS_AMX = bool(torch.cpu.get_capabilities().get("amx_bf16"))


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
        projections = self.query(layout.select_queries(hidden)), self.key(hidden), self.value(hidden)
        query, key, value = (each.unflatten(-1, (self.num_heads, -1)) for each in projections)  # (tokens, heads, d)
        dropout_prob = self.dropout_prob if self.training else 0.0
        starts, weights = None if eager or memory else layout.row_starts, None
        if starts is not None and _suits_flash_attention(query, dropout_prob):
            mixed = varlen_attn(query, key, value, starts, starts, layout.keys.shape[1], layout.keys.shape[1])
        elif starts is not None and query.is_cpu and len(query) >= _LONG_ROW * layout.keys.shape[0]:
            mixed = _row_by_row(query, key, value, starts.diff().tolist(), dropout_prob)
        else:
            mixed, weights = _padded(query, key, value, layout, dropout_prob, eager, memory)
        return self.output(mixed.flatten(1)), weights  # type: ignore[union-attr]


def _suits_flash_attention(query: Tensor, dropout_prob: float) -> bool:
    if not query.is_cuda or dropout_prob:  # `varlen_attn` has no dropout
        return False
    heads = query.transpose(0, 1)[None]
    parameters = torch.backends.cuda.SDPAParams(heads, heads, heads, None, 0.0, False, False)
    return query.shape[-1] % 8 == 0 and torch.backends.cuda.can_use_flash_attention(parameters)


def _row_by_row(query: Tensor, key: Tensor, value: Tensor, lengths: list[int], dropout_prob: float) -> Tensor:
    rows = zip(*(each[None].transpose(1, 2).split(lengths, 2) for each in (query, key, value)), strict=True)
    return torch.cat([_fastest(*row, None, dropout_prob).squeeze(0).transpose(0, 1) for row in rows])  # type: ignore[call-arg]


def _padded(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    layout: AttentionLayout,
    dropout_prob: float,
    eager: bool,
    memory: Memory | None,
) -> tuple[Tensor, Tensor | None]:
    query = layout.queries.unpack(query).transpose(1, 2)  # (batch, heads, length, d)
    key, value = (layout.keys.unpack(each).transpose(1, 2) for each in (key, value))
    if memory is not None:
        key, value = memory(key, value)
    visible = None if layout.visible is None else layout.visible[:, None]
    arguments = query, key, value, visible, dropout_prob
    mixed, weights = _explicit(*arguments) if eager else (_fastest(*arguments), None)
    return layout.queries.pack(mixed.transpose(1, 2)), weights


def _explicit(
    query: Tensor, key: Tensor, value: Tensor, visible: Tensor | None, dropout_prob: float
) -> tuple[Tensor, Tensor]:
    scores = query * query.shape[-1] ** -0.5 @ key.mT
    if visible is not None:
        scores = scores.masked_fill(~visible, torch.finfo(scores.dtype).min)
    weights = scores.softmax(-1)
    return F.dropout(weights, dropout_prob) @ value, weights


def _fastest(query: Tensor, key: Tensor, value: Tensor, visible: Tensor | None, dropout_prob: float) -> Tensor:
    """A CPU's fused kernel is slow in bfloat16: five times so backwards, and without AMX twice so forwards."""
    if query.is_cpu and query.dtype == torch.bfloat16:
        if query.requires_grad:
            with torch.autocast("cpu", enabled=False):
                return _fastest(query.float(), key.float(), value.float(), visible, dropout_prob).bfloat16()
        if not (_HAS_AMX or torch.compiler.is_compiling()) and key.shape[2] <= _MAX_EXPLICIT_KEYS:
            return _explicit(query, key, value, visible, dropout_prob)[0]
    return F.scaled_dot_product_attention(query, key, value, visible, dropout_prob)
