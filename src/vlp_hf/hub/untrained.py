"""Telling weights that are still as they were drawn from trained ones, by their values."""

from collections.abc import Iterable
from operator import attrgetter

import torch
from torch import Tensor, nn

_SAMPLE_SIZE = 256
_PRECISIONS = (torch.float32, torch.float16, torch.bfloat16)


class RandomStart:
    """A sample of the values of the weights with these `names`, which may lack the base model's prefix."""

    def __init__(self, model: nn.Module, names: Iterable[str]) -> None:
        wanted = set(names)
        weights = {name: each for name, each in model.named_parameters() if name.removeprefix("model.") in wanted}
        self.names = frozenset(name.removeprefix("model.") for name in weights)
        self.samples = {name: _sample(weight) for name, weight in weights.items() if not weight.is_meta}

    def still_holds(self, model: nn.Module) -> bool:
        """Whether none of the weights has changed, but for rounding to another type."""
        return all(_is_unchanged(model, name, sample) for name, sample in self.samples.items())


def _is_unchanged(model: nn.Module, name: str, before: Tensor) -> bool:
    try:
        weight = attrgetter(name)(model)
    except AttributeError:  # the user replaced that part
        return False
    if weight.is_meta:  # it is offloaded
        return True
    if type(weight) is not nn.Parameter and weight.is_floating_point():  # it was sharded for training
        return False
    now = _sample(weight)
    return any(torch.equal(now, before.to(precision).float()) for precision in _PRECISIONS)


def _sample(weight: Tensor) -> Tensor:
    values = weight.detach().flatten()
    return values[:: len(values) // _SAMPLE_SIZE + 1].to("cpu", torch.float32, copy=True)
