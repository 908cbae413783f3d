"""Faster ways to run the same layers. `linear` and `folding` are exact and always on; `optimized` adds the others."""

import copy
from collections.abc import Sequence
from itertools import chain

from transformers import PreTrainedModel

from vlp_hf.errors import require_choice
from vlp_hf.modeling.speedups.cuda_graphs import CudaGraphs
from vlp_hf.modeling.speedups.int8 import quantize

DEFAULT_MERGE_RATIO = 0.3
_SPEEDUPS = ("int8", "merge", "cuda-graphs")


def optimized[Model: PreTrainedModel](model: Model, speedups: str | Sequence[str] | None) -> Model:
    """A copy of a fusion model, for inference, that shares its weights. Move the model to its device first.

    Args:
        speedups: any of "int8", "merge" and "cuda-graphs", as a list or joined by commas.
    """
    names = [name.strip().lower() for name in speedups.split(",")] if isinstance(speedups, str) else speedups or []
    for name in names:
        require_choice("speed-up", name, _SPEEDUPS)
    if not names:
        return model
    faster = copy.deepcopy(model, {id(tensor): tensor for tensor in chain(model.parameters(), model.buffers())})
    encoder = faster.base_model.encoder
    if "int8" in names:
        quantize(encoder)
    if "merge" in names:
        encoder.config.merge_ratio = encoder.config.merge_ratio or DEFAULT_MERGE_RATIO
    if "cuda-graphs" in names:
        encoder.cuda_graphs = CudaGraphs(model.device)
    return faster.eval().pair_with(model.find_processor())
