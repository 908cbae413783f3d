"""The `image-text-retrieval` pipeline."""

from collections.abc import Sequence
from contextlib import nullcontext
from os import PathLike
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from transformers import PreTrainedModel

from vlp_hf.errors import InputError
from vlp_hf.hub.card import Processor
from vlp_hf.modeling.feature_cache import remembering_features
from vlp_hf.modeling.pretrained import is_fusion_model
from vlp_hf.pipelines.inputs import fetched, items_of
from vlp_hf.pipelines.matching import MatchingPipeline
from vlp_hf.processing.images import image_files
from vlp_hf.processing.pixels import as_list
from vlp_hf.search.embedders import Embedder, embedder_for, has_embeddings
from vlp_hf.search.index import ImageIndex, readable
from vlp_hf.search.reranking import DEFAULT_SHORTLIST, Shortlists, own_rerank_weight, refuse_reranking
from vlp_hf.search.scoring import PairScorer, score_pairs
from vlp_hf.utils.progress import progress

Found = tuple[list[Any], Tensor, Tensor]  # images, and for each text its candidates' places among them and scores


class ImageTextRetrievalPipeline(MatchingPipeline):
    """`pipe(text, images, top_k=5)` returns `[{"image", "score"}, ...]`, best first, or one such list per text.

    `images` is a list, a folder, or what `open_index` gives. Embeddings choose a `shortlist`, which the fusion model
    re-ranks; those of a folder are saved in the file `index`.
    They are the model's own, or those of the CLIP-like `retriever` that the pipeline is
    built with. With neither, every image is scored. A dual encoder has only the first stage. Scores are logits, and
    compare within one text's results.
    """

    fields = ("text", "images")
    ranks_images = True

    def __init__(
        self,
        model: PreTrainedModel,
        processor: Processor | None = None,
        retriever: str | PathLike[str] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(model, processor, **kwargs)
        if not is_fusion_model(self.model):
            refuse_reranking(retriever=retriever)
        embeds = retriever is not None or has_embeddings(self.model)
        self.embedder = embedder_for(self.model, self.processor, retriever) if embeds else None

    def open_index(
        self, folder: str | PathLike[str], file: str | PathLike[str] | None = None, shared: bool = False
    ) -> ImageIndex:
        """The folder's photos as they are now. Searching this in the folder's place spares listing it on each call."""
        if self.embedder is None:
            raise InputError("This model has no embeddings to index. Name a retriever.")
        return ImageIndex.of_folder(folder, self.embedder, file, shared)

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
        shortlist: int | None = None,
        index: str | PathLike[str] | None = None,
        rerank_weight: float | None = None,
    ) -> list[list[dict[str, Any]]]:
        texts, images = inputs
        folder = Path(images) if isinstance(images, str | PathLike) and Path(images).is_dir() else None
        self._check(top_k, shortlist, index, rerank_weight, folder)
        if isinstance(images, ImageIndex) and images.embedder is not self.embedder:
            raise InputError("This index was opened by another pipeline. Open it with this one.")
        as_given = {}
        photos: Any = folder or images
        if folder is None and not isinstance(images, ImageIndex):
            given = [item["image"] for item in items_of({"image": images}, "image")[0]]
            photos = as_list(fetched(given))
            as_given = dict(zip(map(id, photos), given, strict=True))
        if self.embedder is None:
            found, places, scores = self._score_every_image(texts, photos, top_k, batch_size)
        else:
            weight = own_rerank_weight(self.model) if rerank_weight is None else rerank_weight
            with remembering_features() if weight else nullcontext():  # so that both stages share one encoding
                count = max(shortlist or DEFAULT_SHORTLIST, top_k)
                found, shortlists = self._shortlist(self.embedder, texts, photos, count, index)
                places = shortlists.candidates
                if weight:
                    rows = torch.arange(len(texts))[:, None]
                    shortlists.fused = score_pairs(self.model, self.processor, found, texts, rows, places, batch_size)
            scores = shortlists.scores(weight)
        best = scores.topk(min(top_k, scores.shape[1]))
        found = [as_given.get(id(image), image) for image in found]
        return [
            [{"image": found[place], "score": score} for place, score in zip(*row, strict=True)]
            for row in zip(places.gather(1, best.indices).tolist(), best.values.tolist(), strict=True)
        ]

    def _check(self, top_k: int, shortlist: int | None, index: Any, weight: float | None, folder: Path | None) -> None:
        if top_k < 1 or (shortlist is not None and shortlist < 1):
            raise InputError(f"top_k and shortlist must be at least 1; got {top_k} and {shortlist}.")
        if weight is not None and not 0 <= weight <= 1:
            raise InputError(f"rerank_weight must be from 0 to 1, not {weight}.")
        if index is not None and folder is None:
            raise InputError("An index keeps the vectors of a folder. Give a folder, or leave index out.")
        if not is_fusion_model(self.model):
            refuse_reranking(shortlist=shortlist, rerank_weight=weight)
        if self.embedder is None and (shortlist, index, weight) != (None, None, None):
            raise InputError(
                "This model has no embeddings, so it scores every image: shortlist, index and rerank_weight have no "
                "effect. Leave them out, or name a retriever."
            )

    def _shortlist(
        self, embedder: Embedder, texts: list[str], photos: Path | ImageIndex | list[Any], count: int, index: Any
    ) -> tuple[list[Any], Shortlists]:
        """Some images, and each text's best candidates among them."""
        queries = embedder.embed_texts(texts)
        if isinstance(photos, list):
            return photos, Shortlists.of(queries, embedder.embed_images(photos), count, embedder.calibration)
        saved = photos if isinstance(photos, ImageIndex) else self.open_index(photos, index)
        shortlists = Shortlists.of(queries, saved.vectors, count, embedder.calibration)
        chosen, shortlists.candidates = shortlists.candidates.unique(return_inverse=True)
        return [str(saved.folder / saved.names[place]) for place in chosen.tolist()], shortlists

    def _score_every_image(self, texts: list[str], photos: Path | list[Any], count: int, batch_size: int) -> Found:
        """Only each text's best `count` so far are kept. In a folder, a file that cannot be read is left out."""
        scorer, rows = PairScorer(self.model, self.processor, texts, batch_size), torch.arange(len(texts))
        images = [str(file) for file in image_files(photos)] if isinstance(photos, Path) else photos
        places, scores = torch.empty(len(texts), 0, dtype=torch.long), torch.empty(len(texts), 0)
        for place, image in enumerate(progress(images, "Scoring")):
            if isinstance(photos, Path) and (image := readable(image, self.processor.read)) is None:
                continue
            places = torch.cat([places, places.new_full((len(texts), 1), place)], 1)
            scores = torch.cat([scores, scorer(image, rows)[:, None]], 1)
            scores, kept = scores.topk(min(count, scores.shape[1]))
            places = places.gather(1, kept)
        if not scores.shape[1]:
            raise InputError(f"{photos} holds no image that can be read.")
        return images, places, scores
