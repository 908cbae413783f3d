"""The base model: text and visual tokens through one encoder."""

from dataclasses import dataclass
from os import PathLike
from typing import Any

import torch
from torch import Tensor, nn
from transformers.utils import ModelOutput, can_return_tuple

from vlp_hf.errors import InputError
from vlp_hf.modeling.config import FusionConfig
from vlp_hf.modeling.embeddings import TextEmbeddings, VisualTokens
from vlp_hf.modeling.encoder import Encoder
from vlp_hf.modeling.feature_cache import CachingModule
from vlp_hf.modeling.packing import take_rows, to_device_of
from vlp_hf.modeling.pretrained import FusionPreTrainedModel
from vlp_hf.modeling.speedups.linear import Linear
from vlp_hf.modeling.towers import TextTower

MAX_VISUAL_TOKENS = 8192  # attention grows with their square


@dataclass
class FusionOutput(ModelOutput):
    last_hidden_state: Tensor  # (batch, text + visual, hidden), zero at padding
    pooler_output: Tensor = None  # type: ignore[assignment]  # (batch, hidden); ModelOutput wants a default
    hidden_states: tuple[Tensor, ...] | None = None
    attentions: tuple[Tensor, ...] | None = None  # (batch, heads, text + visual, text + visual) per layer


class FusionModel(FusionPreTrainedModel):
    """Encodes pairs of a text and an image as one sequence: the text's tokens, then the image's."""

    def __init__(self, config: FusionConfig) -> None:
        config.check()
        super().__init__(config)
        self.text_embeddings = TextEmbeddings(config)
        self.visual_embedder = self.visual_embedder_class(config)
        num_modalities = config.modality_type_vocab_size
        self.modalities = nn.Embedding(num_modalities, config.hidden_size) if num_modalities else None
        self.encoder = Encoder(config)
        self.pooler = Linear(config.hidden_size, config.hidden_size)
        self.text_tower = TextTower(config.dual_encoder) if config.dual_encoder else None
        self.post_init()

    def cache_features(self, folder: str | PathLike[str] | None) -> None:
        """Keep the outputs of every frozen network in `folder`. Do not use this with augmentation."""
        for module in self.modules():
            if isinstance(module, CachingModule):
                module.cache_features(folder)

    def get_input_embeddings(self) -> nn.Embedding:
        return self.text_embeddings.words

    def set_input_embeddings(self, embeddings: nn.Embedding) -> None:
        self.text_embeddings.words = embeddings

    def embed_text(
        self,
        input_ids: Tensor | None,
        token_type_ids: Tensor | None = None,
        position_ids: Tensor | None = None,
        inputs_embeds: Tensor | None = None,
    ) -> Tensor:
        """The text as the encoder takes it, `(batch, text, hidden)`."""
        words = self.text_embeddings.words(input_ids) if inputs_embeds is None else inputs_embeds
        return self.add_modality(self.text_embeddings(words, token_type_ids, position_ids), 0)

    def embed_images(self, visual_tokens: VisualTokens | None = None, **image_inputs: Tensor | None) -> VisualTokens:
        """Turn the image processor's output into tokens, which any number of texts can then share."""
        given = {name: value for name, value in image_inputs.items() if value is not None}
        if (visual_tokens is None) == (not given):
            raise InputError(f"Pass either the processor's image inputs or visual_tokens; got {sorted(given)}.")
        visual = self.visual_embedder(**given) if visual_tokens is None else visual_tokens
        if not torch.compiler.is_compiling() and visual.mask.shape[1] > MAX_VISUAL_TOKENS:
            raise InputError(
                f"An image has {visual.mask.shape[1]:,} regions or patches, over the limit of {MAX_VISUAL_TOKENS:,}. "
                "Lower the processor's max_regions or size."
            )
        return visual

    def add_modality(self, embeds: Tensor, modality: Tensor | int) -> Tensor:
        """Mark `embeds` `(batch, length, hidden)` as text (0) or as an example's n-th image (n), once or per row."""
        if self.modalities is None:
            return embeds
        rows = self.modalities(torch.arange(self.modalities.num_embeddings, device=embeds.device))
        return embeds + (rows[modality] if isinstance(modality, int) else take_rows(rows, modality)[:, None])

    @can_return_tuple
    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        token_type_ids: Tensor | None = None,
        image_index: Tensor | None = None,
        position_ids: Tensor | None = None,
        inputs_embeds: Tensor | None = None,
        image_modality: Tensor | int = 1,
        text_order: Tensor | None = None,
        needed: Tensor | None = None,
        output_hidden_states: bool | None = None,
        output_attentions: bool | None = None,
        tower_ids: Tensor | None = None,
        **image_inputs: Any,
    ) -> FusionOutput:
        """Encode a batch of pairs. The masks and `image_index` may together stay on the CPU, whatever the device.

        Args:
            input_ids, attention_mask, token_type_ids, position_ids: `(batch, text)`, as for BERT.
            image_index: `(batch,)`, each text's image. By default text i goes with image i, or all with the only one.
            inputs_embeds: `(batch, text, hidden)`, word embeddings in place of `input_ids`.
            image_modality: the modality row of the images, once or per pair `(batch,)`.
            text_order: `(batch, text)`. A token sees only those of no higher order; visual tokens have order 0.
            needed: `(batch, n)`, true for those of the first n positions whose output is read. Others may be zero.
            tower_ids: the text for a dual encoder. The processor gives it for every task; retrieval reads it.
            image_inputs: the image processor's output, or `visual_tokens` from `embed_images`.
        """
        text = self.embed_text(input_ids, token_type_ids, position_ids, inputs_embeds)
        visual = pair_up(self.embed_images(**image_inputs), image_index, text.shape[0])
        text_mask = visual.mask.new_ones(text.shape[:2]) if attention_mask is None else attention_mask.bool()
        mask = torch.cat([text_mask, visual.mask], 1)

        def widen(leading: Tensor | None) -> Tensor | None:
            return None if leading is None else nn.functional.pad(leading, (0, mask.shape[1] - leading.shape[1]))

        config = self.config
        encoded = self.encoder(
            torch.cat([text, self.add_modality(visual.embeds, image_modality)], 1),
            mask,
            order=widen(text_order),
            needed=widen(needed),
            output_hidden_states=config.output_hidden_states if output_hidden_states is None else output_hidden_states,
            output_attentions=config.output_attentions if output_attentions is None else output_attentions,
            merge_from=text.shape[1] + visual.num_global,
        )
        return FusionOutput(**encoded, pooler_output=self.pooler(encoded.last_hidden_state[:, 0]).tanh())

    def get_pair_features(self, **inputs: Any) -> Tensor:
        """A vector `(batch, hidden)` for each pair in the processor's output: the mean of its text's outputs."""
        return mean_of_text(self(**inputs), inputs["attention_mask"], inputs.get("token_type_ids"))


def mean_of_text(encoded: FusionOutput, attention_mask: Tensor, token_type_ids: Tensor | None) -> Tensor:
    """The mean output `(batch, hidden)` over each text's tokens, without its tags and padding."""
    words = encoded.last_hidden_state[:, : attention_mask.shape[1]]
    mask = to_device_of(attention_mask, words)
    if token_type_ids is not None:
        mask = mask * (token_type_ids == 0)
    return (words * mask[..., None]).sum(1) / mask.sum(1, keepdim=True).clamp(min=1)


def pair_up(visual: VisualTokens, image_index: Tensor | None, num_texts: int) -> VisualTokens:
    """One row of visual tokens per text."""
    if image_index is None and visual.mask.shape[0] == num_texts:
        return visual
    return visual.select(resolve_image_index(visual, image_index, num_texts))


def resolve_image_index(visual: VisualTokens, image_index: Tensor | None, num_texts: int) -> Tensor:
    """Each text's image `(batch,)`."""
    if image_index is not None:
        return image_index
    if (num_images := visual.mask.shape[0]) != num_texts and num_images != 1:
        raise InputError(f"Got {num_images} images for {num_texts} texts. Pass one, one each, or image_index.")
    return torch.arange(num_images, device=visual.mask.device).expand(num_texts)
