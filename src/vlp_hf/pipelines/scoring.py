"""Scoring every caption against every image."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from tqdm.auto import tqdm


@torch.no_grad()
def score_all_pairs(
    model: Any, processor: Any, images: Sequence[Any], captions: Sequence[str], batch_size: int = 128
) -> Tensor:
    """A retrieval model's scores `(captions, images)`. Each image is embedded once, and memory is that of one batch."""
    max_length = min(processor.max_length, model.config.max_position_embeddings)
    batches = torch.tensor([len(caption) for caption in captions]).argsort().split(batch_size)
    scores = torch.empty(len(captions), len(images))
    texts, encoded_with = [], None
    for column, source in enumerate(tqdm(images, "Scoring", leave=False, disable=None)):
        (image,) = processor.read([source])
        visual_tokens = model.model.embed_images(**processor.image_processor([image]).to(model.device))
        if (tags := processor.tags(image)) != encoded_with:
            chunks = ([captions[row] for row in rows] for rows in batches)
            texts, encoded_with = (
                [processor.encode_text(chunk, [tags] * len(chunk), max_length=max_length) for chunk in chunks],
                tags,
            )
        for rows, text in zip(batches, texts, strict=True):
            inputs = {name: tensor.to(model.device) for name, tensor in text.items() if name != "word_ids"}
            scores[rows, column] = model.match_scores(model(**inputs, visual_tokens=visual_tokens).logits.float()).cpu()
    return scores
