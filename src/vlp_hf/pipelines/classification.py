"""The `image-text-classification` pipeline."""

from typing import Any

from torch import Tensor
from transformers import PreTrainedModel

from vlp_hf.errors import InputError
from vlp_hf.pipelines.base import FusionPipeline
from vlp_hf.tasks import LABEL_THRESHOLD, REGRESSION, SINGLE_LABEL


class ImageTextClassificationPipeline(FusionPipeline):
    """`pipe(image=, text=)` returns `[{"label", "score"}, ...]`: every label, best first.

    A score is a probability or, in regression, the value. `top_k` and `threshold` shorten the list. A model for
    several images takes their list as `images`.
    """

    model_task = "classification"
    fields = ("image", "text")

    def __init__(self, model: PreTrainedModel, *args: Any, **kwargs: Any) -> None:
        super().__init__(model, *args, **kwargs)
        if model.num_images > 1:
            self.fields = ("images", "text")

    def keep_answers_only(self) -> None:
        if not self._forward_params and self.model.problem_type != REGRESSION:
            is_single = self.model.problem_type == SINGLE_LABEL
            self._forward_params.update({"top_k": 1} if is_single else {"threshold": LABEL_THRESHOLD})

    def _forward(
        self, inputs: dict[str, Tensor], top_k: int | None = None, threshold: float | None = None
    ) -> list[list[dict[str, Any]]]:
        logits = self.model(**inputs).logits
        scores = self.model.label_scores(logits)
        if self.model.problem_type == REGRESSION:
            if top_k is not None or threshold is not None:
                raise InputError("This model gives values, so top_k and threshold have no effect. Leave them out.")
            names = self.model.config.id2label
            return [[{"label": names[at], "score": value} for at, value in enumerate(row)] for row in scores.tolist()]
        results = self._best_labels(logits, scores, top_k or logits.shape[1], "label")
        return [[each for each in result if each["score"] >= (threshold or 0)] for result in results]
