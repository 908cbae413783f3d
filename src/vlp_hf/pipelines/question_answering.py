"""The `visual-question-answering` pipeline."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from vlp_hf.errors import InputError
from vlp_hf.pipelines.base import RankedAnswers
from vlp_hf.pipelines.inputs import Item
from vlp_hf.processing.spelling import Spellings
from vlp_hf.processing.targets import choices_in


class VisualQuestionAnsweringPipeline(RankedAnswers):
    """`pipe(image=, question=, top_k=5)` returns `[{"answer", "score"}, ...]`, best first.

    With `choices`, given for the call or in each item, the answers are those, and their scores sum to 1.
    """

    model_task = "vqa"
    fields = ("image", "question")
    host_inputs = (*RankedAnswers.host_inputs, "choices")

    def preprocess(
        self,
        items: Sequence[Item],
        truncation: bool = False,
        max_length: int | None = None,
        choices: Sequence[str] | None = None,
    ) -> Any:
        if choices is not None and any(item.get("choices") is not None for item in items):
            raise InputError("Got choices for the call and in an item. Give only one of them.")
        cells = [item.get("choices") if choices is None else choices for item in items]
        offered = [None if cell is None else list(dict.fromkeys(choices_in(cell))) for cell in cells]
        return {**super().preprocess(items, truncation, max_length), "choices": offered}

    def _forward(self, inputs: Any, top_k: int = 5) -> list[list[dict[str, Any]]]:
        choices: list[list[str] | None] = inputs.pop("choices")
        offered = dict.fromkeys(choice for each in choices for choice in each or ())
        columns = {choice: self._spellings.find(choice) for choice in offered}
        num_answers = self.model.config.num_labels
        if unseen := [choice for choice, column in columns.items() if column is None]:
            inputs["unseen_answers"] = self.model.describe_answers(unseen, self.processor)
            columns |= {choice: num_answers + place for place, choice in enumerate(unseen)}
        logits = self.model(**inputs).logits
        own = logits[:, :num_answers]
        results = self._best_labels(own, self.model.answer_scores(own), top_k, "answer")
        for row, each in enumerate(choices):
            if each is not None:
                scores = logits[row, [columns[choice] for choice in each]].float().softmax(0).tolist()
                ranked = sorted(zip(each, scores, strict=True), key=lambda pair: -pair[1])
                results[row] = [{"answer": answer, "score": score} for answer, score in ranked[:top_k]]
        return results

    @cached_property
    def _spellings(self) -> Spellings:
        return Spellings(self.model.config.id2label)
