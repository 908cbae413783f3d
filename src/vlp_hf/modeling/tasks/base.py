"""What the task models share."""

from dataclasses import dataclass, fields
from typing import Any, Self

import torch
from torch import Tensor
from transformers import AutoModel
from transformers.utils import ModelOutput, can_return_tuple

from vlp_hf.modeling.config import FusionConfig
from vlp_hf.modeling.embeddings import VisualTokens
from vlp_hf.modeling.fusion import FusionModel, FusionOutput, resolve_image_index
from vlp_hf.modeling.losses import IGNORE
from vlp_hf.modeling.pretrained import FusionPreTrainedModel


@dataclass
class TaskOutput(ModelOutput):
    loss: Tensor | None = None
    logits: Tensor | None = None
    hidden_states: tuple[Tensor, ...] | None = None
    attentions: tuple[Tensor, ...] | None = None

    @classmethod
    def of(cls, encoded: FusionOutput, logits: Tensor | None, loss: Tensor | None, **others: Any) -> Self:
        return cls(loss, logits, encoded.hidden_states, encoded.attentions, **others)


@dataclass(frozen=True)
class Pairs:
    """A batch whose images are embedded: the base model's arguments, ready to be rearranged and encoded."""

    visual_tokens: VisualTokens
    image_index: Tensor
    input_ids: Tensor | None = None
    attention_mask: Tensor | None = None
    token_type_ids: Tensor | None = None
    position_ids: Tensor | None = None
    inputs_embeds: Tensor | None = None
    output_hidden_states: bool | None = None
    output_attentions: bool | None = None

    @property
    def text_shape(self) -> torch.Size:
        return _text_shape(self.input_ids, self.inputs_embeds)

    def take(self, texts: tuple[Tensor, ...], image_index: Tensor) -> "Pairs":
        """Pair the texts at the given indices with the images at `image_index`."""
        taken = {name: value[texts] for name in _TEXT_INPUTS if (value := getattr(self, name)) is not None}
        return Pairs(**vars(self) | taken | {"image_index": image_index})


_TEXT_INPUTS = ("input_ids", "attention_mask", "token_type_ids", "position_ids", "inputs_embeds")


def _text_shape(input_ids: Any, inputs_embeds: Any) -> torch.Size:
    return input_ids.shape if inputs_embeds is None else inputs_embeds.shape[:-1]


class TaskModel(FusionPreTrainedModel):
    """A base model and a head. A task adds the head in `add_head` and uses it in `solve`."""

    accepts_loss_kwargs = True

    def __init__(self, config: FusionConfig) -> None:
        super().__init__(config)
        self.model: FusionModel = AutoModel.from_config(config)
        self.add_head(config)
        self.post_init()

    def add_head(self, config: FusionConfig) -> None:
        raise NotImplementedError

    def solve(self, pairs: Pairs, labels: Tensor | None) -> TaskOutput:
        raise NotImplementedError

    @can_return_tuple
    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        token_type_ids: Tensor | None = None,
        pixel_values: Tensor | None = None,
        pixel_mask: Tensor | None = None,
        region_features: Tensor | None = None,
        region_mask: Tensor | None = None,
        labels: Tensor | None = None,
        num_items_in_batch: Tensor | int | None = None,
        **kwargs: Any,
    ) -> TaskOutput:
        """Return the head's `logits` and, given `labels`, its `loss`. The class's docstring gives their shapes.

        Takes the processor's output, and the base model's `visual_tokens`, `image_index`, `inputs_embeds`,
        `position_ids`, `output_hidden_states` and `output_attentions`. `Trainer` passes `num_items_in_batch`, the
        number of labels in all the batches that it accumulates.
        """
        pairs = self.prepare(
            input_ids=input_ids,
            attention_mask=attention_mask,
            token_type_ids=token_type_ids,
            pixel_values=pixel_values,
            pixel_mask=pixel_mask,
            region_features=region_features,
            region_mask=region_mask,
            **kwargs,
        )
        output = self.solve(pairs, labels)
        if labels is not None and num_items_in_batch is not None:
            output.loss = output.loss * (labels != IGNORE).sum() / torch.as_tensor(num_items_in_batch).clamp(min=1)
        return output

    def prepare(self, **inputs: Any) -> Pairs:
        """Embed each distinct image once."""
        known = {field.name: inputs.pop(field.name, None) for field in fields(Pairs)}
        visual = self.model.embed_images(known["visual_tokens"], **inputs)
        num_texts = _text_shape(known["input_ids"], known["inputs_embeds"])[0]
        image_index = resolve_image_index(visual, known["image_index"], num_texts)
        return Pairs(**known | {"visual_tokens": visual, "image_index": image_index})

    def encode_first_token(self, pairs: Pairs, **options: Any) -> FusionOutput:
        """Encode for a head that reads only the pooled output."""
        first = pairs.visual_tokens.mask.new_ones(pairs.text_shape[0], 1)
        return self.model(**vars(pairs), needed=first, **options)
