"""A linear layer that picks the faster of PyTorch's two CPU matrix libraries."""

import torch
from torch import Tensor, nn

_MIN_WEIGHTS = 256 * 256  # below this, the call's overhead outweighs the gain
_HAS_BOTH_LIBRARIES = torch.backends.mkl.is_available() and torch.backends.mkldnn.is_available()


class Linear(nn.Linear):
    """`nn.Linear` on oneDNN for float32. PyTorch defaults to MKL, which runs at half that speed on AMD processors."""

    def forward(self, input: Tensor) -> Tensor:
        if self._prefers_onednn(input):
            return super().forward(input.flatten(0, -2).to_mkldnn()).to_dense().unflatten(0, input.shape[:-1])
        return super().forward(input)

    def _prefers_onednn(self, input: Tensor) -> bool:
        return (
            _HAS_BOTH_LIBRARIES
            and not (torch.compiler.is_compiling() or torch.jit.is_tracing() or torch.is_autocast_enabled("cpu"))
            and bool(torch.backends.mkldnn.enabled)
            and input.is_cpu
            and input.dtype == torch.float32
            and input.ndim > 1
            and input.numel() > 0
            and self.weight.numel() >= _MIN_WEIGHTS
        )
