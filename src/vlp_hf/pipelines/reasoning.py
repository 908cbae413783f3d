"""The `visual-reasoning` pipeline."""

from typing import Any

from torch import Tensor

from vlp_hf.pipelines.base import RankedAnswers


class VisualReasoningPipeline(RankedAnswers):
    """`pipe(images=[left, right], statement=)` returns `[{"label", "score"}, ...]`, the likelier verdict first."""

    model_task = "reasoning"
    fields = ("images", "statement")

    def _forward(self, inputs: dict[str, Tensor], top_k: int = 2) -> list[list[dict[str, Any]]]:
        logits = self.model(**inputs).logits
        return self._best_labels(logits, logits.float().softmax(-1), top_k, "label")
