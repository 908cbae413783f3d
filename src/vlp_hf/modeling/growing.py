"""A checkpoint's text tables, for a config with more words, or with more or fewer positions."""

from typing import Any

import torch
from torch import Tensor

from vlp_hf.checkpoints.checkpoint import Weights
from vlp_hf.modeling.config import FusionConfig

_POSITIONS = "model.text_embeddings.positions.weight"
_BY_WORD = ("model.text_embeddings.words.weight", "mlm_head.output.weight", "mlm_head.output.bias")


def fit_text_tables(weights: Weights, saved_settings: dict[str, Any], config: FusionConfig) -> None:
    """In place. Further positions repeat the trained ones, as in Longformer, and new words start as the mean word.

    A table that does not fit the checkpoint's own config is left, to be refused.
    """
    positions = weights.get(_POSITIONS)
    if positions is not None and len(positions) == saved_settings.get("max_position_embeddings"):
        weights[_POSITIONS] = positions[torch.arange(config.max_position_embeddings) % len(positions)]
    for name in weights.keys() & _BY_WORD:
        if len(weights[name]) == saved_settings.get("vocab_size") and len(weights[name]) < config.vocab_size:
            weights[name] = _with_mean_rows(weights[name], config.vocab_size)


def _with_mean_rows(table: Tensor, count: int) -> Tensor:
    mean = table.mean(0, keepdim=True)
    return torch.cat([table, mean.repeat_interleave(count - len(table), 0)])
