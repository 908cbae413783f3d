"""Counting a network's floating-point operations."""

import math
from collections.abc import Callable

import torch
from torch.utils.flop_counter import FlopCounterMode, sdpa_flop_count

_UNCOUNTED = {  # the CPU kernels for which PyTorch's counter has no formula
    torch.ops.aten.mkldnn_linear: lambda x, weight, *_, **__: 2 * math.prod(x) * weight[0],
    torch.ops.aten._scaled_dot_product_flash_attention_for_cpu: lambda q, k, v, *_, **__: sdpa_flop_count(q, k, v),
}


def count_operations(forward: Callable[[], object]) -> int:
    """The multiplications and additions in the products, convolutions and attention of a forward pass."""
    with FlopCounterMode(display=False, custom_mapping=_UNCOUNTED) as counter:
        forward()
    return counter.get_total_flops()
