"""The `image-captioning` pipeline."""

from typing import Any

from vlp_hf.pipelines.base import FusionPipeline


class ImageCaptioningPipeline(FusionPipeline):
    """`pipe(image, num_beams=5, max_length=)` returns `[{"generated_text", "score"}]`.

    The score is the geometric mean of the tokens' probabilities.
    """

    model_task = "captioning"
    host_inputs = ()

    def _forward(
        self, inputs: Any, num_beams: int = 5, max_length: int | None = None, length_penalty: float = 1.0
    ) -> list[list[dict[str, Any]]]:
        captions = self.model.generate(max_length, num_beams, length_penalty, return_dict_in_generate=True, **inputs)
        texts = self.processor.batch_decode(captions.sequences, skip_special_tokens=True)
        scores = captions.sequences_scores.exp().tolist()
        return [[{"generated_text": text, "score": score}] for text, score in zip(texts, scores, strict=True)]
