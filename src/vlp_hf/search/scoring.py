"""Scoring captions against images with a fusion model: every pair, or only chosen ones."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from vlp_hf.modeling.feature_cache import remembering_features
from vlp_hf.modeling.tasks import ForImageTextRetrieval
from vlp_hf.processing.images import ImageSource
from vlp_hf.processing.processor import FusionProcessor
from vlp_hf.utils.progress import progress


def score_all_pairs(
    model: ForImageTextRetrieval,
    processor: FusionProcessor,
    images: Sequence[Any],
    captions: Sequence[str],
    batch_size: int = 128,
) -> Tensor:
    """A retrieval model's scores `(captions, images)`."""
    scorer, rows = PairScorer(model, processor, captions, batch_size), torch.arange(len(captions))
    scores = torch.empty(len(captions), len(images))
    with remembering_features():
        for column in progress(range(len(images)), "Scoring"):
            scores[:, column] = scorer(images[column], rows)
    return scores


def score_pairs(
    model: ForImageTextRetrieval,
    processor: FusionProcessor,
    images: Sequence[Any],
    captions: Sequence[str],
    caption_index: Tensor,
    image_index: Tensor,
    batch_size: int = 128,
) -> Tensor:
    """The scores of the pairs that the two indices name, in their shape. Each image is embedded once."""
    scorer = PairScorer(model, processor, captions, batch_size)
    pairs, places = (image_index * len(captions) + caption_index).unique(return_inverse=True)  # sorted by image
    columns, counts = (pairs // len(captions)).unique_consecutive(return_counts=True)
    by_image = list(zip(columns.tolist(), (pairs % len(captions)).split(counts.tolist()), strict=True))
    with remembering_features():
        scores = [scorer(images[column], rows) for column, rows in progress(by_image, "Scoring")]
    return torch.cat([torch.empty(0), *scores])[places]


class PairScorer:
    """Scores one image at a time against any of a fixed list of captions."""

    def __init__(
        self, model: ForImageTextRetrieval, processor: FusionProcessor, captions: Sequence[str], batch_size: int
    ) -> None:
        self.model, self.processor, self.captions, self.batch_size = model, processor, captions, batch_size
        self.max_length = processor.max_length_for(model.config)
        self.lengths = torch.tensor([len(caption) for caption in captions])
        self.untagged = None if processor.use_tags else processor.encode_text(captions, max_length=self.max_length)

    @torch.no_grad()
    def __call__(self, source: Any, rows: Tensor) -> Tensor:
        """The scores of the captions at `rows`."""
        model, processor = self.model, self.processor
        (image,) = processor.read([source])
        visual_tokens = model.model.embed_images(**processor.image_processor([image]).to(model.device))
        scores = torch.empty(len(rows))
        for places in self.lengths[rows].argsort().split(self.batch_size):
            text = self._encode(rows[places], image)
            inputs = {name: tensor.to(model.device) for name, tensor in text.items() if name != "word_ids"}
            scores[places] = model.match_scores(model(**inputs, visual_tokens=visual_tokens).logits.float()).cpu()
        return scores

    def _encode(self, rows: Tensor, image: ImageSource) -> dict[str, Tensor]:
        if self.untagged is None:
            captions = [self.captions[row] for row in rows.tolist()]
            tags = [self.processor.tags(image)] * len(captions)
            return self.processor.encode_text(captions, tags, max_length=self.max_length)
        text = {name: tensor[rows] for name, tensor in self.untagged.items()}
        width = text["attention_mask"].sum(1).max()
        return {name: tensor if name == "tower_ids" else tensor[:, :width] for name, tensor in text.items()}
