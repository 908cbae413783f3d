"""What the task models share."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, ClassVar, Self

import torch
from torch import Tensor
from transformers import AutoModel
from transformers.utils import ModelOutput, can_return_tuple

from vlp_hf.errors import InputError
from vlp_hf.modeling.config import FusionConfig
from vlp_hf.modeling.embeddings import VisualTokens
from vlp_hf.modeling.fusion import FusionModel, FusionOutput, mean_of_text, resolve_image_index
from vlp_hf.modeling.losses import IGNORE
from vlp_hf.modeling.packing import left_aligned, take_rows
from vlp_hf.modeling.pretrained import FusionPreTrainedModel


@dataclass
class TaskOutput(ModelOutput):
    loss: Tensor | None = None
    logits: Tensor | None = None
    hidden_states: tuple[Tensor, ...] | None = None
    attentions: tuple[Tensor, ...] | None = None

    @classmethod
    def of(cls, encoded: FusionOutput | None, logits: Tensor | None, loss: Tensor | None, **others: Any) -> Self:
        if encoded is not None:
            others |= {"hidden_states": encoded.hidden_states, "attentions": encoded.attentions}
        return cls(loss, logits, **others)


@dataclass(frozen=True)
class LossOptions:
    """What our `Trainer` tells a model of each batch, as the argument `loss_options`."""

    label_smoothing: float = 0.0
    ends_step: bool = True  # false while gradients accumulate, so that schedules count steps and not batches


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
    loss_options: LossOptions = field(default_factory=LossOptions)

    @property
    def arguments(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _PAIR_INPUTS}  # torch 2.11 cannot compile `vars`

    @property
    def smoothing(self) -> float:
        return self.loss_options.label_smoothing

    @property
    def text_shape(self) -> torch.Size:
        return _text_shape(self.input_ids, self.inputs_embeds)

    def mean_of_text(self, encoded: FusionOutput) -> Tensor:
        mask = self.visual_tokens.mask.new_ones(self.text_shape) if self.attention_mask is None else self.attention_mask
        return mean_of_text(encoded, mask, self.token_type_ids)

    def take(self, texts: Tensor, image_index: Tensor) -> "Pairs":
        """Pair the `texts` with the images at `image_index`. Texts `(batch, n, text)` are counted row after row."""
        last = len(self.text_shape) - 2
        taken: dict[str, Any] = {
            name: take_rows(value.flatten(0, last), texts)
            for name in _TEXT_INPUTS
            if (value := getattr(self, name)) is not None
        }
        return replace(self, **taken, image_index=image_index)

    def cross(self, captions: Tensor, images: Tensor, max_length: int, *others: Tensor) -> tuple[Any, ...]:
        """Pair the first segment of the rows at `captions` with the image and tags of the rows at `images`.

        Returns the new pairs, then `others` `(batch, text)` moved along with their tokens.
        """
        if self.input_ids is None or self.attention_mask is None:
            raise InputError("In-batch negatives need input_ids and attention_mask.")
        segments = torch.zeros_like(self.input_ids) if self.token_type_ids is None else self.token_type_ids
        real = self.attention_mask.bool()
        kept = torch.cat([(real & (segments == 0))[captions], (real & (segments == 1))[images]], 1)
        kept &= kept.cumsum(1) <= max_length
        mask = left_aligned(kept.sum(1))

        def joined(values: Tensor, padding: int = 0) -> Tensor:
            tokens = torch.cat([values[captions], values[images]], 1)[kept]
            return values.new_full(mask.shape, padding).masked_scatter(mask, tokens)

        text: dict[str, Any] = {
            "input_ids": joined(self.input_ids),
            "token_type_ids": joined(segments),
            "attention_mask": mask,
        }
        return replace(self, **text, image_index=self.image_index[images]), *(joined(each, IGNORE) for each in others)


_PAIR_INPUTS = tuple(each.name for each in fields(Pairs) if each.name != "loss_options")
_TEXT_INPUTS = ("input_ids", "attention_mask", "token_type_ids", "position_ids", "inputs_embeds")


def _text_shape(input_ids: Any, inputs_embeds: Any) -> torch.Size:
    return input_ids.shape if inputs_embeds is None else inputs_embeds.shape[:-1]


def count_labels(labels: Tensor) -> int:
    return int((labels != IGNORE).sum())


class TaskModel(FusionPreTrainedModel):
    """A base model and a head. A task adds the head in `add_head` and uses it in `forward_head`."""

    accepts_loss_kwargs = True
    head_inputs: ClassVar[tuple[str, ...]] = ()  # keyword arguments that go to `forward_head`
    problem_types: ClassVar[tuple[str, ...]] = ("single_label_classification",)

    def __init__(self, config: FusionConfig) -> None:
        if config.problem_type not in (None, *self.problem_types):
            raise InputError(
                f"problem_type {config.problem_type} is not one that {self.task} has: {', '.join(self.problem_types)}."
            )
        super().__init__(config)
        self.model: FusionModel = AutoModel.from_config(config)
        self.add_head(config)
        self.post_init()

    def add_head(self, config: FusionConfig) -> None:
        raise NotImplementedError

    def forward_head(self, pairs: Pairs, labels: Tensor | None) -> TaskOutput:
        raise NotImplementedError

    @property
    def loss_weights(self) -> dict[str, float]:
        """The outputs whose weighted sum is the loss."""
        return {"loss": 1.0}

    def count_targets(self, batch: Mapping[str, Tensor]) -> dict[str, int]:
        """For each of `loss_weights` that a batch has labels for, the number of terms of which it is the mean."""
        return dict.fromkeys(self.loss_weights, count_labels(batch["labels"])) if "labels" in batch else {}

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
        for_head = {name: kwargs.pop(name) for name in self.head_inputs if name in kwargs}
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
        output = self.forward_head(pairs, labels, **for_head)
        if output.loss is not None and labels is not None and num_items_in_batch is not None:
            output.loss = output.loss * (labels != IGNORE).sum() / torch.as_tensor(num_items_in_batch).clamp(min=1)
        return output

    def prepare(self, **inputs: Any) -> Pairs:
        """Embed each distinct image once."""
        known = {name: inputs.pop(name, None) for name in _PAIR_INPUTS}
        loss_options = inputs.pop("loss_options", LossOptions())
        inputs.pop("tower_ids", None)  # a head that reads them has taken them already
        if known["image_index"] is not None and getattr(self, "_is_replica", False):
            raise InputError("nn.DataParallel parts texts from the images that they share. Launch with torchrun.")
        visual = self.model.embed_images(known["visual_tokens"], **inputs)
        if self.training and self.config.visual_drop_ratio:
            visual = visual.drop(self.config.visual_drop_ratio)
        num_texts = _text_shape(known["input_ids"], known["inputs_embeds"])[0]
        image_index = resolve_image_index(visual, known["image_index"], num_texts)
        known.update(visual_tokens=visual, image_index=image_index)
        return Pairs(**known, loss_options=loss_options)

    def get_pair_features(self, **inputs: Any) -> Tensor:
        """A vector `(batch, width)` for each pair in the processor's output. For a classifier, its head's input."""
        return self.forward_features(self.prepare(**inputs))[1]

    def forward_features(self, pairs: Pairs) -> tuple[FusionOutput | None, Tensor]:
        """The joint encoding, and the pooled output or, where that is never trained, the mean of the text's."""
        if "model.pooler" in self.idle_modules:
            encoded = self.model(**pairs.arguments)
            return encoded, pairs.mean_of_text(encoded)
        encoded = self.encode_first_token(pairs)
        return encoded, encoded.pooler_output

    def encode_first_token(self, pairs: Pairs, **options: Any) -> FusionOutput:
        """Encode for a head that reads only the pooled output."""
        first = pairs.visual_tokens.mask.new_ones(pairs.text_shape[0], 1)
        return self.model(**pairs.arguments, needed=first, **options)
