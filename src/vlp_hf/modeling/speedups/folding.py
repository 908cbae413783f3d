"""CNNs with frozen batch norm, run with each norm folded into the convolution before it.

    cnn = freeze_batch_norm(timm.create_model("resnet50", num_classes=0, global_pool=""))
    feature_map = run_folded(cnn, pixel_values)  # equals cnn(pixel_values)

Folding is done afresh on every call, from the module's own tensors. It costs little beside the convolution, needs no
second copy of the weights, passes gradients, and cannot go stale. Only the order of the layers is remembered.
"""

import copy
import math
import operator
from itertools import chain
from typing import Any
from weakref import WeakKeyDictionary

import torch
from timm.layers import BatchNormAct2d, FrozenBatchNormAct2d, freeze_batch_norm_2d
from torch import Tensor, fx, nn
from torchvision.ops import FrozenBatchNorm2d

_NORMS_WITH_ACTIVATION = (BatchNormAct2d, FrozenBatchNormAct2d)
_NORMS = (nn.BatchNorm2d, FrozenBatchNorm2d, *_NORMS_WITH_ACTIVATION)

# Kept outside the modules, so that saving, copying and pickling never see it.
_graphs: WeakKeyDictionary[nn.Module, dict[tuple, fx.Graph | None]] = WeakKeyDictionary()


def freeze_batch_norm(cnn: nn.Module) -> nn.Module:
    """Turn every batch norm of `cnn` into four buffers, in place, and return `cnn`.

    Buffers stay frozen under `.train()`, `requires_grad_()` and `from_pretrained`. The state dict keeps its names, less
    `num_batches_tracked`, and still loads one that has it.
    """
    return freeze_batch_norm_2d(cnn)


def run_folded(cnn: nn.Module, pixels: Tensor) -> Any:
    """`cnn(pixels)` for `pixels` of shape (batch, channels, height, width): channels last, and folded where possible.

    A net that cannot be traced, has hooks, checkpoints its gradients or is being compiled runs as it is.
    """
    pixels = pixels.contiguous(memory_format=torch.channels_last)
    graph = None if torch.compiler.is_compiling() or torch.jit.is_tracing() else _folded_graph(cnn)
    if graph is None:
        return cnn(pixels)
    interpreter = fx.Interpreter(cnn, graph=graph)
    interpreter.extra_traceback = False
    return interpreter.run(pixels)


def convolve_and_normalize(conv: nn.Conv2d, norm: Any, x: Tensor) -> Tensor:
    """`norm(conv(x))`, for a norm that uses its running statistics."""
    # The scale goes on the filters or on their outputs, whichever are fewer.
    if conv.weight[0].numel() * math.prod(conv.stride) < x[:, 0].numel():
        scale, shift = _scale_and_shift(norm)
        bias = shift if conv.bias is None else shift + conv.bias * scale
        x = _convolve(conv, x, conv.weight * scale[:, None, None, None], bias)
    else:
        x = normalize_(norm, _convolve(conv, x, conv.weight, conv.bias))
    return norm.act(norm.drop(x)) if isinstance(norm, _NORMS_WITH_ACTIVATION) else x


def normalize_(norm: Any, x: Tensor) -> Tensor:
    """Normalise `x` in place by the running statistics of `norm`."""
    scale, shift = _scale_and_shift(norm)
    return x.mul_(scale[:, None, None].to(x.dtype)).add_(shift[:, None, None].to(x.dtype))


def _scale_and_shift(norm: Any) -> tuple[Tensor, Tensor]:
    scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
    return scale, norm.bias - norm.running_mean * scale


def _convolve(conv: nn.Conv2d, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    if x.is_cpu and conv.kernel_size == (1, 1) and conv.padding == (0, 0):
        # Dilation means nothing to a 1x1 filter, but keeps a single thread on oneDNN, which can be twice as fast.
        return nn.functional.conv2d(x, weight, bias, conv.stride, dilation=2, groups=conv.groups)
    return conv._conv_forward(x, weight, bias)


def _can_fold(conv: nn.Module, norm: Any) -> bool:
    # Exact types: a subclass may pad, standardise or split on its own.
    if type(conv) is not nn.Conv2d or type(norm) not in _NORMS:
        return False
    uses_batch_statistics = isinstance(norm, nn.BatchNorm2d) and (norm.training or norm.running_var is None)
    return norm.weight is not None and not uses_batch_statistics


class _Proxy(fx.Proxy):
    def __iadd__(self, other: Any) -> fx.Proxy:  # fx would record a shortcut's `+=` as a sum into a new tensor
        return self.tracer.create_proxy("call_function", operator.iadd, (self, other), {})


class _Tracer(fx.proxy.GraphAppendingTracer):
    """Traces a shallow copy of a net, whose layers record their calls.

    fx's own tracer patches `nn.Module` for the whole process while it runs, which breaks every other thread's models.
    """

    def proxy(self, node: fx.Node) -> fx.Proxy:
        return _Proxy(node, self)

    def trace(self, cnn: nn.Module) -> fx.Graph:
        pixels = self.create_proxy("placeholder", "pixels", (), {})
        output = self._recording_copy(cnn, "")(pixels)
        self.graph.output(self.create_arg(output))
        return self.graph

    def _recording_copy(self, module: nn.Module, prefix: str) -> nn.Module:
        twin = copy.copy(module)
        if isinstance(module, _NORMS) or not module._modules:
            twin.forward = lambda *args, **kwargs: self.create_proxy("call_module", prefix[:-1], args, kwargs)
            return twin
        twin._modules = dict(module._modules)
        for name, child in module._modules.items():
            if child is not None:
                twin._modules[name] = self._recording_copy(child, f"{prefix}{name}.")
        for name, _ in chain(module.named_parameters(recurse=False), module.named_buffers(recurse=False)):
            vars(twin)[name] = self.create_proxy("get_attr", prefix + name, (), {})
        return twin


def _folded_graph(cnn: nn.Module) -> fx.Graph | None:
    modules = list(cnn.modules())
    hooked = any(m._forward_hooks or m._forward_pre_hooks or hasattr(m, "_hf_hook") for m in modules)
    if hooked or any(getattr(m, "grad_checkpointing", False) for m in modules):
        return None
    graphs, layout = _graphs.setdefault(cnn, {}), tuple((type(module), module.training) for module in modules)
    if layout not in graphs:
        graphs[layout] = _trace_and_fold(cnn) if any(isinstance(module, _NORMS) for module in modules) else None
    return graphs[layout]


def _trace_and_fold(cnn: nn.Module) -> fx.Graph | None:
    try:
        graph = _Tracer(fx.Graph()).trace(cnn)
    except Exception:  # code that branches on its input can raise anything when traced
        return None
    layers = {node: cnn.get_submodule(node.target) for node in graph.nodes if node.op == "call_module"}
    for conv, layer in layers.items():
        norm = next(iter(conv.users), conv)
        if len(conv.users) == 1 and norm in layers and _can_fold(layer, layers[norm]):
            with graph.inserting_before(conv):
                pair = [graph.create_node("get_attr", node.target) for node in (conv, norm)]
                norm.replace_all_uses_with(graph.call_function(convolve_and_normalize, (*pair, *conv.args)))
            graph.erase_node(norm)
            graph.erase_node(conv)
    return graph
