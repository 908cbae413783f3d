"""Linear layers in 8-bit integers, on oneDNN."""

from typing import Any

import torch
from torch import Tensor, nn

from vlp_hf.errors import InputError

_ZERO = 128  # oneDNN's fast kernels take unsigned inputs


class Int8Linear(nn.Linear):
    """For inference on a CPU. Weights have a scale for each output, and inputs one for each token, so that no result
    depends on its batch. The layer keeps the weights of the `linear` that it stands for, and saves those.
    """

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__(linear.in_features, linear.out_features, device="meta")
        self.weight, self.bias = linear.weight, linear.bias
        capabilities = torch.cpu.get_capabilities()
        if not (linear.weight.is_cpu and torch.backends.mkldnn.is_available() and capabilities.get("avx2")):
            raise InputError("int8 runs on x86 processors with AVX2. Pass device='cpu' there, and elsewhere drop it.")
        # Without these instructions, pairs of products are summed in 16 bits, which 8-bit weights would overflow.
        levels = 127 if capabilities.get("avx512_vnni") or capabilities.get("avx_vnni") else 63
        weight = linear.weight.detach().float()
        scales = _largest(weight) / levels
        packed = torch.ops.onednn.qlinear_prepack(weight.div(scales).round_().to(torch.int8), None)
        self.quantized: tuple[Any, ...] = packed, scales[:, 0], torch.zeros(len(scales), dtype=torch.long)

    def forward(self, input: Tensor) -> Tensor:
        tokens = input.detach().reshape(-1, self.in_features).float()
        if not len(tokens):
            return super().forward(input)
        scales = _largest(tokens) / 127
        levels = tokens.div(scales).add_(_ZERO + 0.5).to(torch.uint8)  # the cast rounds down
        output = torch.ops.onednn.qlinear_pointwise(
            levels, 1.0, _ZERO, *self.quantized, None, 1.0, 0, torch.float32, "none", [], ""
        )
        output = (
            output.mul_(scales) if self.bias is None else torch.addcmul(self.bias.detach(), output, scales, out=output)
        )
        return output.to(input.dtype).unflatten(0, input.shape[:-1])


def _largest(rows: Tensor) -> Tensor:
    return torch.maximum(rows.amax(1, keepdim=True), -rows.amin(1, keepdim=True)).clamp_(min=1e-12)


def quantize(module: nn.Module) -> None:
    """Replace every linear layer in `module`."""
    for name, layer in list(module.named_modules()):
        if isinstance(layer, nn.Linear):
            module.set_submodule(name, Int8Linear(layer))
