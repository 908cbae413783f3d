"""The opt-in speed-ups for inference, by name."""

import copy
from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any

from vlp_hf.errors import InputError
from vlp_hf.modeling.encoder import Encoder
from vlp_hf.modeling.int8 import quantize
from vlp_hf.modeling.replay import replay_small_batches

DEFAULT_MERGE_RATIO = 0.3


def optimized(model: Any, speedups: str | Sequence[str] | None) -> Any:
    """A copy of a fusion model, for inference, that shares its weights. Move the model to its device first.

    Args:
        speedups: any of "int8", "merge" and "cuda-graphs", as a list or joined by commas.
    """
    names = [name.strip().lower() for name in speedups.split(",")] if isinstance(speedups, str) else speedups or []
    if unknown := [name for name in names if name not in _SPEEDUPS]:
        raise InputError(f"There is no speed-up {unknown[0]!r}. Choose from {', '.join(_SPEEDUPS)}.")
    if not names:
        return model
    faster = copy.deepcopy(model, {id(tensor): tensor for tensor in chain(model.parameters(), model.buffers())})
    for name in dict.fromkeys(names):
        _SPEEDUPS[name](faster.base_model.encoder)
    return faster.eval().pair_with(model.find_processor())


def _merge_tokens(encoder: Encoder) -> None:
    encoder.config.merge_ratio = encoder.config.merge_ratio or DEFAULT_MERGE_RATIO


_SPEEDUPS: dict[str, Callable[[Encoder], None]] = {
    "int8": quantize,
    "merge": _merge_tokens,
    "cuda-graphs": replay_small_batches,
}
