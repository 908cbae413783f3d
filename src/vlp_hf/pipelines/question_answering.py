"""The `visual-question-answering` pipeline."""

from typing import Any

from vlp_hf.errors import InputError
from vlp_hf.pipelines.base import FusionPipeline


class VisualQuestionAnsweringPipeline(FusionPipeline):
    """`pipe(image=, question=, top_k=5)` returns `[{"answer", "score"}, ...]`, best first."""

    model_task = "vqa"
    fields = ("image", "question")

    def _sanitize_parameters(self, top_k: int | None = None, **_: Any) -> tuple[dict, dict, dict]:
        if top_k is not None and top_k < 1:
            raise InputError(f"top_k must be at least 1, not {top_k}.")
        return {}, {} if top_k is None else {"top_k": top_k}, {}

    def _forward(self, inputs: Any, top_k: int = 5) -> list[list[dict[str, Any]]]:
        logits = self.model(**inputs).logits
        best = logits.topk(min(top_k, logits.shape[1])).indices  # scores near 1 round to ties; logits do not
        scores = self.model.answer_scores(logits).gather(1, best)
        return [
            [{"answer": self.model.config.id2label[index], "score": score} for index, score in zip(*row, strict=True)]
            for row in zip(best.tolist(), scores.tolist(), strict=True)
        ]
