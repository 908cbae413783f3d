"""Captioning with an encoder, by OSCAR's masked sequence-to-sequence prediction."""

import inspect
from dataclasses import replace
from typing import Any, cast

import torch
from torch import Tensor
from transformers import initialization as init

from vlp_hf.errors import InputError
from vlp_hf.modeling.config import FusionConfig
from vlp_hf.modeling.decoding import Captions, Decoder, beam_search, greedy_or_sample
from vlp_hf.modeling.generation import OPTION_NAMES, Constraints, GenerationOptions
from vlp_hf.modeling.losses import IGNORE, caption_loss
from vlp_hf.modeling.tasks.base import Pairs, TaskOutput
from vlp_hf.modeling.tasks.masked_lm import WordPredictor

_CONTEXT_INPUTS = ("input_ids", "attention_mask", "token_type_ids", "image_index", "visual_tokens")


class ForCaptioning(WordPredictor):
    """Each caption token sees the image, its tags and the tokens before it, and is predicted at its own position.

    The caption is the text's first segment, and tags are the second. `labels` and `logits` are as for masked
    language modelling.

    Examples:
        >>> import torch, vlp_hf
        >>> tokenizer = vlp_hf.word_tokenizer(["a red cat"])
        >>> model, processor = vlp_hf.create("vilt", "captioning", tokenizer=tokenizer, num_hidden_layers=1)
        >>> tokens = model.generate(**processor(torch.rand(3, 64, 64)), max_new_tokens=5)
        >>> len(processor.batch_decode(tokens, skip_special_tokens=True))
        1
    """

    task = "captioning"
    num_loss_calls: Tensor

    def add_head(self, config: FusionConfig) -> None:
        super().add_head(config)
        self.register_buffer("num_loss_calls", torch.zeros((), dtype=torch.long))

    def reset_buffers(self) -> None:
        init.zeros_(self.num_loss_calls)

    def forward_head(self, pairs: Pairs, labels: Tensor | None) -> TaskOutput:
        is_tag, positions = self._arrange(pairs, self.config.max_caption_length)
        needed = self.needed_words(pairs, labels)
        order = torch.where(is_tag, 0, positions + 1)
        encoded = self.model(**replace(pairs, position_ids=positions).arguments, text_order=order, needed=needed)
        logits, labelled = self.predict_words(encoded, needed, labels)
        if labels is None:
            return TaskOutput.of(encoded, logits, None)
        config = self.config
        drop_ratio = config.drop_worst_ratio if self.num_loss_calls >= config.drop_worst_after else 0.0
        if self.training and pairs.loss_options.ends_step:
            self.num_loss_calls += 1
        smoothing = pairs.smoothing or config.label_smoothing
        loss = caption_loss(labelled, labels[labels != IGNORE], smoothing, drop_ratio)
        return TaskOutput.of(encoded, logits, loss)

    @torch.no_grad()
    def generate(
        self, inputs: Tensor | None = None, return_dict_in_generate: bool = False, **kwargs: Any
    ) -> Tensor | Captions:
        """Caption the images in the output of `processor(images=, text=)`. A text is the caption's beginning.

        Returns token ids `(batch * num_return_sequences, max_length)` that run from [CLS] to [SEP] and are then padded.
        With `return_dict_in_generate` they are `sequences`, beside their mean log-probabilities `sequences_scores`.

        Args:
            inputs: the `pixel_values` or `region_features`, if they are not given by name.
            kwargs: the processor's output, and the fields of `GenerationOptions`.
        """
        config = self.config
        if max(config.bos_token_id, config.eos_token_id, config.mask_token_id) >= config.vocab_size:
            raise InputError("Set the config's bos_token_id, eos_token_id and mask_token_id to the tokenizer's.")
        given = {name: value for name, value in kwargs.items() if value is not None}
        options = GenerationOptions(**{name: given.pop(name) for name in OPTION_NAMES if name in given})
        image_inputs = list(inspect.signature(self.model.visual_embedder.forward).parameters)
        if unknown := given.keys() - {*image_inputs, *_CONTEXT_INPUTS}:
            raise InputError(
                f"generate takes the processor's output and {', '.join(OPTION_NAMES)}, not {min(unknown)}."
            )
        if inputs is not None:
            if not isinstance(inputs, Tensor) or not inputs.is_floating_point():
                raise InputError(f"The first argument of generate is {image_inputs[0]}. Give all others by name.")
            given[image_inputs[0]] = inputs

        pairs = self._pairs_to_caption(given)
        constraints = Constraints(options, self._prompts(pairs), config)
        num_beams = options.num_return_sequences if options.do_sample else options.num_beams
        decoder = Decoder(self.model, self.mlm_head, *self._context(pairs, constraints.max_lengths), num_beams)
        search = greedy_or_sample if options.num_beams == 1 else beam_search
        captions = search(decoder, constraints)
        return captions if return_dict_in_generate else captions.sequences

    def _pairs_to_caption(self, inputs: dict[str, Any]) -> Pairs:
        if "input_ids" in inputs:
            return self.prepare(**inputs)
        image_index = inputs.pop("image_index", None)
        visual = self.model.embed_images(**inputs)
        count = len(visual if image_index is None else image_index)
        no_text = torch.zeros(count, 0, dtype=torch.long, device=visual.embeds.device)
        return self.prepare(input_ids=no_text, visual_tokens=visual, image_index=image_index)

    def _prompts(self, pairs: Pairs) -> list[Tensor]:
        """The words of each text's first segment."""
        ids, config = cast(Tensor, pairs.input_ids), self.config
        is_word = (ids != config.bos_token_id) & (ids != config.eos_token_id) & (ids != config.pad_token_id)
        if pairs.attention_mask is not None:
            is_word &= pairs.attention_mask.bool().to(ids.device)
        if pairs.token_type_ids is not None:
            is_word &= pairs.token_type_ids == 0
        return [row[words] for row, words in zip(ids, is_word, strict=True)]

    def _context(self, pairs: Pairs, max_lengths: Tensor) -> tuple[Tensor, Tensor]:
        """The embeddings and mask of what every caption token sees: tags and visual tokens."""
        visual = pairs.visual_tokens.select(pairs.image_index)
        images = self.model.add_modality(visual.embeds, 1)
        if pairs.token_type_ids is None:
            return images, visual.mask
        is_tag, positions = self._arrange(pairs, max_lengths.clamp(min=self.config.max_caption_length))
        tags = self.model.embed_text(pairs.input_ids, pairs.token_type_ids, positions)
        return torch.cat([tags, images], 1), torch.cat([is_tag, visual.mask], 1)

    def _arrange(self, pairs: Pairs, first_tag: Tensor | int) -> tuple[Tensor, Tensor]:
        """Which tokens are tags, and each token's position. Tags start at a fixed one, however long the caption is."""
        is_tag = pairs.visual_tokens.mask.new_zeros(pairs.text_shape)
        if pairs.token_type_ids is not None:
            is_tag = pairs.token_type_ids == 1
        real = torch.ones_like(is_tag) if pairs.attention_mask is None else pairs.attention_mask.bool()
        is_tag = is_tag & real
        positions = torch.where(is_tag, first_tag + is_tag.cumsum(1), (real & ~is_tag).cumsum(1)).sub(1).clamp(min=0)
        if not torch.compiler.is_compiling() and positions.max() >= self.config.max_position_embeddings:
            raise InputError(
                f"The caption and tags need {int(positions.max()) + 1} positions, but the model has "
                f"{self.config.max_position_embeddings}. Shorten the text or lower max_caption_length."
            )
        return is_tag, positions
