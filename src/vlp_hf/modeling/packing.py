"""Moving tokens between the padded layout `(batch, length, ...)` and the packed one `(tokens, ...)`.

Indices are worked out on the device of the masks. Masks that stay on the CPU spare a GPU every synchronisation.
"""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor


def to_device_of(index: Tensor, data: Tensor) -> Tensor:
    """`index` on the device of `data`. The CPU does not wait for its upload to a CUDA device."""
    # Before torch 2.13, MPS may read the source of a non-blocking copy after it is freed.
    return index.to(data.device, non_blocking=index.is_cpu and data.is_cuda)


def take_rows(data: Tensor, index: Tensor) -> Tensor:
    return data.index_select(0, to_device_of(index, data))


@dataclass(frozen=True)
class Packing:
    """Which slots of a `(batch, length)` layout hold a packed token. Tokens keep their order."""

    shape: tuple[int, int]
    slots: Tensor | None = None  # flat indices; None when every slot holds one

    @classmethod
    def of(cls, mask: Tensor) -> Self:
        slots = mask.flatten().nonzero().squeeze(1)
        return cls((mask.shape[0], mask.shape[1]), None if len(slots) == mask.numel() else slots)

    @classmethod
    def covering(cls, mask: Tensor) -> Self:
        """As `of`, but every slot in a compiled or exported graph, where no shape may depend on a value."""
        return cls((mask.shape[0], mask.shape[1])) if torch.compiler.is_compiling() else cls.of(mask)

    def to_device_of(self, data: Tensor) -> Self:
        return self if self.slots is None else replace(self, slots=to_device_of(self.slots, data))

    def pack(self, padded: Tensor) -> Tensor:
        flat = padded.flatten(0, 1)
        return flat if self.slots is None else take_rows(flat, self.slots)

    def unpack(self, packed: Tensor) -> Tensor:
        """Put tokens back in their slots, with zeros in the others."""
        if self.slots is not None:
            empty = packed.new_zeros(self.shape[0] * self.shape[1], *packed.shape[1:])
            packed = empty.index_copy_(0, to_device_of(self.slots, packed), packed)
        return packed.unflatten(0, self.shape)


def left_aligned(lengths: Tensor, width: int | None = None) -> Tensor:
    """The `(batch, width)` mask whose rows start with `lengths` real tokens. By default it is as narrow as can be."""
    return torch.arange(int(lengths.max()) if width is None else width, device=lengths.device) < lengths[:, None]


@dataclass(frozen=True)
class AttentionLayout:
    """How packed tokens line up for attention, the only operation that needs to know."""

    keys: Packing
    queries: Packing
    visible: Tensor | None  # (batch, queries or 1, keys); None when every query sees every key
    query_rows: Tensor | None = None  # the packed tokens that ask; None for all
    row_starts: Tensor | None = None  # (batch + 1,), where rows differ in length and every token sees its whole row

    @classmethod
    def padded(cls, mask: Tensor, order: Tensor | None = None) -> Self:
        """Keep every slot, so that no shape depends on the data. A token sees those of no later `order`."""
        everything = Packing((mask.shape[0], mask.shape[1]))
        return cls(everything, everything, _visible(mask, order, order))

    @classmethod
    def packed(cls, mask: Tensor, order: Tensor | None = None, asking: Tensor | None = None) -> Self:
        """Close up the gaps in each row of `mask`. Only the real tokens marked in `asking` get an output."""
        lengths = mask.sum(1)
        key_mask = left_aligned(lengths)
        keys = Packing.of(key_mask)
        queries, rows = keys, None
        if asking is not None:
            queries, rows = Packing.of(left_aligned(asking.sum(1))), asking[mask].nonzero().squeeze(1)
        if order is not None:
            query_order = queries.unpack(order[mask if asking is None else asking])
            return cls(keys, queries, _visible(key_mask, query_order, keys.unpack(order[mask])), rows)
        if keys.slots is None:
            return cls(keys, queries, None, rows)
        row_starts = torch.nn.functional.pad(lengths.cumsum(0), (1, 0)).int() if asking is None else None
        return cls(keys, queries, key_mask[:, None], rows, row_starts)

    def to_device_of(self, data: Tensor) -> Self:
        tensors = self.visible, self.query_rows, self.row_starts
        visible, rows, starts = (None if each is None else to_device_of(each, data) for each in tensors)
        return type(self)(self.keys.to_device_of(data), self.queries.to_device_of(data), visible, rows, starts)

    def select_queries(self, packed: Tensor) -> Tensor:
        return packed if self.query_rows is None else take_rows(packed, self.query_rows)


def _visible(key_mask: Tensor, query_order: Tensor | None, key_order: Tensor | None) -> Tensor:
    if query_order is None or key_order is None:
        return key_mask[:, None]
    return key_mask[:, None] & (key_order[:, None] <= query_order[:, :, None])
