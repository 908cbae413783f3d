"""Two-stage ranking: embeddings choose a shortlist, and a fusion model's scores are mixed in."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from transformers import PreTrainedModel

from vlp_hf.errors import InputError
from vlp_hf.modeling.contrastive import Calibration
from vlp_hf.modeling.pretrained import is_fusion_model

DEFAULT_SHORTLIST = 16

_BLOCK = 2**22  # similarities held at once


@dataclass
class Shortlists:
    """Each query's best candidates by their embeddings. All tensors are `(queries, shortlist)`."""

    candidates: Tensor
    logits: Tensor  # of the embeddings
    fused: Tensor  # the fusion model's scores; until it has given them, `logits`

    @classmethod
    def of(cls, queries: Tensor, items: Tensor, size: int, scale: Calibration) -> Self:
        """From unit vectors `(queries, embedding)` and `(items, embedding)`."""
        shape = len(queries), min(size, len(items))
        candidates, logits = torch.empty(shape, dtype=torch.long), torch.empty(shape)
        for rows, block in logit_blocks(queries, items, scale):
            logits[rows], candidates[rows] = block.topk(shape[1])
        if logits.isnan().any():
            raise InputError("The model's embeddings hold NaN, so nothing can be ranked.")
        return cls(candidates, logits, logits)

    def scores(self, rerank_weight: float) -> Tensor:
        """The mix in which the fusion score has the share `rerank_weight`."""
        return torch.lerp(self.logits, self.fused, rerank_weight)


def logit_blocks(queries: Tensor, items: Tensor, scale: Calibration) -> Iterator[tuple[Tensor, Tensor]]:
    """The places of a few queries at a time, with their logits for every item."""
    for rows in torch.arange(len(queries)).split(max(_BLOCK // len(items), 1)):
        with torch.autocast("cpu", enabled=False):
            logits = scale.logits(queries[rows] @ items.T)
        yield rows, logits


def own_rerank_weight(model: PreTrainedModel) -> float:
    return model.config.rerank_weight if is_fusion_model(model) else 0.0


def refuse_reranking(**options: object) -> None:
    """For a dual encoder, which has no second stage."""
    if given := [name for name, value in options.items() if value]:
        raise InputError(f"A dual encoder ranks by its embeddings alone, so {given[0]} has no effect. Leave it out.")
