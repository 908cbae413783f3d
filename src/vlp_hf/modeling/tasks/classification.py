"""Classifying or scoring a text with one or more images."""

from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from vlp_hf.checkpoints.dual_encoders import DualEncoderConfig
from vlp_hf.errors import InputError
from vlp_hf.modeling.aligned import RunningMoments
from vlp_hf.modeling.config import FusionConfig
from vlp_hf.modeling.fusion import FusionOutput
from vlp_hf.modeling.losses import IGNORE, classification_loss, multi_label_loss, regression_loss
from vlp_hf.modeling.packing import take_rows
from vlp_hf.modeling.speedups.linear import ZeroLinear
from vlp_hf.modeling.tasks.base import Pairs, TaskOutput
from vlp_hf.modeling.tasks.pair_classifier import PairClassifier
from vlp_hf.tasks import MULTI_LABEL, REGRESSION, SINGLE_LABEL

_IMAGE_RANKS = {"pixel_values": 4, "pixel_mask": 3, "region_features": 3, "region_mask": 2}
_FIT_SCALE = 16  # Adam moves all weights alike, so one number must be large to be heard among hundreds


class MultiImageClassifier(PairClassifier):
    """Encodes the text with each of its `num_images` images, and joins the results for one head.

    Several images are `(batch, images, ...)`, or flat with an `image_index` `(batch, images)`. The text is
    `(batch, text)`, or `(batch, images, text)` where it carries each image's tags.
    """

    count_setting: ClassVar[str]  # the config field that gives their number

    def __init__(self, config: FusionConfig) -> None:
        if config.modality_type_vocab_size:
            config.modality_type_vocab_size = self.count_images(config) + 1
        super().__init__(config)

    @classmethod
    def count_images(cls, config: FusionConfig) -> int:
        return getattr(config, cls.count_setting)

    @property
    def num_images(self) -> int:
        return self.count_images(self.config)

    def prepare(self, **inputs: Any) -> Pairs:
        for name, rank in _IMAGE_RANKS.items():
            if (stacked := inputs.get(name)) is not None and stacked.ndim > rank:
                inputs[name] = stacked.flatten(0, 1)
                places = torch.arange(inputs[name].shape[0], device=stacked.device)
                inputs["image_index"] = places.view(stacked.shape[:2])
        image_index = inputs.get("image_index")
        given = 1 if image_index is None or image_index.ndim == 1 else image_index.shape[1]
        if given != self.num_images:
            raise InputError(
                f"Each text needs {self.num_images} images; got {given}. Give the processor one list of images per "
                f"text, as in images=[[left, right]], or make the model with {self.count_setting}={given}."
            )
        return super().prepare(**inputs)

    def forward_features(self, pairs: Pairs) -> tuple[FusionOutput | None, Tensor]:
        flat, modality = self._one_image_each(pairs)
        encoded, summaries = self.summarize(flat, image_modality=modality)
        return encoded, summaries.reshape(pairs.text_shape[0], -1)

    def _one_image_each(self, pairs: Pairs) -> tuple[Pairs, Tensor]:
        """A pair for each image of each text, and each one's row in the table of modalities."""
        image_index = pairs.image_index.flatten()
        places = torch.arange(image_index.shape[0], device=image_index.device)
        texts = places // self.num_images if len(pairs.text_shape) == 2 else places
        return pairs.take(texts, image_index), places % self.num_images + 1

    @classmethod
    def adapt(cls, weights: dict[str, Any], saved_settings: dict[str, Any], config: FusionConfig) -> None:
        """Each further image starts with the first image's modality row."""
        super().adapt(weights, saved_settings, config)
        if (table := weights.get("model.modalities.weight")) is not None:
            rows = [row if row < len(table) else 1 for row in range(cls.count_images(config) + 1)]
            weights["model.modalities.weight"] = table[rows]


class AlignedHead(nn.Module):
    """A linear head, from zero, on a dual encoder's own view: its two embeddings, and how well they fit."""

    def __init__(self, config: FusionConfig, dual_encoder: DualEncoderConfig) -> None:
        super().__init__()
        self.size = dual_encoder["embedding_size"]
        self.sees = config.fusion != "text_only"
        width = self.size + config.images_per_text * (self.size + 2) * self.sees
        self.num_fits = 2 * config.images_per_text * self.sees
        self.moments = RunningMoments(width)
        self.dropout = nn.Dropout(config.feature_dropout_prob)
        self.output = ZeroLinear(width, config.num_labels)

    def features(self, texts: Tensor, pairs: Pairs) -> Tensor:
        """Standardised `(batch, width)`, from the unit vectors `texts` `(batch, embedding)`. The fits come last."""
        visual, features = pairs.visual_tokens, texts
        if self.sees and visual.aligned is not None:
            index, batch = pairs.image_index.flatten(), texts.shape[0]
            parts = take_rows(visual.aligned[..., : self.size].float(), index).unflatten(0, (batch, -1))
            real = take_rows(visual.mask[:, : parts.shape[2]].to(parts.device), index).unflatten(0, (batch, -1))
            fits = (parts * texts[:, None, None]).sum(-1)  # (batch, images, parts); the first part is the whole image
            best_fits = fits.masked_fill(~real, -1).amax(2)
            features = torch.cat([texts, parts[:, :, 0].flatten(1), fits[:, :, 0], best_fits], 1)
        if self.training and self.output.weight.requires_grad:
            self.moments.update(features[:, None], features.new_ones(features.shape[0], 1), 1)
        return self.moments.standardize(features[:, None], 1)[:, 0]

    def forward(self, features: Tensor) -> Tensor:
        embeddings, fits = features.split([features.shape[1] - self.num_fits, self.num_fits], 1)
        scaled = torch.cat([self.dropout(embeddings) / _FIT_SCALE**0.5, fits * _FIT_SCALE], 1)
        return self.output(scaled.to(self.output.weight.dtype))


class ForClassification(MultiImageClassifier):
    """Classes, several labels a row, or scores, for a text with `config.images_per_text` images.

    `logits` are `(batch, num_labels)`, and in regression they are the predicted values. `labels` are class ids
    `(batch,)`, or floats `(batch, num_labels)`. As in transformers, `config.problem_type` chooses the loss, and if it
    is unset the first labels choose it.

    Examples:
        >>> import torch, vlp_hf
        >>> settings = {"num_hidden_layers": 1, "id2label": {0: "fine", 1: "spam", 2: "fraud"}}
        >>> model, processor = vlp_hf.create("vilt", "classification", None, vlp_hf.word_tokenizer(["buy"]), **settings)
        >>> model(**processor(torch.rand(3, 64, 64), "buy")).logits.shape
        torch.Size([1, 3])
    """

    task = "classification"
    label_heads = ("classification_head", "aligned_head")
    head_inputs = ("tower_ids",)
    problem_types = (SINGLE_LABEL, MULTI_LABEL, REGRESSION)
    count_setting = "images_per_text"

    def add_head(self, config: FusionConfig) -> None:
        if config.class_weights is not None and len(config.class_weights) != config.num_labels:
            raise InputError(f"class_weights needs one weight for each of the {config.num_labels} labels.")
        if config.class_weights is not None and self.problem_type == REGRESSION:
            raise InputError("Regression has no classes, so class_weights has no effect. Remove it.")
        self.classification_head = self.make_classifier(0, config.images_per_text)
        self.aligned_head = AlignedHead(config, config.dual_encoder) if config.dual_encoder else None

    @property
    def problem_type(self) -> str:
        return self.config.problem_type or (REGRESSION if self.config.num_labels == 1 else SINGLE_LABEL)

    @property
    def idle_modules(self) -> tuple[str, ...]:
        return (*super().idle_modules, "model.pooler") if self.config.dual_encoder else super().idle_modules

    def summarize(self, pairs: Pairs, **options: Any) -> tuple[FusionOutput | None, Tensor]:
        """A new model that starts from a dual encoder has no trained pooler, and reads the mean of the text."""
        if self.config.dual_encoder is None or self.config.fusion != "joint":
            return super().summarize(pairs, **options)
        encoded = self.model(**pairs.arguments, **options)
        return encoded, pairs.mean_of_text(encoded)

    def forward_head(self, pairs: Pairs, labels: Tensor | None, tower_ids: Tensor | None = None) -> TaskOutput:
        encoded, features = self.forward_features(pairs)
        logits = self.classification_head(features)
        if self.aligned_head is not None:
            logits = logits + self.aligned_head(self._aligned_features(self.aligned_head, pairs, tower_ids))
        if labels is not None and self.config.problem_type is None:
            self.config.problem_type = MULTI_LABEL if labels.ndim == 2 and labels.shape[1] > 1 else self.problem_type
        if self.problem_type == REGRESSION:
            logits = logits.float() * self.config.target_std + self.config.target_mean
        return TaskOutput.of(encoded, logits, None if labels is None else self._loss(logits, labels, pairs.smoothing))

    def get_pair_features(self, **inputs: Any) -> Tensor:
        pairs = self.prepare(**inputs)
        _, features = self.forward_features(pairs)
        if self.aligned_head is None:
            return features
        return torch.cat([features, self._aligned_features(self.aligned_head, pairs, inputs.get("tower_ids"))], 1)

    def label_scores(self, logits: Tensor) -> Tensor:
        """Probabilities, or in regression the values themselves."""
        if self.problem_type == SINGLE_LABEL:
            return logits.float().softmax(-1)
        return logits.float().sigmoid() if self.problem_type == MULTI_LABEL else logits.float()

    def _aligned_features(self, head: AlignedHead, pairs: Pairs, tower_ids: Tensor | None) -> Tensor:
        if tower_ids is None or self.model.text_tower is None:
            raise InputError("This model starts from a dual encoder. Pass the processor's tower_ids too.")
        return head.features(self.model.text_tower(tower_ids if tower_ids.ndim == 2 else tower_ids[:, 0]), pairs)

    def _loss(self, logits: Tensor, labels: Tensor, smoothing: float) -> Tensor:
        config = self.config
        weights = None if config.class_weights is None else torch.tensor(config.class_weights, device=logits.device)
        if self.problem_type == SINGLE_LABEL:
            if labels.is_floating_point() or labels.numel() != len(logits):
                raise InputError("Classes need one id a row. For other labels, set problem_type.")
            row_weights = None if weights is None else weights[labels.masked_fill(labels == IGNORE, 0)]
            return classification_loss(logits, labels, smoothing, row_weights)
        if labels.numel() != logits.numel():
            raise InputError(f"{self.problem_type} needs labels {tuple(logits.shape)}, not {tuple(labels.shape)}.")
        if self.problem_type == MULTI_LABEL:
            return multi_label_loss(logits, labels.view_as(logits), smoothing, weights)
        if smoothing:
            raise InputError("Regression has no labels to smooth. Remove label_smoothing_factor.")
        return regression_loss(logits, labels.view_as(logits), config.target_std)

    @classmethod
    def adapt(cls, weights: dict[str, Any], saved_settings: dict[str, Any], config: FusionConfig) -> None:
        """A head that was trained for other labels, or another kind of them, starts afresh."""
        super().adapt(weights, saved_settings, config)
        saved_labels = {int(index): label for index, label in (saved_settings.get("id2label") or {}).items()}
        is_renamed = "LABEL_0" not in saved_labels.values() and saved_labels not in ({}, config.id2label)
        is_retyped = saved_settings.get("problem_type") not in (None, config.problem_type)
        if is_renamed or is_retyped or saved_settings.get("images_per_text", 1) != config.images_per_text:
            for name in [name for name in weights if name.startswith(cls.label_heads)]:
                del weights[name]
