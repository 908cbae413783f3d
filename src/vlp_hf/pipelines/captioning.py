"""The `image-captioning` pipeline."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from vlp_hf.modeling.generation import OPTION_NAMES
from vlp_hf.pipelines.base import FusionPipeline
from vlp_hf.pipelines.inputs import Item

_NUM_BEAMS = 5


class ImageCaptioningPipeline(FusionPipeline):
    """`pipe(image, prompt=, num_beams=5)` returns `[{"generated_text", "score"}]`. It takes `generate`'s options.

    The score is the geometric mean of the generated tokens' probabilities.
    """

    model_task = "captioning"
    host_inputs = ()
    more_options = OPTION_NAMES

    def preprocess(self, items: Sequence[Item], prompt: str = "") -> Any:  # type: ignore[override]
        (images,) = self.columns(items)
        return self.encode(images, prompt)

    def _forward(self, inputs: dict[str, Tensor], **options: Any) -> list[list[dict[str, Any]]]:
        options.setdefault("num_beams", 1 if options.get("do_sample") else _NUM_BEAMS)
        generated = self.model.generate(**inputs, **options, return_dict_in_generate=True)
        texts = self.processor.batch_decode(generated.sequences, skip_special_tokens=True)
        scores = generated.sequences_scores.exp().tolist()
        captions = [{"generated_text": text, "score": score} for text, score in zip(texts, scores, strict=True)]
        count = options.get("num_return_sequences", 1)
        return [captions[start : start + count] for start in range(0, len(captions), count)]
