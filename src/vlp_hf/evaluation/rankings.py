"""Retrieval's scores: from every pair, or in two stages, which never holds a captions-by-images matrix."""

from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor
from transformers import PreTrainedModel, ProcessorMixin

from vlp_hf import metrics
from vlp_hf.errors import InputError
from vlp_hf.evaluation.options import Evaluation
from vlp_hf.evaluation.predictions import Predictions, Scores
from vlp_hf.evaluation.rows import Rows
from vlp_hf.metrics.retrieval_recall import recalls_of_ranks
from vlp_hf.modeling.contrastive import Calibration
from vlp_hf.modeling.feature_cache import remembering_features
from vlp_hf.modeling.pretrained import is_fusion_model
from vlp_hf.search.embedders import embedder_for
from vlp_hf.search.reranking import DEFAULT_SHORTLIST, Shortlists, logit_blocks, own_rerank_weight, refuse_reranking
from vlp_hf.search.scoring import score_all_pairs, score_pairs
from vlp_hf.utils import ranks


@dataclass
class Rankings(Predictions):
    pair_scores: Tensor  # (captions, images)
    folds: int = 1

    def scores(self, intervals: bool = False) -> Scores:
        references, metric = self.rows.distinct_images()[1], metrics.load("retrieval_recall")
        return metric.compute(
            predictions=self.pair_scores, references=references, folds=self.folds, intervals=intervals
        )


@dataclass
class GradedShortlists:
    """The shortlists of one direction, and where the right candidates are. A tie counts against the right one."""

    shortlists: Shortlists
    right: Tensor  # (queries, shortlist)
    unlisted_ahead: Tensor  # (queries,): the wrong ones outside the shortlist that are ahead of every right one

    @classmethod
    def of(
        cls, queries: Tensor, query_images: Tensor, items: Tensor, item_images: Tensor, size: int, scale: Calibration
    ) -> Self:
        """From unit vectors, and the image that each belongs to."""
        shortlists = Shortlists.of(queries, items, size, scale)
        unlisted = torch.empty(len(queries), dtype=torch.long)
        for rows, logits in logit_blocks(queries, items, scale):
            ahead = _wrong_ahead(logits, query_images[rows, None] == item_images)
            unlisted[rows] = ahead.sum(1) - ahead.gather(1, shortlists.candidates[rows]).sum(1)
        return cls(shortlists, query_images[:, None] == item_images[shortlists.candidates], unlisted)

    def num_wrong_ahead(self, rerank_weight: float) -> Tensor:
        """`(queries,)`, once the shortlists are re-ranked."""
        return _wrong_ahead(self.shortlists.scores(rerank_weight), self.right).sum(1) + self.unlisted_ahead


@dataclass
class TwoStageRankings(Predictions):
    of_captions: GradedShortlists
    of_images: GradedShortlists
    rerank_weight: float

    def scores(self, intervals: bool = False) -> Scores:
        return self._scores_with(self.rerank_weight, intervals) | {"rerank_weight": self.rerank_weight}

    def best_rerank_weight(self) -> float:
        """The weight, in tenths, with the highest sum of recalls. Choose it on validation data."""
        return max((tenths / 10 for tenths in range(11)), key=lambda weight: sum(self._scores_with(weight).values()))

    def _scores_with(self, weight: float, intervals: bool = False) -> Scores:
        to_image, to_text = (each.num_wrong_ahead(weight).numpy() for each in (self.of_captions, self.of_images))
        return recalls_of_ranks(to_image, to_text, self.rows.distinct_images()[1], intervals)


def predict_rankings(
    model: PreTrainedModel, processor: ProcessorMixin, rows: Rows, options: Evaluation
) -> Rankings | TwoStageRankings:
    """A model that starts from a dual encoder is scored in two stages by default, as it searches."""
    if not is_fusion_model(model):
        refuse_reranking(shortlist=options.shortlist, retriever=options.retriever, rerank_weight=options.rerank_weight)
    elif options.shortlist is None and options.retriever is None and options.rerank_weight != 0:
        if options.folds > 1 or model.config.dual_encoder is None:
            return _rank_every_pair(model, processor, rows, options)
    elif options.folds > 1:
        raise InputError("Folds need every pair's score. Drop either folds or the shortlist.")
    with remembering_features():
        return _rank_in_two_stages(model, processor, rows, options)


def _rank_every_pair(model: PreTrainedModel, processor: ProcessorMixin, rows: Rows, options: Evaluation) -> Rankings:
    (images, _), captions = rows.distinct_images(), rows.column("caption")
    columns = ranks.share_out(
        lambda some: score_all_pairs(model, processor, some, captions, options.batch_size), images
    )
    return Rankings(rows, torch.cat(columns, 1), options.folds)


def _rank_in_two_stages(
    model: PreTrainedModel, processor: ProcessorMixin, rows: Rows, options: Evaluation
) -> Rankings | TwoStageRankings:
    (images, image_places), captions = rows.distinct_images(), rows.column("caption")
    embedder, size = embedder_for(model, processor, options.retriever), options.shortlist or DEFAULT_SHORTLIST
    pictures = images if options.retriever is None else Rows(rows.dataset).distinct_images()[0]  # not regions
    image_vectors = torch.cat(ranks.share_out(embedder.embed_images, pictures))
    text_vectors = torch.cat(ranks.share_out(lambda some: embedder.embed_texts(some, options.batch_size), captions))
    if options.folds > 1:
        return Rankings(rows, text_vectors @ image_vectors.T, options.folds)

    texts, photos = (text_vectors, torch.tensor(image_places)), (image_vectors, torch.arange(len(images)))
    of_captions = GradedShortlists.of(*texts, *photos, size, embedder.calibration)
    of_images = GradedShortlists.of(*photos, *texts, size, embedder.calibration)
    rankings = TwoStageRankings(rows, of_captions, of_images, 0.0)
    weight = own_rerank_weight(model) if options.rerank_weight is None else options.rerank_weight
    if weight != 0:
        _score_shortlists(model, processor, rankings, options.batch_size)
    if weight == "tune":
        weight = model.config.rerank_weight = rankings.best_rerank_weight()
    rankings.rerank_weight = weight
    return rankings


def _score_shortlists(
    model: PreTrainedModel, processor: ProcessorMixin, rankings: TwoStageRankings, batch_size: int
) -> None:
    """Give both directions their fusion scores. Each process takes the pairs of its share of the images."""
    (images, _), captions = rankings.rows.distinct_images(), rankings.rows.column("caption")
    of_captions, of_images = rankings.of_captions.shortlists, rankings.of_images.shortlists
    to_image, to_text = of_captions.candidates, of_images.candidates
    caption_index = torch.cat([torch.arange(len(captions)).repeat_interleave(to_image.shape[1]), to_text.flatten()])
    image_index = torch.cat([to_image.flatten(), torch.arange(len(images)).repeat_interleave(to_text.shape[1])])

    def score(share: Any) -> Tensor:
        first, own = share.indices.start, (image_index >= share.indices.start) & (image_index < share.indices.stop)
        scores = score_pairs(
            model, processor, share, captions, caption_index[own], image_index[own] - first, batch_size
        )
        return torch.zeros(len(own)).masked_scatter(own, scores)

    fused = torch.stack(ranks.share_out(score, images)).sum(0)
    if fused.isnan().any():
        raise InputError("The model's scores hold NaN, so nothing can be ranked.")
    of_captions.fused = fused[: to_image.numel()].view_as(to_image)
    of_images.fused = fused[to_image.numel() :].view_as(to_text)


def _wrong_ahead(scores: Tensor, right: Tensor) -> Tensor:
    """Which wrong candidates score at least as high as each query's best right one: all, where it has none."""
    best_right = scores.masked_fill(~right, -torch.inf).amax(1, keepdim=True)
    return (scores >= best_right) & ~right
