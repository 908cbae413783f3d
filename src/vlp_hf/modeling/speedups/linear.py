"""A linear layer that picks the faster of PyTorch's two CPU matrix libraries."""

from typing import Any

import torch
from torch import Tensor, nn

_MIN_WEIGHTS = 256 * 256  # below this, the call's overhead outweighs the gain
_HAS_BOTH_LIBRARIES = torch.backends.mkl.is_available() and torch.backends.mkldnn.is_available()
# MKL leaves an AMD processor's AVX-512 unused. Without AVX-512, it is the faster by 10 to 20%.
ONEDNN_IS_FASTER = _HAS_BOTH_LIBRARIES and torch.backends.cpu.get_cpu_capability() == "AVX512"


class Linear(nn.Linear):
    """`nn.Linear` that runs float32 on oneDNN where that is faster than PyTorch's default, MKL."""

    def forward(self, input: Tensor) -> Tensor:
        if self._prefers_onednn(input):
            return _OnOneDNN.apply(input, self.weight, self.bias)
        return super().forward(input)

    def _prefers_onednn(self, input: Tensor) -> bool:
        return (
            input.is_cpu
            and ONEDNN_IS_FASTER
            and not (torch.compiler.is_compiling() or torch.jit.is_tracing() or torch.is_autocast_enabled("cpu"))
            and bool(torch.backends.mkldnn.enabled)
            and input.dtype == torch.float32
            and input.ndim > 1
            and input.numel() > 0
            and self.weight.numel() >= _MIN_WEIGHTS
        )


class ZeroLinear(Linear):
    """A layer that a new model starts at zero, so that what it adds changes nothing until it has been trained."""


def use_faster_linear[Network: nn.Module](network: Network) -> Network:
    """Make every plain linear layer of another library's `network` one of ours, in place. Its weights stay."""
    for layer in network.modules():
        if type(layer) is nn.Linear:
            layer.__class__ = Linear
    return network


def use_plain_linear(network: nn.Module) -> None:
    """The reverse, for transformers' quantisers, which replace only layers whose exact type is `nn.Linear`."""
    for layer in network.modules():
        if type(layer) is Linear:
            layer.__class__ = nn.Linear  # type: ignore[assignment]


class _OnOneDNN(torch.autograd.Function):
    """Keeps only its input for the backward pass. Autograd would also keep oneDNN's copies of it and of the output."""

    @staticmethod
    def forward(context: Any, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(input, weight)
        return torch.ops.mkldnn._linear_pointwise(input, weight, bias, "none", [], "")

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (input, weight), (of_input, of_weight, of_bias) = context.saved_tensors, context.needs_input_grad
        rows = gradient.flatten(0, -2)
        return (
            _OnOneDNN.apply(gradient, weight.T, None) if of_input else None,
            _OnOneDNN.apply(rows.T, input.flatten(0, -2).T, None) if of_weight else None,
            rows.sum(0) if of_bias else None,
        )
