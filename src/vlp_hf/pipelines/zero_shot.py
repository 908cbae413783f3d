"""The `zero-shot-image-classification` pipeline."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from vlp_hf.errors import InputError
from vlp_hf.modeling.feature_cache import remembering_features
from vlp_hf.pipelines.base import BatchPipeline
from vlp_hf.pipelines.inputs import Item
from vlp_hf.pipelines.matching import MatchingPipeline
from vlp_hf.processing.images import ImageSource
from vlp_hf.search.embedders import embedder_for, has_embeddings
from vlp_hf.search.reranking import own_rerank_weight
from vlp_hf.search.scoring import score_all_pairs


class ZeroShotImageClassificationPipeline(MatchingPipeline):
    """`pipe(image, candidate_labels=[...])` returns `[{"score", "label"}, ...]`, best first, as in transformers.

    Each label goes into the `hypothesis_template`. Scores sum to 1, except with SigLIP or a model that starts from it,
    where each is that label's own probability.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.embedder = embedder_for(self.model, self.processor) if has_embeddings(self.model) else None
        self._embed_texts = lru_cache(maxsize=1)(self.embedder.embed_texts) if self.embedder else None

    def __call__(self, image: ImageSource, candidate_labels: Sequence[str] | None = None, **options: Any) -> Any:  # type: ignore[override]
        if (
            self._embed_texts is not None
        ):  # the labels are embedded once a call, as the model may be trained between two
            self._embed_texts.cache_clear()
        return super().__call__(image, candidate_labels=candidate_labels, **options)

    def preprocess(self, items: Sequence[Item]) -> Any:  # type: ignore[override]
        return BatchPipeline.preprocess(self, items)

    def forward(self, inputs: Any, **options: Any) -> Any:
        with self.device_placement(), remembering_features():
            return self._forward(inputs, **options)

    def keep_answers_only(self) -> None:
        self._forward_params.setdefault("top_k", 1)

    def _forward(
        self,
        inputs: Any,
        candidate_labels: Sequence[str] = (),
        hypothesis_template: str = "This is a photo of {}.",
        top_k: int | None = None,
    ) -> list[list[dict[str, Any]]]:
        if isinstance(candidate_labels, str) or not len(candidate_labels):
            raise InputError(f"candidate_labels must be a list of texts, not {candidate_labels!r}.")
        if "{}" not in hypothesis_template:
            raise InputError("hypothesis_template needs a {} where the label goes.")
        (images,) = inputs
        labels = list(dict.fromkeys(candidate_labels))
        logits = self._logits(images, tuple(hypothesis_template.replace("{}", str(label)) for label in labels))
        has_own_probabilities = self.embedder is not None and self.embedder.calibration.bias is not None
        scores = logits.sigmoid() if has_own_probabilities else logits.softmax(1)
        order = logits.argsort(dim=1, descending=True, stable=True)[:, :top_k]
        return [
            [{"score": row[place], "label": labels[place]} for place in places]
            for row, places in zip(scores.tolist(), order.tolist(), strict=True)
        ]

    def _logits(self, images: list[Any], texts: tuple[str, ...]) -> Tensor:
        """`(images, texts)`, mixed as a search mixes them."""
        if self.embedder is None or self._embed_texts is None:
            return score_all_pairs(self.model, self.processor, images, texts).T
        images = self.embedder.read(images)
        logits = self.embedder.calibration.logits(self.embedder.embed_images(images) @ self._embed_texts(texts).T)
        if weight := own_rerank_weight(self.model):
            return torch.lerp(logits, score_all_pairs(self.model, self.processor, images, texts).T, weight)
        return logits
