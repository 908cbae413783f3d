"""The `image-text-retrieval` pipeline."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from vlp_hf.errors import InputError
from vlp_hf.pipelines.base import FusionPipeline
from vlp_hf.pipelines.embedders import embedder_for
from vlp_hf.pipelines.index import ImageIndex
from vlp_hf.pipelines.inputs import fetched, items_of
from vlp_hf.pipelines.scoring import score_all_pairs, score_pairs
from vlp_hf.processing.images import image_files
from vlp_hf.processing.pixels import as_list


class ImageTextRetrievalPipeline(FusionPipeline):
    """`pipe(text, images, top_k=5)` returns `[{"image", "score"}, ...]`, best first, or one such list per text.

    `images` is a list or a folder. Embeddings choose a `shortlist`, which the fusion model re-ranks; those of a folder
    are saved in the file `index`. They are the model's own, or those of the CLIP-like `retriever` that the pipeline is
    built with. With neither, every image is scored. Scores are logits, and compare within one text's results.
    """

    model_task = "retrieval"
    fields = ("text", "images")

    def __init__(
        self, model: Any, processor: Any = None, retriever: str | PathLike[str] | None = None, **kwargs: Any
    ) -> None:
        super().__init__(model, processor, **kwargs)
        embeds = retriever is not None or self.model.contrastive_head is not None
        self.embedder = embedder_for(self.model, self.processor, retriever) if embeds else None

    def _sanitize_parameters(self, **options: Any) -> tuple[dict, dict, dict]:
        if unknown := options.keys() - {"top_k", "shortlist", "index", "rerank_weight"}:
            raise InputError(f"This pipeline takes top_k, shortlist, index and rerank_weight, not {min(unknown)}.")
        return {}, options, {}

    def __call__(self, text: str | Sequence[str], images: Any, batch_size: int | None = None, **options: Any) -> Any:  # type: ignore[override]
        options = self._forward_params | self._sanitize_parameters(**options)[1]
        texts = [text] if isinstance(text, str) else list(text)
        results = self._forward((texts, images), batch_size or self._batch_size or 64, **options) if texts else []
        return results[0] if isinstance(text, str) else results

    def _forward(
        self,
        inputs: tuple[list[str], Any],
        batch_size: int,
        top_k: int = 5,
        shortlist: int = 16,
        index: str | PathLike[str] | None = None,
        rerank_weight: float | None = None,
    ) -> list[list[dict[str, Any]]]:
        texts, images = inputs
        if top_k < 1 or shortlist < 1:
            raise InputError(f"top_k and shortlist must be at least 1; got {top_k} and {shortlist}.")
        folder = Path(images) if isinstance(images, str | PathLike) and Path(images).is_dir() else None
        given = [] if folder else [item["image"] for item in items_of({"image": images}, "image")[0]]
        images = fetched(given)
        as_given = dict(zip(map(id, images), given, strict=True))
        if self.embedder is None:
            images = [str(file) for file in image_files(folder)] if folder else as_list(images)
            scores = score_all_pairs(self.model, self.processor, images, texts, batch_size)
        else:
            queries, count = self.embedder.embed_texts(texts), max(shortlist, top_k)
            if folder:
                photos = ImageIndex.of_folder(folder, self.embedder, index)
                cosines, places = photos.nearest(queries, count)
            else:
                images = as_list(images)
                cosines, places = (queries @ self.embedder.embed_images(images).T).topk(min(count, len(images)))
            chosen, columns = places.unique(return_inverse=True)
            images = [
                str(photos.folder / photos.names[place]) if folder else images[place] for place in chosen.tolist()
            ]
            similarities = cosines / self.embedder.temperature
            scores = self._rerank(texts, images, columns, similarities, rerank_weight, batch_size)
        images = [as_given.get(id(image), image) for image in images]
        best = scores.topk(min(top_k, len(images)))
        return [
            [{"image": images[place], "score": score} for place, score in zip(*row, strict=True)]
            for row in zip(best.indices.tolist(), best.values.tolist(), strict=True)
        ]

    def _rerank(
        self,
        texts: list[str],
        images: list[Any],
        columns: Tensor,
        similarities: Tensor,
        weight: float | None,
        batch_size: int,
    ) -> Tensor:
        """Scores `(texts, images)`, from the `similarities` at each text's shortlisted `columns`; -inf elsewhere."""
        weight = self.model.config.rerank_weight if weight is None else weight
        scores = torch.full((len(texts), len(images)), -torch.inf).scatter(1, columns, similarities)
        if weight:
            wanted = scores.isfinite()
            fused = score_pairs(self.model, self.processor, images, texts, wanted, batch_size)
            scores[wanted] = torch.lerp(scores[wanted], fused[wanted], weight)
        return scores
