"""Linear layers in 8-bit integers, on oneDNN."""

from typing import Any

import torch
from torch import Tensor, nn

from vlp_hf.errors import InputError

_TINY = 1e-12


class Int8Linear(nn.Linear):
    """For inference on a CPU. Weights have a scale for each output, and inputs a range for each token, so that no
    result depends on its batch. The layer keeps the weights of the `linear` that it stands for, and saves those.
    """

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__(linear.in_features, linear.out_features, device="meta")
        self.weight, self.bias = linear.weight, linear.bias
        capabilities = torch.cpu.get_capabilities()
        if not (linear.weight.is_cpu and torch.backends.mkldnn.is_available() and capabilities.get("avx2")):
            raise InputError("int8 runs on x86 processors with AVX2. Pass device='cpu' there, and elsewhere drop it.")
        # Without these instructions, pairs of products are summed in 16 bits, which 8-bit weights would overflow.
        highest = 127 if capabilities.get("avx512_vnni") or capabilities.get("avx_vnni") else 63
        weight = linear.weight.detach().float()
        scales = weight.abs().amax(1).clamp(min=_TINY) / highest
        levels = weight.div(scales[:, None]).round_()
        packed = torch.ops.onednn.qlinear_prepack(levels.to(torch.int8), None)
        self.quantized: tuple[Any, ...] = packed, scales, torch.zeros(len(scales), dtype=torch.long)
        self.row_sums = levels.sum(1) * scales

    @torch.no_grad()
    def forward(self, input: Tensor) -> Tensor:
        tokens = input.reshape(-1, self.in_features).float()
        if not len(tokens):
            return super().forward(input)
        lowest = tokens.amin(1, keepdim=True)
        step = (tokens.amax(1, keepdim=True) - lowest).clamp_(min=_TINY) / 255
        levels = tokens.sub(lowest - step / 2).div_(step).to(torch.uint8)  # the cast rounds down
        products = torch.ops.onednn.qlinear_pointwise(
            levels, 1.0, 0, *self.quantized, None, 1.0, 0, torch.float32, "none", [], ""
        )
        output = products.mul_(step).addcmul_(lowest, self.row_sums)
        output = output if self.bias is None else output.add_(self.bias)
        return output.to(input.dtype).unflatten(0, input.shape[:-1])


def quantize(module: nn.Module) -> None:
    """Replace every linear layer in `module`."""
    for name, layer in list(module.named_modules()):
        if isinstance(layer, nn.Linear):
            module.set_submodule(name, Int8Linear(layer))
