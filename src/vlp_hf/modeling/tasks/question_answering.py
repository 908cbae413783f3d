"""Visual question answering as classification over a fixed list of answers."""

from typing import Any

import torch
from torch import Tensor

from vlp_hf.modeling.config import FusionConfig
from vlp_hf.modeling.losses import answer_loss
from vlp_hf.modeling.tasks.base import Pairs, TaskOutput
from vlp_hf.modeling.tasks.classifying import PairClassifier


class ForQuestionAnswering(PairClassifier):
    """VQA and GQA. `config.id2label` names the answers.

    `logits` are `(batch, answers)`. `labels` are soft scores of that shape, or answer ids `(batch,)`.
    """

    task = "vqa"

    def add_head(self, config: FusionConfig) -> None:
        self.answer_head = self.make_classifier(config.answer_hidden_scale)

    def solve(self, pairs: Pairs, labels: Tensor | None) -> TaskOutput:
        encoded, summary = self.summarize(pairs)
        logits = self.answer_head(summary)
        loss = None if labels is None else answer_loss(logits, labels, self.config.answer_loss)
        return TaskOutput.of(encoded, logits, loss)

    def answer_scores(self, logits: Tensor) -> Tensor:
        """Scores in 0..1, as the head was trained to give them."""
        return logits.float().sigmoid() if self.config.answer_loss == "sigmoid" else logits.float().softmax(-1)

    @classmethod
    def adapt(cls, weights: dict[str, Any], saved_settings: dict[str, Any], config: FusionConfig) -> None:
        """Under a new list of answers, those that remain keep their weights."""
        saved = {answer: int(row) for row, answer in (saved_settings.get("id2label") or {}).items()}
        unnamed = not saved or "LABEL_0" in saved
        if unnamed or "answer_head.output.weight" not in weights:
            return
        if config.id2label == {int(row): answer for row, answer in saved_settings["id2label"].items()}:
            return
        rows = torch.tensor([saved.get(config.id2label[row], -1) for row in range(config.num_labels)])
        weight, bias = weights.pop("answer_head.output.weight"), weights.pop("answer_head.output.bias")
        if (rows < 0).all():
            return
        fresh = torch.randn_like(weight[rows]) * config.initializer_range
        weights["answer_head.output.weight"] = torch.where(rows[:, None] < 0, fresh, weight[rows])
        weights["answer_head.output.bias"] = torch.where(rows < 0, bias.mean(), bias[rows])
