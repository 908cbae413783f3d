"""Moving tokens between the padded layout `(batch, length, ...)` and the packed one `(tokens, ...)`."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor


@dataclass(frozen=True)
class Packing:
    """Which slots of a `(batch, length)` layout hold a packed token. Tokens keep their order."""

    shape: tuple[int, int]
    slots: Tensor | None = None  # flat indices; None when every slot holds one

    @classmethod
    def of(cls, mask: Tensor) -> Self:
        slots = mask.flatten().nonzero().squeeze(1)
        return cls((mask.shape[0], mask.shape[1]), None if len(slots) == mask.numel() else slots)

    def pack(self, padded: Tensor) -> Tensor:
        flat = padded.flatten(0, 1)
        return flat if self.slots is None else flat.index_select(0, self.slots)

    def unpack(self, packed: Tensor) -> Tensor:
        """Put tokens back in their slots, with zeros in the others."""
        if self.slots is not None:
            empty = packed.new_zeros(self.shape[0] * self.shape[1], *packed.shape[1:])
            packed = empty.index_copy_(0, self.slots, packed)
        return packed.unflatten(0, self.shape)


def left_aligned(lengths: Tensor) -> Tensor:
    """The narrowest `(batch, length)` mask whose rows start with `lengths` real tokens."""
    return torch.arange(int(lengths.max()), device=lengths.device) < lengths[:, None]


@dataclass(frozen=True)
class AttentionLayout:
    """How packed tokens line up for attention, the only operation that needs to know."""

    keys: Packing
    queries: Packing
    visible: Tensor | None  # (batch, queries or 1, keys); None when every query sees every key
    query_rows: Tensor | None = None  # the packed tokens that ask; None for all

    @classmethod
    def padded(cls, mask: Tensor, order: Tensor | None = None) -> Self:
        """Keep every slot, so that no shape depends on the data. A token sees those of no later `order`."""
        everything = Packing((mask.shape[0], mask.shape[1]))
        return cls(everything, everything, _visible(mask, order, order))

    @classmethod
    def packed(cls, mask: Tensor, order: Tensor | None = None, asking: Tensor | None = None) -> Self:
        """Close up the gaps in each row of `mask`. Only the real tokens marked in `asking` get an output."""
        key_mask = left_aligned(mask.sum(1))
        keys = Packing.of(key_mask)
        queries, rows = keys, None
        if asking is not None:
            queries, rows = Packing.of(left_aligned(asking.sum(1))), asking[mask].nonzero().squeeze(1)
        if order is None:
            return cls(keys, queries, None if keys.slots is None else key_mask[:, None], rows)
        query_order = queries.unpack(order[mask if asking is None else asking])
        return cls(keys, queries, _visible(key_mask, query_order, keys.unpack(order[mask])), rows)

    def select_queries(self, packed: Tensor) -> Tensor:
        return packed if self.query_rows is None else packed.index_select(0, self.query_rows)


def _visible(key_mask: Tensor, query_order: Tensor | None, key_order: Tensor | None) -> Tensor:
    if query_order is None or key_order is None:
        return key_mask[:, None]
    return key_mask[:, None] & (key_order[:, None] <= query_order[:, :, None])
