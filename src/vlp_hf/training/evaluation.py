"""Running a model over a data set, for each task's metric."""

import random
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any, Literal

import pydantic
import torch
from torch.utils.data import DataLoader

from vlp_hf.errors import InputError
from vlp_hf.pipelines.captioning import ImageCaptioningPipeline
from vlp_hf.pipelines.embedders import embedder_for
from vlp_hf.pipelines.question_answering import VisualQuestionAnsweringPipeline
from vlp_hf.pipelines.scoring import progress, score_all_pairs, score_pairs, shortlist
from vlp_hf.processing.collators import MaskedLMCollator, PreTrainingCollator, VisualReasoningCollator
from vlp_hf.training.predictions import Answers, Captions, Losses, Rankings, TwoStageRankings, Verdicts
from vlp_hf.training.recipe import Section
from vlp_hf.training.rows import Rows
from vlp_hf.training.trainer import named_losses


class Evaluation(Section):
    batch_size: pydantic.PositiveInt = 64
    shortlist: pydantic.PositiveInt | None = None  # retrieval: re-rank this many; by default every pair is scored
    retriever: str | None = None  # retrieval: a CLIP-like model that makes the shortlist
    rerank_weight: Annotated[float, pydantic.Field(ge=0, le=1)] | Literal["tune"] | None = None  # or the model's
    folds: pydantic.PositiveInt = 1  # retrieval: 5 gives COCO's 1K protocol

    def check_split(self, split: str | None) -> None:
        if self.rerank_weight == "tune" and "test" in (split or "").lower():
            raise InputError(f"rerank_weight is tuned on validation data, not on {split}. Give it a value.")


def predict_answers(model: Any, processor: Any, rows: Rows, options: Evaluation) -> Answers:
    pipe = VisualQuestionAnsweringPipeline(model, processor, device=model.device)
    results = progress(pipe(iter(rows), top_k=1, batch_size=options.batch_size), "Answering", len(rows))
    return Answers(rows, [best["answer"] for (best,) in results])


def predict_verdicts(model: Any, processor: Any, rows: Rows, options: Evaluation) -> Verdicts:
    outputs = _outputs(model, VisualReasoningCollator(processor, model.config), rows, options)
    return Verdicts(rows, torch.cat([output.logits.argmax(1) for _, output in outputs]).tolist())


def predict_rankings(model: Any, processor: Any, rows: Rows, options: Evaluation) -> Rankings | TwoStageRankings:
    (images, _), captions = rows.distinct_images(), rows.column("caption")
    if options.shortlist is None and options.retriever is None:
        scores = score_all_pairs(model, processor, images, captions, options.batch_size)
        return Rankings(rows, scores, options.folds)
    if options.folds > 1:
        raise InputError("Folds need every pair's score. Drop either folds or the shortlist.")
    embedder, size = embedder_for(model, processor, options.retriever), options.shortlist or 16
    # A retriever reads pixels, not regions.
    image_vectors = embedder.embed_images(
        images if options.retriever is None else Rows(rows.dataset).distinct_images()[0]
    )
    text_vectors = embedder.embed_texts(captions, options.batch_size)
    with torch.autocast("cpu", enabled=False):
        similarities = text_vectors @ image_vectors.T / embedder.temperature
    wanted = shortlist(similarities, size, 0) | shortlist(similarities, size, 1)
    scores = score_pairs(model, processor, images, captions, wanted, options.batch_size)
    rankings = TwoStageRankings(rows, scores, similarities, size, model.config.rerank_weight)
    if options.rerank_weight == "tune":
        rankings.rerank_weight = model.config.rerank_weight = rankings.best_rerank_weight()
    elif options.rerank_weight is not None:
        rankings.rerank_weight = options.rerank_weight
    return rankings


def predict_captions(model: Any, processor: Any, rows: Rows, options: Evaluation) -> Captions:
    images, _ = rows.distinct_images()
    results = ImageCaptioningPipeline(model, processor, device=model.device)(
        iter(images), batch_size=options.batch_size
    )
    return Captions(rows, [best["generated_text"] for (best,) in progress(results, "Captioning", len(images))])


def masked_lm_losses(model: Any, processor: Any, rows: Rows, options: Evaluation) -> Losses:
    return _mean_losses(model, MaskedLMCollator(processor, model.config), rows, options)


def pretraining_losses(model: Any, processor: Any, rows: Rows, options: Evaluation) -> Losses:
    return _mean_losses(model, PreTrainingCollator(processor, model.config, pool=rows), rows, options)


def _mean_losses(model: Any, collator: Any, rows: Rows, options: Evaluation) -> Losses:
    """Each loss and the matching accuracy, on the same masks and false pairs every time."""
    totals: dict[str, float] = defaultdict(float)
    with _fixed_draws():
        for batch, output in _outputs(model, collator, rows, options):
            values = {"loss": output.loss, **named_losses(output)}
            if "match_loss" in values:
                values["match_accuracy"] = (output.match_logits.argmax(1) == batch["match_labels"]).float().mean()
            for name, value in values.items():
                totals[name] += value.item() * len(batch["labels"]) / len(rows)
    return Losses(rows, dict(totals))


@torch.no_grad()
def _outputs(model: Any, collator: Any, rows: Any, options: Evaluation) -> Iterator[tuple[dict[str, Any], Any]]:
    for batch in progress(DataLoader(rows, options.batch_size, collate_fn=collator), "Evaluating"):
        batch = {name: tensor.to(model.device) for name, tensor in batch.items()}
        yield batch, model(**batch)


@contextmanager
def _fixed_draws() -> Iterator[None]:
    state = random.getstate()
    random.seed(0)
    try:
        yield
    finally:
        random.setstate(state)
