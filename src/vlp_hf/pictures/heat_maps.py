"""Where in an image a text's words look: at patches, grid cells or regions."""

import re
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from transformers import PreTrainedModel

from vlp_hf.errors import InputError
from vlp_hf.pictures.layout import fitted, titled
from vlp_hf.pipelines.inputs import fetched
from vlp_hf.processing.images import ImageSource, read_image
from vlp_hf.processing.processor import FusionProcessor

_SIDE = 384
_DIMMED = 0.2  # the brightness of what gets no attention
_GLOW, _GLOW_COLOUR = 0.3, (255, 200, 80)


class WordAttention(NamedTuple):
    boxes: Tensor  # (visual, 4): x1, y1, x2, y2 as fractions of the image
    weights: Tensor  # (visual,), which sum to 1


@torch.no_grad()
def word_attention(
    model: PreTrainedModel,
    image: ImageSource,
    text: str,
    words: str | None = None,
    processor: FusionProcessor | None = None,
) -> WordAttention:
    """The attention that `words` of `text`, by default all of them, pay to each visual token.

    It is the mean over words, heads and layers. That shows what the model reads, and does not explain its answer.

    Args:
        model: a ViLT, Pixel-BERT or VinVL model, with any head.
        image: anything that a pipeline takes as an image.
        text: the whole text that the model reads.
        words: a run of words in `text`. Every place where it occurs counts.
        processor: by default the one that the model was loaded, made or trained with.

    Returns:
        `boxes` (visual, 4), as x1, y1, x2, y2 in fractions of the image, and `weights` (visual,), which sum to 1.
    """
    if (processor := processor or model.find_processor()) is None:
        raise InputError("This model's processor is not known. Pass processor=.")
    max_length, max_positions = processor.max_length_for(model.config), model.config.max_position_embeddings
    (image,) = fetched([image])
    inputs = processor([image], text, truncation=False, max_length=max_length, max_positions=max_positions)
    inputs = inputs.to(model.device)
    inputs.pop("tower_ids", None)
    encoded = {name: inputs.pop(name) for name in ("input_ids", "attention_mask", "token_type_ids")}
    chosen = _places_of(text if words is None else words, text, processor)
    visual = model.base_model.embed_images(**inputs)
    attentions = model.base_model(**encoded, visual_tokens=visual, output_attentions=True).attentions
    start = encoded["input_ids"].shape[1] + visual.num_global
    weights = torch.cat(attentions)[:, :, chosen, start:].float().mean((0, 1, 2))
    boxes = visual.boxes[0, visual.num_global :].float().cpu()
    if not processor.reads_regions:  # whose boxes are those of the whole image already
        width, height = read_image(image, bit_depth=processor.image_processor.bit_depth).size
        seen = torch.tensor(processor.image_processor.visible_box(height, width)) / torch.tensor([width, height] * 2)
        boxes = seen[:2].repeat(2) + boxes * (seen[2:] - seen[:2]).repeat(2)
    return WordAttention(boxes, (weights / weights.sum()).cpu())


def draw_heat_map(
    model: PreTrainedModel,
    image: ImageSource,
    text: str,
    words: str | None = None,
    processor: FusionProcessor | None = None,
) -> Image.Image:
    """The image, lit where `word_attention` is high and dimmed elsewhere."""
    (image,) = fetched([image])
    boxes, weights = word_attention(model, image, text, words, processor)
    photo = fitted(image, _SIDE)
    if not len(boxes):
        return titled(photo, "No regions were found")
    heat = np.zeros((photo.height, photo.width, 1), np.float32)
    corners = (boxes.clamp(0, 1) * torch.tensor(photo.size * 2)).round().int().tolist()
    for (left, top, right, bottom), weight in zip(corners, weights.tolist(), strict=True):
        heat[top:bottom, left:right] = heat[top:bottom, left:right].clip(min=weight)  # regions may overlap
    heat /= heat.max() or 1
    lit = np.asarray(photo) * (_DIMMED + (1 - _DIMMED) * heat)
    lit += _GLOW * heat * (_GLOW_COLOUR - lit)
    return titled(Image.fromarray(lit.astype(np.uint8)), words or text)


def _places_of(words: str, text: str, processor: FusionProcessor) -> list[int]:
    """The positions of `words` in `text`, wherever they occur. Tokens alone would not tell unknown words apart."""

    def count(part: str) -> int:
        return len(processor.tokenizer(part, add_special_tokens=False, split_special_tokens=True)["input_ids"])

    places: list[int] = []
    for match in re.finditer(r"\s+".join(map(re.escape, words.split())), text, re.IGNORECASE):
        before = count(text[: match.start()].rstrip())
        own = count(text[: match.end()]) - before
        if before + own + count(text[match.end() :]) == count(text):  # or it is only a part of a word
            places += range(1 + before, 1 + before + own)
    if not places:
        raise InputError(f"A heat map needs words that are in the text; got {words!r}.")
    return places
