"""Scoring how well a text fits an image."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from vlp_hf.modeling.config import FusionConfig
from vlp_hf.modeling.contrastive import Contrast, draw_rivals
from vlp_hf.modeling.fusion import FusionOutput
from vlp_hf.modeling.heads import classifier
from vlp_hf.modeling.losses import classification_loss
from vlp_hf.modeling.tasks.base import Pairs, TaskOutput
from vlp_hf.modeling.tasks.matching import Matcher


@dataclass
class RetrievalOutput(TaskOutput):
    """With the contrastive objective, `loss` is the weighted sum of these two."""

    match_loss: Tensor | None = None
    contrastive_loss: Tensor | None = None


class ForImageTextRetrieval(Matcher):
    """Ranks captions for an image and images for a caption.

    With one text per image, `logits` are `(batch, config.num_rank_classes)`, `match_scores` turns them into one score
    per pair, and `labels` `(batch,)` are 1 for a match. With texts `(batch, candidates, text)`, `logits` are the
    scores `(batch, candidates)` and `labels` give the place of each image's own caption. With a
    `contrastive_weight`, training takes true pairs only and finds their negatives in the batch.
    """

    task = "retrieval"

    def add_head(self, config: FusionConfig) -> None:
        self.rank_head = classifier(config, config.num_rank_classes)
        self.add_contrastive_head(config)

    @staticmethod
    def match_scores(logits: Tensor) -> Tensor:
        """The log-odds `(batch,)` that each pair matches."""
        return logits[:, 0] if logits.shape[1] == 1 else logits[:, 1] - logits[:, 0]

    def solve(self, pairs: Pairs, labels: Tensor | None, **contrastive_inputs: Tensor) -> TaskOutput:
        if contrast := self.contrast(pairs, contrastive_inputs):
            return self._rank_within_batch(pairs, contrast)
        if len(pairs.text_shape) == 2:
            encoded = self.encode_first_token(pairs)
            logits = self.rank_head(encoded.pooler_output)
            choices = torch.nn.functional.pad(self.match_scores(logits)[:, None], (1, 0))  # no match, match
        else:
            encoded, logits = self._score_candidates(pairs, self._worth_learning_from(pairs, labels))
            choices = logits
        return TaskOutput.of(encoded, logits, None if labels is None else classification_loss(choices, labels))

    def _rank_within_batch(self, pairs: Pairs, contrast: Contrast) -> RetrievalOutput:
        """Rank each pair against other captions for its image and other images for its caption, half and half."""
        config, own = self.config, torch.arange(len(pairs.image_index), device=pairs.image_index.device)[:, None]
        captions, has_caption = draw_rivals(contrast.rivalry, config.num_negatives // 2)
        images, has_image = draw_rivals(contrast.rivalry.T, config.num_negatives - config.num_negatives // 2)
        chosen = torch.cat([torch.ones_like(own, dtype=torch.bool), has_caption, has_image], 1)
        caption_rows = torch.cat([own, captions, own.expand_as(images)], 1)[chosen]
        image_rows = torch.cat([own, own.expand_as(captions), images], 1)[chosen]
        (candidates,) = pairs.cross(caption_rows, image_rows, config.max_position_embeddings)
        encoded, scores = self._score(candidates, chosen)
        match_loss = classification_loss(scores, torch.zeros_like(own[:, 0]))
        loss = match_loss + config.contrastive_weight * contrast.loss
        return RetrievalOutput.of(encoded, scores, loss, match_loss=match_loss, contrastive_loss=contrast.loss)

    def _score_candidates(self, pairs: Pairs, chosen: Tensor) -> tuple[FusionOutput, Tensor]:
        texts = chosen.flatten().nonzero()[:, 0]
        return self._score(pairs.take(texts, pairs.image_index[texts // chosen.shape[1]]), chosen)

    def _score(self, pairs: Pairs, chosen: Tensor) -> tuple[FusionOutput, Tensor]:
        """Lay out the scores of `pairs` at the `chosen` places `(batch, candidates)`, with -inf at the others."""
        encoded = self.encode_first_token(pairs)
        scores = self.match_scores(self.rank_head(encoded.pooler_output))
        return encoded, scores.new_full(chosen.shape, -torch.inf).masked_scatter(chosen, scores)

    def _worth_learning_from(self, pairs: Pairs, labels: Tensor | None) -> Tensor:
        """Every candidate or, in training with hard negatives, the caption and its strongest rivals."""
        everything = pairs.visual_tokens.mask.new_ones(pairs.text_shape[:2])
        num_hard = self.config.num_hard_negatives
        if labels is None or not self.training or num_hard is None or num_hard + 1 >= everything.shape[1]:
            return everything
        with torch.no_grad():
            _, scores = self._score_candidates(pairs, everything)
        # Autocast keeps its casts of the weights, and those made without gradients would stop them below.
        torch.clear_autocast_cache()
        hardest = scores.scatter(1, labels[:, None], torch.inf).topk(num_hard + 1).indices
        return torch.zeros_like(everything).scatter(1, hardest, True)

    @classmethod
    def adapt(cls, weights: dict[str, Any], saved_settings: dict[str, Any], config: FusionConfig) -> None:
        """A pretrained model's matching head becomes the rank head, which is what zero-shot retrieval scores with."""
        if "rank_head.output.weight" in weights or "match_head.output.weight" not in weights:
            return
        if saved_settings.get("match_weight") == 0:  # it was never trained
            return
        mismatch, match = (0, 1) if len(weights["match_head.output.bias"]) == 2 else (1, 0)
        rows = [mismatch, match][-config.num_rank_classes :]
        for name in ("weight", "bias"):
            weights[f"rank_head.output.{name}"] = weights.pop(f"match_head.output.{name}")[rows]
