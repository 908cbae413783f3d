"""The `image-captioning` pipeline."""

from typing import Any

from vlp_hf.pipelines.base import FusionPipeline


class ImageCaptioningPipeline(FusionPipeline):
    """`pipe(image, num_beams=5, max_length=)` returns `[{"generated_text", "score"}]`.

    The score is the geometric mean of the tokens' probabilities.
    """

    model_task = "captioning"
    fields = ("image",)

    def _sanitize_parameters(self, **options: Any) -> tuple[dict, dict, dict]:
        return (
            {},
            {name: options[name] for name in ("num_beams", "max_length", "length_penalty") if name in options},
            {},
        )

    def _forward(self, inputs: Any, num_beams: int = 5, **options: Any) -> list[list[dict[str, Any]]]:
        captions = self.model.generate(**inputs, num_beams=num_beams, return_dict_in_generate=True, **options)
        texts = self.processor.batch_decode(captions.sequences, skip_special_tokens=True)
        scores = captions.sequences_scores.exp().tolist()
        return [[{"generated_text": text, "score": score}] for text, score in zip(texts, scores, strict=True)]
