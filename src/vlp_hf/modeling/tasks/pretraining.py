"""The pretraining objectives."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from transformers.utils import can_return_tuple

from vlp_hf.modeling.config import FusionConfig
from vlp_hf.modeling.fusion import FusionOutput
from vlp_hf.modeling.heads import classifier, token_head
from vlp_hf.modeling.losses import IGNORE, classification_loss, word_patch_alignment_loss
from vlp_hf.modeling.tasks.base import Pairs, TaskOutput
from vlp_hf.modeling.tasks.masked_lm import WordPredictor

_COLOUR_LEVELS = (3, 256)


@dataclass
class PreTrainingOutput(TaskOutput):
    """`loss` is the weighted sum of the named losses, and `logits` are those of masked language modelling."""

    match_logits: Tensor | None = None  # (batch, config.num_match_classes)
    patch_logits: Tensor | None = None  # (labelled patches, 3, 256)
    mlm_loss: Tensor | None = None
    match_loss: Tensor | None = None
    alignment_loss: Tensor | None = None
    patch_loss: Tensor | None = None


class ForPreTraining(WordPredictor):
    """Masked language modelling, image-text matching, word-patch alignment and masked patch prediction.

    The config's `mlm_weight`, `match_weight`, `alignment_weight` and `patch_weight` switch and weigh them, and
    `shared_pass` says whether they read one encoding of the pair or one each.
    """

    task = "pretraining"
    accepts_loss_kwargs = False  # one count of labels cannot scale several losses

    def add_head(self, config: FusionConfig) -> None:
        super().add_head(config)
        self.match_head = classifier(config, config.num_match_classes)
        self.match_head.dropout.p = 0.0
        if config.patch_weight:
            self.patch_head = token_head(config, _COLOUR_LEVELS[0] * _COLOUR_LEVELS[1])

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
        match_labels: Tensor | None = None,
        match_input_ids: Tensor | None = None,
        match_attention_mask: Tensor | None = None,
        match_token_type_ids: Tensor | None = None,
        patch_targets: Tensor | None = None,
        replaced_patches: Tensor | None = None,
        **kwargs: Any,
    ) -> PreTrainingOutput:
        """Compute each objective that is switched on and has its labels.

        Args:
            labels: `(batch, text)`, the hidden tokens, and -100 elsewhere.
            match_labels: `(batch,)`; `config.match_label` marks a true pair. Alignment reads them too.
            match_input_ids, match_attention_mask, match_token_type_ids: `(batch, text)`, the text of a separate
                matching pass. By default it is the unmasked `input_ids`.
            patch_targets: `(images, patches, 3)`, mean colours in 0..255 in raster order, and -100 where not scored.
            replaced_patches: `(images, patches)`, true where the mask token stands in for the patch.
        """
        config = self.config
        images = {"pixel_values": pixel_values, "pixel_mask": pixel_mask}
        text = {"input_ids": input_ids, "attention_mask": attention_mask, "token_type_ids": token_type_ids}
        inputs = text | images | {"region_features": region_features, "region_mask": region_mask} | kwargs
        patch_targets = patch_targets if config.patch_weight else None
        replaced_patches = None if patch_targets is None else replaced_patches
        pairs = self._prepare_sampled(inputs, replaced_patches if config.shared_pass else None)
        needed = self.needed_words(pairs, labels)
        reads_all = patch_targets is not None or bool(config.alignment_weight and match_labels is not None)
        results: dict[str, Any] = {}

        logits = None
        if config.shared_pass or labels is None:
            first_too = needed | (torch.arange(needed.shape[1], device=needed.device) == 0)
            encoded = self.model(**vars(pairs), needed=None if reads_all else first_too)
        elif config.mlm_weight:
            encoded = self.model(**vars(pairs), needed=needed)
        if config.mlm_weight or labels is None:
            logits, labelled = self.predict_words(encoded, needed, labels)
            if labels is not None:
                results["mlm_loss"] = classification_loss(labelled, labels[labels != IGNORE])

        clean = pairs
        if labels is not None and input_ids is not None and not config.shared_pass:
            clean = replace(pairs, input_ids=torch.where(labels == IGNORE, input_ids, labels))
        if config.match_weight or config.alignment_weight:
            matching = clean
            if match_input_ids is not None:
                matching = replace(
                    pairs,
                    input_ids=match_input_ids,
                    attention_mask=match_attention_mask,
                    token_type_ids=match_token_type_ids,
                )
            if matching is not pairs:
                encoded = self.model(**vars(matching)) if reads_all else self.encode_first_token(matching)
            results |= self._match(encoded, matching, match_labels)

        if patch_targets is not None:
            if not config.shared_pass:
                pairs = self._prepare_sampled(inputs | {"input_ids": clean.input_ids}, replaced_patches)
                encoded = self.model(**vars(pairs))
            results |= self._predict_patches(encoded, pairs, patch_targets[pairs.image_index])

        weighted = [
            getattr(config, name.replace("_loss", "_weight")) * value
            for name, value in results.items()
            if name.endswith("_loss")
        ]
        return PreTrainingOutput.of(encoded, logits, torch.stack(weighted).sum() if weighted else None, **results)

    def _prepare_sampled(self, inputs: dict[str, Any], replaced_patches: Tensor | None) -> Pairs:
        pairs = self.prepare(**inputs, replaced_patches=replaced_patches)
        if not self.training or self.config.max_visual_tokens is None:
            return pairs
        return replace(pairs, visual_tokens=pairs.visual_tokens.sample(self.config.max_visual_tokens))

    def _match(self, encoded: FusionOutput, pairs: Pairs, labels: Tensor | None) -> dict[str, Tensor]:
        results = {"match_logits": self.match_head(encoded.pooler_output)}
        if labels is not None and self.config.match_weight:
            results["match_loss"] = classification_loss(results["match_logits"], labels)
        if labels is not None and self.config.alignment_weight:
            words = encoded.last_hidden_state[:, : pairs.text_shape[1]]
            patches, patch_mask = _local_states(encoded, pairs)
            matched = labels == self.config.match_label
            results["alignment_loss"] = word_patch_alignment_loss(
                words, patches, _word_mask(pairs), patch_mask, matched
            )
        return results

    def _predict_patches(self, encoded: FusionOutput, pairs: Pairs, targets: Tensor) -> dict[str, Tensor]:
        patches, patch_mask = _local_states(encoded, pairs)
        scored = patch_mask & (targets[..., 0] != IGNORE)
        logits = self.patch_head(patches[scored]).unflatten(-1, _COLOUR_LEVELS)
        return {"patch_logits": logits, "patch_loss": classification_loss(logits, targets[scored])}


def _local_states(encoded: FusionOutput, pairs: Pairs) -> tuple[Tensor, Tensor]:
    """The outputs and mask of the visual tokens that stand for a part of the image."""
    visual = pairs.visual_tokens
    states = encoded.last_hidden_state[:, pairs.text_shape[1] + visual.num_global :]
    return states, visual.mask[pairs.image_index, visual.num_global :]


def _word_mask(pairs: Pairs) -> Tensor:
    """The first segment's real tokens, less [CLS] and [SEP]."""
    real = pairs.visual_tokens.mask.new_ones(pairs.text_shape)
    if pairs.attention_mask is not None:
        real &= pairs.attention_mask.bool()
    if pairs.token_type_ids is not None:
        real &= pairs.token_type_ids == 0
    place = real.cumsum(1)
    return real & (place > 1) & (place < place[:, -1:])
