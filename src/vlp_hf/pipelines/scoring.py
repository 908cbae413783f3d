"""Scoring captions against images: every pair with the fusion model, or a shortlist that embeddings choose."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor
from tqdm.auto import tqdm


def score_all_pairs(
    model: Any, processor: Any, images: Sequence[Any], captions: Sequence[str], batch_size: int = 128
) -> Tensor:
    """A retrieval model's scores `(captions, images)`."""
    everything = torch.ones((), dtype=torch.bool).expand(len(captions), len(images))
    return score_pairs(model, processor, images, captions, everything, batch_size)


@torch.no_grad()
def score_pairs(
    model: Any, processor: Any, images: Sequence[Any], captions: Sequence[str], wanted: Tensor, batch_size: int = 128
) -> Tensor:
    """Scores `(captions, images)` where `wanted`, and -inf elsewhere. Each image is embedded once."""
    max_length = processor.max_length_for(model.config)
    by_length = torch.tensor([len(caption) for caption in captions]).argsort()
    scores = torch.full(wanted.shape, -torch.inf)
    untagged = None if processor.use_tags else processor.encode_text(captions, max_length=max_length)
    for column in progress(wanted.any(0).nonzero()[:, 0].tolist(), "Scoring"):
        (image,) = processor.read([images[column]])
        visual_tokens = model.model.embed_images(**processor.image_processor([image]).to(model.device))
        for rows in by_length[wanted[by_length, column]].split(batch_size):
            if untagged is None:
                chunk = [captions[row] for row in rows.tolist()]
                text = processor.encode_text(chunk, [processor.tags(image)] * len(chunk), max_length=max_length)
            else:
                width = untagged["attention_mask"][rows].sum(1).max()
                text = {name: tensor[rows, :width] for name, tensor in untagged.items()}
            inputs = {name: tensor.to(model.device) for name, tensor in text.items() if name != "word_ids"}
            scores[rows, column] = model.match_scores(model(**inputs, visual_tokens=visual_tokens).logits.float()).cpu()
    return scores


def shortlist(similarities: Tensor, size: int, dim: int) -> Tensor:
    """True at the `size` highest `similarities` along `dim`, and at any that tie with them."""
    return similarities >= similarities.topk(min(size, similarities.shape[dim]), dim).values.amin(dim, keepdim=True)


def rerank(similarities: Tensor, scores: Tensor, shortlisted: Tensor, weight: float) -> Tensor:
    """Order the `shortlisted` pairs by a mix in which fusion `scores` have the share `weight`, and the rest below."""
    mixed = torch.lerp(similarities, scores.where(shortlisted, 0), weight)
    return mixed.where(shortlisted, similarities - similarities.max() + mixed[shortlisted].min() - 1)


def progress(items: Iterable[Any], description: str, total: int | None = None) -> Iterable[Any]:
    """A progress bar for work that takes more than a moment."""
    return tqdm(items, description, total, leave=False, disable=None, delay=1)
