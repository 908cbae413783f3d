"""The `visual-question-answering` pipeline."""

from typing import Any

from vlp_hf.pipelines.base import FusionPipeline


class VisualQuestionAnsweringPipeline(FusionPipeline):
    """`pipe(image=, question=, top_k=5)` returns `[{"answer", "score"}, ...]`, best first."""

    model_task = "vqa"
    fields = ("image", "question")
    ranks_labels = True

    def _forward(self, inputs: Any, top_k: int = 5) -> list[list[dict[str, Any]]]:
        logits = self.model(**inputs).logits
        return self._best_labels(logits, self.model.answer_scores(logits), top_k, "answer")
