"""The pretraining objectives."""

from collections import OrderedDict
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn
from transformers.utils import can_return_tuple

from vlp_hf.modeling.config import FusionConfig
from vlp_hf.modeling.contrastive import draw_rivals
from vlp_hf.modeling.fusion import FusionOutput
from vlp_hf.modeling.heads import token_head
from vlp_hf.modeling.linear import Linear
from vlp_hf.modeling.losses import IGNORE, classification_loss, word_patch_alignment_loss
from vlp_hf.modeling.tasks.base import Pairs, TaskOutput
from vlp_hf.modeling.tasks.masked_lm import WordPredictor
from vlp_hf.modeling.tasks.matching import Matcher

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
    contrastive_loss: Tensor | None = None


class ForPreTraining(WordPredictor, Matcher):
    """Masked language modelling, matching, word-patch alignment, masked patch prediction and a contrastive loss.

    The config's `mlm_weight`, `match_weight`, `alignment_weight`, `patch_weight` and `contrastive_weight` switch and
    weigh them, and `shared_pass` says whether the first four read one encoding of the pair or one each.
    """

    task = "pretraining"
    accepts_loss_kwargs = False  # one count of labels cannot scale several losses

    def add_head(self, config: FusionConfig) -> None:
        super().add_head(config)
        self.match_head = nn.Sequential(OrderedDict(output=Linear(config.hidden_size, config.num_match_classes)))
        self.add_contrastive_head(config)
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
        contrastive_inputs = {name: kwargs.pop(name) for name in self.head_inputs if name in kwargs}
        inputs = kwargs | {"input_ids": input_ids, "attention_mask": attention_mask, "token_type_ids": token_type_ids}
        inputs |= {"pixel_values": pixel_values, "pixel_mask": pixel_mask}
        inputs |= {"region_features": region_features, "region_mask": region_mask}
        if not config.patch_weight:
            patch_targets = replaced_patches = None
        pairs = self._prepare_sampled(inputs, replaced_patches if config.shared_pass else None)

        # Separate passes read the text unmasked.
        unmasked = pairs
        if not config.shared_pass and labels is not None and input_ids is not None:
            unmasked = replace(pairs, input_ids=torch.where(labels == IGNORE, input_ids, labels))
        matching = unmasked
        if match_input_ids is not None:
            matching = replace(
                pairs,
                input_ids=match_input_ids,
                attention_mask=match_attention_mask,
                token_type_ids=match_token_type_ids,
            )

        results: dict[str, Any] = {}
        if contrast := self.contrast(pairs, contrastive_inputs):
            results["contrastive_loss"] = contrast.loss
            if self.training and config.match_weight and match_labels is not None and labels is not None:
                if config.shared_pass:
                    pairs, labels = self._harden(pairs, match_labels, contrast.rivalry, labels)
                    matching = unmasked = pairs
                else:
                    matching, _ = self._harden(matching, match_labels, contrast.rivalry)

        needed = self.needed_words(pairs, labels)
        reads_all = patch_targets is not None or bool(config.alignment_weight and match_labels is not None)
        matches = bool(config.match_weight or config.alignment_weight)
        predicts_words = bool(config.mlm_weight) or labels is None
        encoded: Any = None
        logits = None
        if predicts_words or (matching is pairs and (matches or reads_all)):
            first_too = needed | (torch.arange(needed.shape[1], device=needed.device) == 0)
            encoded = self.model(**vars(pairs), needed=None if reads_all and matching is pairs else first_too)
        if predicts_words:
            logits, labelled = self.predict_words(encoded, needed, labels)
            if config.mlm_weight and labels is not None:
                results["mlm_loss"] = classification_loss(labelled, labels[labels != IGNORE])
        if matches:
            if matching is not pairs:
                encoded = self.model(**vars(matching)) if reads_all else self.encode_first_token(matching)
            results |= self._match(encoded, matching, match_labels)
        if patch_targets is not None:
            if not config.shared_pass:
                pairs = self._prepare_sampled(inputs | {"input_ids": unmasked.input_ids}, replaced_patches)
                encoded = self.model(**vars(pairs))
            results |= self._predict_patches(encoded, pairs, patch_targets[pairs.image_index])

        losses = {name.removesuffix("_loss"): value for name, value in results.items() if name.endswith("_loss")}
        weighted = [getattr(config, f"{name}_weight") * value for name, value in losses.items()]
        return PreTrainingOutput.of(encoded, logits, torch.stack(weighted).sum() if weighted else None, **results)

    def _harden(
        self, pairs: Pairs, match_labels: Tensor, rivalry: Tensor, labels: Tensor | None = None
    ) -> tuple[Pairs, Tensor | None]:
        """Give each pair whose text is false the text of a true pair, drawn by how well it seems to fit the image."""
        config, rows = self.config, torch.arange(len(match_labels), device=match_labels.device)
        false_text = match_labels == 1 - config.match_label
        if config.num_match_classes == 2 and pairs.token_type_ids is not None:
            false_text &= ~pairs.token_type_ids.any(1)  # with tags, it is they that are false
        drawn, found = draw_rivals(rivalry.masked_fill(match_labels != config.match_label, -torch.inf), 1)
        captions = torch.where(false_text & found[:, 0], drawn[:, 0], rows)
        if labels is None:
            return pairs.cross(captions, rows, config.max_position_embeddings)[0], None
        pairs, labels = pairs.cross(captions, rows, config.max_position_embeddings, labels)
        return pairs, labels if config.mlm_on_mismatches else labels.masked_fill(false_text[:, None], IGNORE)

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
