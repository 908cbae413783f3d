"""Captioning with an encoder, by OSCAR's masked sequence-to-sequence prediction."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from transformers import initialization as init

from vlp_hf.errors import InputError
from vlp_hf.modeling.config import FusionConfig
from vlp_hf.modeling.decoding import Captions, Decoder, beam_search, greedy_search
from vlp_hf.modeling.losses import IGNORE, caption_loss
from vlp_hf.modeling.tasks.base import Pairs, TaskOutput
from vlp_hf.modeling.tasks.masked_lm import WordPredictor


class ForCaptioning(WordPredictor):
    """Each caption token sees the image, its tags and the tokens before it, and is predicted at its own position.

    The caption is the text's first segment, and tags are the second. `labels` and `logits` are as for masked
    language modelling.
    """

    task = "captioning"
    num_loss_calls: Tensor

    def add_head(self, config: FusionConfig) -> None:
        super().add_head(config)
        self.register_buffer("num_loss_calls", torch.zeros((), dtype=torch.long))

    def reset_buffers(self) -> None:
        init.zeros_(self.num_loss_calls)

    def solve(self, pairs: Pairs, labels: Tensor | None) -> TaskOutput:
        is_tag, positions = self._arrange(pairs)
        needed = self.needed_words(pairs, labels)
        order = torch.where(is_tag, 0, positions + 1)
        encoded = self.model(**replace(pairs, position_ids=positions).arguments, text_order=order, needed=needed)
        logits, labelled = self.predict_words(encoded, needed, labels)
        if labels is None:
            return TaskOutput.of(encoded, logits, None)
        config = self.config
        drop_ratio = config.drop_worst_ratio if self.num_loss_calls >= config.drop_worst_after else 0.0
        if self.training and self.ends_step:
            self.num_loss_calls += 1
        loss = caption_loss(labelled, labels[labels != IGNORE], config.label_smoothing, drop_ratio)
        return TaskOutput.of(encoded, logits, loss)

    @torch.no_grad()
    def generate(
        self,
        max_length: int | None = None,
        num_beams: int = 1,
        length_penalty: float = 1.0,
        return_dict_in_generate: bool = False,
        **inputs: Any,
    ) -> Tensor | Captions:
        """Caption the images in `inputs`, the output of `processor(images=...)`.

        Returns token ids `(batch, max_length)` that run from [CLS] to [SEP] and are then padded. With
        `return_dict_in_generate` they are `sequences`, beside their mean log-probabilities `sequences_scores`.
        """
        config = self.config
        max_length = max_length or config.max_generation_length
        if not 2 <= max_length <= config.max_position_embeddings or num_beams < 1:
            raise InputError(
                f"max_length must be 2 to {config.max_position_embeddings} and num_beams at least 1; "
                f"got {max_length} and {num_beams}."
            )
        if max(config.bos_token_id, config.eos_token_id, config.mask_token_id) >= config.vocab_size:
            raise InputError("Set the config's bos_token_id, eos_token_id and mask_token_id to the tokenizer's.")
        decoder = Decoder(self.model, self.mlm_head, *self._context(inputs, max_length), num_beams)
        if num_beams == 1:
            captions = greedy_search(decoder, max_length)
        else:
            captions = beam_search(decoder, max_length, length_penalty)
        return captions if return_dict_in_generate else captions.sequences

    def _context(self, inputs: dict[str, Any], max_length: int) -> tuple[Tensor, Tensor]:
        """The embeddings and mask of what every caption token sees: tags and visual tokens."""
        if inputs.get("input_ids") is None:
            visual = self.model.embed_images(**inputs)
            return self.model.add_modality(visual.embeds, 1), visual.mask
        pairs = self.prepare(**inputs)
        is_tag, positions = self._arrange(pairs, max_length)
        tags = self.model.embed_text(pairs.input_ids, pairs.token_type_ids, positions)
        visual = pairs.visual_tokens.select(pairs.image_index)
        embeds = torch.cat([tags, self.model.add_modality(visual.embeds, 1)], 1)
        return embeds, torch.cat([is_tag, visual.mask], 1)

    def _arrange(self, pairs: Pairs, max_length: int = 0) -> tuple[Tensor, Tensor]:
        """Which tokens are tags, and each token's position. Tags start at a fixed one, however long the caption is."""
        is_tag = pairs.visual_tokens.mask.new_zeros(pairs.text_shape)
        if pairs.token_type_ids is not None:
            is_tag = pairs.token_type_ids == 1
        real = torch.ones_like(is_tag) if pairs.attention_mask is None else pairs.attention_mask.bool()
        is_tag = is_tag & real
        first_tag = max(self.config.max_caption_length, max_length)
        positions = torch.where(is_tag, first_tag + is_tag.cumsum(1), (real & ~is_tag).cumsum(1)).sub(1).clamp(min=0)
        if not torch.compiler.is_compiling() and positions.max() >= self.config.max_position_embeddings:
            raise InputError(
                f"The caption and tags need {int(positions.max()) + 1} positions, but the model has "
                f"{self.config.max_position_embeddings}. Shorten the text or lower max_caption_length."
            )
        return is_tag, positions
