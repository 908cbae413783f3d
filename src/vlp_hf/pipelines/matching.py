"""The `image-text-matching` pipeline."""

from typing import Any

from vlp_hf.pipelines.base import FusionPipeline


class ImageTextMatchingPipeline(FusionPipeline):
    """`pipe(image=, text=)` returns `{"score"}`: from 0 to 1, how well the text fits the image."""

    model_task = "retrieval"
    objective = "match"
    fields = ("image", "text")

    def _forward(self, inputs: Any) -> list[dict[str, float]]:
        outputs = self.model(**inputs)
        if self.model.task == "pretraining":
            scores = outputs.match_logits.float().softmax(-1)[:, self.model.config.match_label]
        else:
            scores = self.model.match_scores(outputs.logits.float()).sigmoid()
        return [{"score": score} for score in scores.tolist()]
