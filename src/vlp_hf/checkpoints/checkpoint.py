"""A checkpoint in our names, and the renaming that gets a foreign one there."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from torch import Tensor

from vlp_hf.errors import InputError
from vlp_hf.tasks import task_of_weights

Weights = dict[str, Tensor]
Renames = Mapping[str, str | None]


@dataclass
class Checkpoint:
    name: str
    model_type: str
    settings: dict[str, Any]  # for the config
    read_weights: Callable[[], Weights]
    processor_settings: dict[str, Any] | None = None  # None where the processor is saved in our own format
    has_tokenizer: bool = True
    whole: bool = True  # False for an encoder that supplies only part of a model

    @cached_property
    def weights(self) -> Weights:
        return self.read_weights()

    @property
    def task(self) -> str | None:
        """The task whose head this checkpoint holds."""
        return task_of_weights(self.weights)


def rename(weights: Weights, renames: Renames, source: str) -> Weights:
    """Replace the start of each key by the first pattern that matches it, or drop it where that maps to None.

    A key that no pattern matches is an error: the network has a part that ours would silently lack.
    """
    renamed = {}
    for key, tensor in weights.items():
        pattern = next((pattern for pattern in renames if re.match(pattern, key)), None)
        if pattern is None:
            raise InputError(f"{source} has the weight {key}, for which this architecture has no place.")
        if (replacement := renames[pattern]) is not None:
            renamed[re.sub(pattern, replacement, key, count=1)] = tensor
    return renamed


def block_renames(block: str, parts: Mapping[str, str]) -> dict[str, str]:
    """Renames for the `parts` of every block, whose foreign keys start with `block` and a number."""
    return {rf"{block}\.(\d+)\.{part}(?=\.|$)": rf"model.encoder.layers.\1.{ours}" for part, ours in parts.items()}


def count_layers(weights: Weights) -> int:
    return sum(key.endswith(".attention.query.weight") for key in weights)
