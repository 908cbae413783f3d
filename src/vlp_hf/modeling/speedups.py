"""The opt-in speed-ups for inference, by name."""

import copy
from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn
from transformers.modeling_outputs import BaseModelOutput

from vlp_hf.errors import InputError
from vlp_hf.modeling.encoder import Encoder
from vlp_hf.modeling.int8 import quantize
from vlp_hf.modeling.packing import beside

DEFAULT_MERGE_RATIO = 0.3
_MAX_GRAPH_ROWS = 8  # more keep a GPU busy, and gain from packing instead
_GRAPH_LENGTH_STEP = 32  # each length records a graph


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


def _replay_small_batches(encoder: Encoder) -> None:
    """A small batch spends its time launching kernels. A CUDA graph, on padded tokens, launches them all at once."""
    if not next(encoder.parameters()).is_cuda:
        raise InputError("cuda-graphs needs a model on a CUDA device. Pass device='cuda', or drop it.")
    plain = encoder.forward
    replay = torch.compile(lambda *inputs: plain(*inputs).last_hidden_state, mode="reduce-overhead", dynamic=True)

    def forward(embeds: Tensor, mask: Tensor, needed: Tensor | None = None, **options: Any) -> BaseModelOutput:
        merge_from = options.pop("merge_from", None)
        special = encoder.config.merge_ratio or any(each is not None and each is not False for each in options.values())
        if special or torch.is_grad_enabled() or len(embeds) > _MAX_GRAPH_ROWS:
            return plain(embeds, mask, needed=needed, merge_from=merge_from, **options)
        length, pad = embeds.shape[1], nn.functional.pad
        extra = -length % _GRAPH_LENGTH_STEP
        torch.compiler.cudagraph_mark_step_begin()
        states = replay(pad(embeds, (0, 0, 0, extra)), pad(beside(mask, embeds), (0, extra)))
        return BaseModelOutput(states[:, :length].clone())  # the next replay overwrites its output

    encoder.forward = forward  # type: ignore[method-assign, assignment]


_SPEEDUPS: dict[str, Callable[[Encoder], None]] = {
    "int8": quantize,
    "merge": _merge_tokens,
    "cuda-graphs": _replay_small_batches,
}
