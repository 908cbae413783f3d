"""Judging a statement about several images, as in NLVR2."""

from typing import Any

import torch
from torch import Tensor

from vlp_hf.errors import InputError
from vlp_hf.modeling.config import FusionConfig
from vlp_hf.modeling.losses import classification_loss
from vlp_hf.modeling.tasks.base import Pairs, TaskOutput
from vlp_hf.modeling.tasks.classifying import PairClassifier

_IMAGE_RANKS = {"pixel_values": 4, "pixel_mask": 3, "region_features": 3, "region_mask": 2}


class ForVisualReasoning(PairClassifier):
    """Encodes the statement with each of `config.num_images` images and classifies the joined results.

    Image inputs are `(batch, images, ...)`, or flat with an `image_index` `(batch, images)`. The text is
    `(batch, text)`, or `(batch, images, text)` where it carries each image's tags. `logits` are `(batch, 2)`; in
    `labels` `(batch,)`, 1 means true.

    Examples:
        >>> import torch, vlp_hf
        >>> tokenizer = vlp_hf.word_tokenizer(["a red cat"])
        >>> model, processor = vlp_hf.create("vilt", "reasoning", tokenizer=tokenizer, num_hidden_layers=1)
        >>> left, right = torch.rand(2, 3, 64, 64)
        >>> model(**processor([[left, right]], "a red cat")).logits.shape
        torch.Size([1, 2])
    """

    task = "reasoning"
    label_heads = ("reasoning_head",)

    def __init__(self, config: FusionConfig) -> None:
        if config.modality_type_vocab_size:
            config.modality_type_vocab_size = config.num_images + 1
        if config.id2label == {0: "LABEL_0", 1: "LABEL_1"}:
            config.id2label, config.label2id = {0: "False", 1: "True"}, {"False": 0, "True": 1}
        super().__init__(config)

    def add_head(self, config: FusionConfig) -> None:
        self.reasoning_head = self.make_classifier(config.reasoning_hidden_scale, config.num_images)

    def prepare(self, **inputs: Any) -> Pairs:
        for name, rank in _IMAGE_RANKS.items():
            if (stacked := inputs.get(name)) is not None and stacked.ndim > rank:
                inputs[name] = stacked.flatten(0, 1)
                inputs["image_index"] = torch.arange(inputs[name].shape[0], device=stacked.device).view(
                    stacked.shape[:2]
                )
        image_index = inputs.get("image_index")
        if image_index is None or image_index.shape[1:] != (self.config.num_images,):
            raise InputError(
                f"Each statement needs {self.config.num_images} images. "
                "Give the processor one list of images per statement, as in images=[[left, right]]."
            )
        return super().prepare(**inputs)

    def forward_head(self, pairs: Pairs, labels: Tensor | None) -> TaskOutput:
        batch, count = pairs.image_index.shape
        places = torch.arange(batch * count, device=pairs.image_index.device)
        flat = pairs.take(places // count if len(pairs.text_shape) == 2 else places, pairs.image_index.flatten())
        encoded, summaries = self.summarize(flat, image_modality=places % count + 1)
        logits = self.reasoning_head(summaries.reshape(batch, -1))
        loss = None if labels is None else classification_loss(logits, labels, pairs.smoothing)
        return TaskOutput.of(encoded, logits, loss)

    @classmethod
    def adapt(cls, weights: dict[str, Any], saved_settings: dict[str, Any], config: FusionConfig) -> None:
        """Each further image starts with the first image's modality row."""
        super().adapt(weights, saved_settings, config)
        if (table := weights.get("model.modalities.weight")) is not None:
            rows = [row if row < len(table) else 1 for row in range(config.num_images + 1)]
            weights["model.modalities.weight"] = table[rows]
