"""What a network's work costs, in floating-point operations and in time."""

import math
import time
from collections.abc import Callable

import torch
from torch.utils.flop_counter import FlopCounterMode, sdpa_flop_count

_UNCOUNTED = {  # the CPU kernels for which PyTorch's counter has no formula
    torch.ops.aten._scaled_dot_product_flash_attention_for_cpu: lambda q, k, v, *_, **__: sdpa_flop_count(q, k, v),
}
if torch.backends.mkldnn.is_available():  # Apple Silicon's torch has no oneDNN
    _UNCOUNTED[torch.ops.mkldnn._linear_pointwise] = lambda x, weight, *_, **__: 2 * math.prod(x) * weight[0]


def count_operations(forward: Callable[[], object]) -> int:
    """The multiplications and additions in the products, convolutions and attention of a forward pass."""
    with FlopCounterMode(display=False, custom_mapping=_UNCOUNTED) as counter:
        forward()
    return counter.get_total_flops()


def seconds_of(work: Callable[[], object]) -> float:
    """The time of one call, and of all that it leaves an accelerator to do."""
    start = time.perf_counter()
    work()
    if torch.accelerator.is_available():
        torch.accelerator.synchronize()
    return time.perf_counter() - start
