"""The pretraining objectives."""

from collections import OrderedDict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn
from transformers.utils import can_return_tuple

from vlp_hf.modeling.config import FusionConfig
from vlp_hf.modeling.contrastive import draw_negatives
from vlp_hf.modeling.fusion import FusionOutput
from vlp_hf.modeling.heads import token_head
from vlp_hf.modeling.losses import IGNORE, classification_loss, word_patch_alignment_loss
from vlp_hf.modeling.speedups.linear import Linear
from vlp_hf.modeling.tasks.base import Pairs, TaskOutput, count_labels
from vlp_hf.modeling.tasks.masked_lm import WordPredictor
from vlp_hf.modeling.tasks.matching import Matcher

_COLOUR_LEVELS = (3, 256)
_TARGETS = {  # the input that holds each objective's labels
    "mlm": "labels",
    "match": "match_labels",
    "alignment": "match_labels",
    "patch": "patch_targets",
    "contrastive": "image_keys",
}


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


@dataclass(frozen=True)
class _Views:
    """The batch as each objective reads it. Views that are one object share a pass through the encoder."""

    words: Pairs
    word_labels: Tensor | None
    match: Pairs
    match_labels: Tensor | None
    patches: Pairs
    patch_targets: Tensor | None


class ForPreTraining(WordPredictor, Matcher):
    """Masked language modelling, matching, word-patch alignment, masked patch prediction and a contrastive loss.

    The config's `mlm_weight`, `match_weight`, `alignment_weight`, `patch_weight` and `contrastive_weight` switch and
    weigh them, and `shared_pass` says whether the first four read one encoding of the pair or one each.

    Examples:
        >>> import torch, vlp_hf
        >>> tokenizer = vlp_hf.word_tokenizer(["a red cat"])
        >>> model, processor = vlp_hf.create("vilt", "pretraining", tokenizer=tokenizer, num_hidden_layers=1)
        >>> rows = [{"image": torch.rand(3, 64, 64), "text": text} for text in ("a cat", "a red cat")]
        >>> batch = vlp_hf.PreTrainingCollator(processor, model.config)(rows)
        >>> model(**batch).match_logits.shape
        torch.Size([2, 2])
    """

    task = "pretraining"
    accepts_loss_kwargs = False  # one count of labels cannot scale several losses

    def add_head(self, config: FusionConfig) -> None:
        super().add_head(config)
        self.match_head = nn.Sequential(OrderedDict(output=Linear(config.hidden_size, config.num_match_classes)))
        self.add_contrastive_head(config)
        if config.patch_weight:
            self.patch_head = token_head(config, _COLOUR_LEVELS[0] * _COLOUR_LEVELS[1])

    @property
    def idle_modules(self) -> tuple[str, ...]:
        unmatched = () if self.config.match_weight else ("match_head", "model.pooler")
        return unmatched if self.config.mlm_weight else (*unmatched, "mlm_head")

    @property
    def loss_weights(self) -> dict[str, float]:
        return {f"{name}_loss": weight for name in _TARGETS if (weight := getattr(self.config, f"{name}_weight"))}

    def count_targets(self, batch: Mapping[str, Tensor]) -> dict[str, int]:
        targets = {loss: batch.get(_TARGETS[loss.removesuffix("_loss")]) for loss in self.loss_weights}
        if (patches := targets.get("patch_loss")) is not None and "image_index" in batch:
            targets["patch_loss"] = patches[batch["image_index"]]  # scored once for each text of the image
        return {loss: count_labels(labels) for loss, labels in targets.items() if labels is not None}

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
        contrastive_inputs = {name: kwargs.pop(name) for name in self.head_inputs if name in kwargs}
        inputs = kwargs | _text(input_ids, attention_mask, token_type_ids)
        inputs |= {"pixel_values": pixel_values, "pixel_mask": pixel_mask}
        inputs |= {"region_features": region_features, "region_mask": region_mask}
        views = self._views(inputs, labels, match_labels, patch_targets, replaced_patches)
        if match_input_ids is not None:
            match_text = _text(match_input_ids, match_attention_mask, match_token_type_ids)
            views = replace(views, match=replace(views.words, **match_text))

        if contrast := self.contrast(views.words, contrastive_inputs):
            views = self._with_hard_negatives(views, contrast.negative_logits)
        encoded, results = self._run_objectives(views)
        if contrast:
            results["contrastive_loss"] = contrast.loss
        weighted = [weight * results[name] for name, weight in self.loss_weights.items() if name in results]
        loss = torch.stack(weighted).sum() if weighted else None
        return PreTrainingOutput.of(encoded, results.pop("logits", None), loss, **results)

    def _views(
        self,
        inputs: dict[str, Any],
        labels: Tensor | None,
        match_labels: Tensor | None,
        patch_targets: Tensor | None,
        replaced_patches: Tensor | None,
    ) -> _Views:
        """A shared pass holds every corruption. A separate one holds only its own objective's."""
        if not self.config.patch_weight:
            patch_targets = replaced_patches = None
        words = match = patches = self._prepare_sampled(inputs, replaced_patches if self.config.shared_pass else None)
        if not self.config.shared_pass:
            if labels is not None and words.input_ids is not None:
                match = replace(words, input_ids=torch.where(labels == IGNORE, words.input_ids, labels))
            if patch_targets is not None:
                patches = self._prepare_sampled(inputs | {"input_ids": match.input_ids}, replaced_patches)
        return _Views(words, labels, match, match_labels, patches, patch_targets)

    def _prepare_sampled(self, inputs: dict[str, Any], replaced_patches: Tensor | None) -> Pairs:
        pairs = self.prepare(**inputs, replaced_patches=replaced_patches)
        if not self.training or self.config.max_visual_tokens is None:
            return pairs
        return replace(pairs, visual_tokens=pairs.visual_tokens.sample(self.config.max_visual_tokens))

    def _with_hard_negatives(self, views: _Views, negative_logits: Tensor) -> _Views:
        """Give each pair whose text is false the text of a true pair, drawn by how well it seems to fit the image."""
        config, pairs, match_labels = self.config, views.match, views.match_labels
        if not (self.training and config.match_weight) or match_labels is None or views.word_labels is None:
            return views
        rows = torch.arange(len(match_labels), device=match_labels.device)
        false_text = match_labels == 1 - config.match_label
        if config.num_match_classes == 2 and pairs.token_type_ids is not None:
            false_text &= ~pairs.token_type_ids.any(1)  # with tags, it is they that are false
        drawn, found = draw_negatives(negative_logits.masked_fill(match_labels != config.match_label, -torch.inf), 1)
        captions = torch.where(false_text & found[:, 0], drawn[:, 0], rows)
        if pairs is not views.words:
            return replace(views, match=pairs.cross(captions, rows, config.max_position_embeddings)[0])
        pairs, labels = pairs.cross(captions, rows, config.max_position_embeddings, views.word_labels)
        if not config.mlm_on_mismatches:
            labels = labels.masked_fill(false_text[:, None], IGNORE)
        return replace(views, words=pairs, word_labels=labels, match=pairs, patches=pairs)

    def _run_objectives(self, views: _Views) -> tuple[FusionOutput | None, dict[str, Any]]:
        """The last pass through the encoder, and the logits and losses of the objectives that read whole pairs."""
        config = self.config
        reads: dict[str, tuple[Pairs, Tensor | None]] = {}
        if config.mlm_weight or views.word_labels is None:
            reads["words"] = views.words, self.needed_words(views.words, views.word_labels)
        if config.match_weight or config.alignment_weight:
            aligns = config.alignment_weight and views.match_labels is not None
            reads["match"] = views.match, None if aligns else _first_token(views.match)
        if views.patch_targets is not None:
            reads["patches"] = views.patches, None

        encoded = self._encode_once_each(reads)
        results: dict[str, Any] = {}
        if "words" in encoded:
            results |= self._predict_words(encoded["words"], views.words, views.word_labels)
        if "match" in encoded:
            results |= self._match(encoded["match"], views.match, views.match_labels)
        if views.patch_targets is not None:
            results |= self._predict_patches(encoded["patches"], views.patches, views.patch_targets)
        return next(reversed(encoded.values()), None), results

    def _encode_once_each(self, reads: dict[str, tuple[Pairs, Tensor | None]]) -> dict[str, FusionOutput]:
        """Encode each reader's pairs at the text positions that it needs, or with None at every token."""
        passes: dict[str, FusionOutput] = {}
        for first, (pairs, _) in reads.items():
            if first not in passes:
                needs: dict[str, Any] = {reader: needed for reader, (view, needed) in reads.items() if view is pairs}
                everything = any(needed is None for needed in needs.values())
                needed = None if everything else torch.stack(list(needs.values())).any(0)
                passes |= dict.fromkeys(needs, self.model(**pairs.arguments, needed=needed))
        return {reader: passes[reader] for reader in reads}

    def _predict_words(self, encoded: FusionOutput, pairs: Pairs, labels: Tensor | None) -> dict[str, Tensor]:
        logits, labelled = self.predict_words(encoded, self.needed_words(pairs, labels), labels)
        if labels is None:
            return {"logits": logits}
        loss = classification_loss(labelled, labels[labels != IGNORE], pairs.smoothing)
        return {"logits": logits, "mlm_loss": loss}

    def _match(self, encoded: FusionOutput, pairs: Pairs, labels: Tensor | None) -> dict[str, Tensor]:
        results = {"match_logits": self.match_head(encoded.pooler_output)}
        if labels is not None and self.config.match_weight:
            results["match_loss"] = classification_loss(results["match_logits"], labels, pairs.smoothing)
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
        targets = targets[pairs.image_index]
        scored = patch_mask & (targets[..., 0] != IGNORE)
        logits = self.patch_head(patches[scored]).unflatten(-1, _COLOUR_LEVELS)
        return {
            "patch_logits": logits,
            "patch_loss": classification_loss(logits, targets[scored], pairs.smoothing),
        }


def _text(input_ids: Tensor | None, attention_mask: Tensor | None, token_type_ids: Tensor | None) -> dict[str, Any]:
    return {"input_ids": input_ids, "attention_mask": attention_mask, "token_type_ids": token_type_ids}


def _first_token(pairs: Pairs) -> Tensor:
    places = torch.arange(pairs.text_shape[1], device=pairs.image_index.device)
    return (places == 0).expand(pairs.text_shape)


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
