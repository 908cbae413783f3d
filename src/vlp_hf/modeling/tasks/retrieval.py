"""Scoring how well a text fits an image."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from vlp_hf.modeling.config import FusionConfig
from vlp_hf.modeling.contrastive import Contrast, DualEncoderHead, draw_negatives
from vlp_hf.modeling.fusion import FusionOutput
from vlp_hf.modeling.heads import classifier
from vlp_hf.modeling.losses import classification_loss
from vlp_hf.modeling.packing import take_rows
from vlp_hf.modeling.speedups.linear import ZeroLinear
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

    A model that starts from a dual encoder adds the rank head's score, which starts at zero, to that encoder's logit.

    Examples:
        >>> import torch, vlp_hf
        >>> tokenizer = vlp_hf.word_tokenizer(["a red cat"])
        >>> model, processor = vlp_hf.create("vilt", "retrieval", tokenizer=tokenizer, num_hidden_layers=1)
        >>> logits = model(**processor(torch.rand(3, 64, 64), ["a cat", "a red cat"])).logits
        >>> model.match_scores(logits).shape
        torch.Size([2])
    """

    task = "retrieval"
    label_heads = ("rank_head",)

    def add_head(self, config: FusionConfig) -> None:
        self.rank_head = classifier(config, config.num_rank_classes)
        if config.dual_encoder is None:
            self.add_contrastive_head(config)
        else:
            self.rank_head.output = ZeroLinear(config.hidden_size, config.num_rank_classes)
            self.contrastive_head = DualEncoderHead(config, config.dual_encoder)

    @property
    def works_untrained(self) -> bool:
        return self.config.dual_encoder is not None

    @staticmethod
    def match_scores(logits: Tensor) -> Tensor:
        """The log-odds `(batch,)` that each pair matches."""
        return logits[:, 0] if logits.shape[1] == 1 else logits[:, 1] - logits[:, 0]

    def match_probabilities(self, logits: Tensor) -> Tensor:
        """How well each pair matches `(batch,)`, from 0 to 1."""
        scores, head = self.match_scores(logits.float()), self.contrastive_head
        return head.calibration.match_probabilities(scores) if isinstance(head, DualEncoderHead) else scores.sigmoid()

    def forward_head(self, pairs: Pairs, labels: Tensor | None, **contrastive_inputs: Tensor) -> TaskOutput:
        if contrast := self.contrast(pairs, contrastive_inputs):
            return self._rank_within_batch(pairs, contrast)
        start = self._dual_encoder_logits(pairs, contrastive_inputs.get("tower_ids"))
        if len(pairs.text_shape) == 2:
            encoded = self.encode_first_token(pairs)
            logits = self.rank_head(encoded.pooler_output)
            if start is not None:
                logits = logits + F.pad(start[:, None], (logits.shape[1] - 1, 0))
            choices = F.pad(self.match_scores(logits)[:, None], (1, 0))  # no match, match
        else:
            encoded, logits = self._score_candidates(pairs, self._worth_learning_from(pairs, labels, start))
            choices = logits = logits if start is None else logits + start
        loss = None if labels is None else classification_loss(choices, labels, pairs.smoothing)
        return TaskOutput.of(encoded, logits, loss)

    def _dual_encoder_logits(self, pairs: Pairs, tower_ids: Tensor | None) -> Tensor | None:
        """One for each text, `(batch,)` or `(batch, candidates)`, if the model starts from a dual encoder."""
        if not isinstance(head := self.contrastive_head, DualEncoderHead):
            return None
        texts = head.embed_texts(self.model, tower_ids=tower_ids)
        images = take_rows(head.embed_images(self.model, pairs.visual_tokens), pairs.image_index)
        return head.calibration.logits((texts * (images if texts.ndim == 2 else images[:, None])).sum(-1))

    def _rank_within_batch(self, pairs: Pairs, contrast: Contrast) -> RetrievalOutput:
        """Rank pairs against other captions for their image and other images for their caption, half and half."""
        config, ranked = self.config, torch.arange(len(pairs.image_index), device=pairs.image_index.device)
        if self.training and config.num_ranked_pairs is not None:
            ranked = torch.randperm(len(ranked), device=ranked.device)[: config.num_ranked_pairs]
        own, num_captions = ranked[:, None], config.num_negatives // 2
        captions, has_caption = draw_negatives(contrast.negative_logits[ranked], num_captions)
        images, has_image = draw_negatives(contrast.negative_logits.T[ranked], config.num_negatives - num_captions)
        chosen = torch.cat([torch.ones_like(own, dtype=torch.bool), has_caption, has_image], 1)
        caption_rows = torch.cat([own, captions, own.expand_as(images)], 1)
        image_rows = torch.cat([own, own.expand_as(captions), images], 1)
        (candidates,) = pairs.cross(caption_rows[chosen], image_rows[chosen], config.max_position_embeddings)
        encoded, scores = self._score(candidates, chosen)
        if config.dual_encoder is not None:
            scores = scores + contrast.logits[image_rows, caption_rows].detach()  # the rank head learns what they miss
        match_loss = classification_loss(scores, torch.zeros_like(ranked), pairs.smoothing)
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

    def _worth_learning_from(self, pairs: Pairs, labels: Tensor | None, start: Tensor | None) -> Tensor:
        """Every candidate or, in training with hard negatives, the caption and its strongest negatives."""
        everything = pairs.visual_tokens.mask.new_ones(pairs.text_shape[:2])
        num_hard = self.config.num_hard_negatives
        if labels is None or not self.training or num_hard is None or num_hard + 1 >= everything.shape[1]:
            return everything
        with torch.no_grad():
            _, scores = self._score_candidates(pairs, everything)
            scores = scores if start is None else scores + start
        # Autocast keeps its casts of the weights, and those made without gradients would stop them below.
        torch.clear_autocast_cache()
        hardest = scores.scatter(1, labels[:, None], torch.inf).topk(num_hard + 1).indices
        return torch.zeros_like(everything).scatter(1, hardest, True)

    @classmethod
    def adapt(cls, weights: dict[str, Any], saved_settings: dict[str, Any], config: FusionConfig) -> None:
        """A pretrained model's matching head becomes the rank head, which is what zero-shot retrieval scores with."""
        if config.dual_encoder is not None:  # its rank head starts at zero
            return
        if "rank_head.output.weight" in weights or "match_head.output.weight" not in weights:
            return
        if saved_settings.get("match_weight") == 0:  # it was never trained
            return
        mismatch, match = (0, 1) if len(weights["match_head.output.bias"]) == 2 else (1, 0)
        rows = [mismatch, match][-config.num_rank_classes :]
        for name in ("weight", "bias"):
            weights[f"rank_head.output.{name}"] = weights.pop(f"match_head.output.{name}")[rows]
