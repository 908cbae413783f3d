"""Each task's scores for a model on a data set."""

import random
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.utils.data import DataLoader
from tqdm.auto import tqdm

from vlp_hf import metrics
from vlp_hf.errors import InputError
from vlp_hf.pipelines.captioning import ImageCaptioningPipeline
from vlp_hf.pipelines.question_answering import VisualQuestionAnsweringPipeline
from vlp_hf.pipelines.scoring import score_all_pairs
from vlp_hf.processing.collators import MaskedLMCollator, PreTrainingCollator, VisualReasoningCollator
from vlp_hf.training.rows import Rows
from vlp_hf.training.trainer import named_losses

Scores = dict[str, float]


def score_vqa(model: Any, processor: Any, rows: Rows, batch_size: int) -> Scores:
    """The official VQA accuracy, overall and by answer type."""
    references = rows.column("answers")
    if not all(references):
        raise InputError("Some questions have no answers to score against. Choose a split that has them.")
    pipe = VisualQuestionAnsweringPipeline(model, processor, device=model.device)
    answers = [best["answer"] for (best,) in _progress(pipe(iter(rows), top_k=1, batch_size=batch_size), len(rows))]
    options = {"answer_types": rows.column("answer_type")}
    if "answer_scores" in rows.dataset.column_names:
        options["answer_scores"] = rows.column("answer_scores")
    return metrics.load("vqa_accuracy").compute(predictions=answers, references=references, **options)


def score_reasoning(model: Any, processor: Any, rows: Rows, batch_size: int) -> Scores:
    outputs = _outputs(model, VisualReasoningCollator(processor, model.config), rows, batch_size)
    verdicts = torch.cat([output.logits.argmax(1) for _, output in outputs]).tolist()
    references, identifiers = rows.column("label"), rows.column("identifier")
    return metrics.load("nlvr2").compute(predictions=verdicts, references=references, identifiers=identifiers)


def score_retrieval(model: Any, processor: Any, rows: Rows, batch_size: int) -> Scores:
    """Recall in both directions, with every caption scored against every image."""
    images, image_of_row = rows.distinct_images()
    scores = score_all_pairs(model, processor, images, rows.column("caption"), batch_size)
    return metrics.load("retrieval_recall").compute(predictions=scores, references=image_of_row)


def score_captioning(model: Any, processor: Any, rows: Rows, batch_size: int) -> Scores:
    """BLEU and CIDEr-D of five-beam captions."""
    images, image_of_row = rows.distinct_images()
    references: list[list[str]] = [[] for _ in range(len(images))]
    for image, caption in zip(image_of_row, rows.column("caption"), strict=True):
        references[image].append(caption)
    results = ImageCaptioningPipeline(model, processor, device=model.device)(iter(images), batch_size=batch_size)
    captions = [best["generated_text"] for (best,) in _progress(results, len(images))]
    bleu, cider = (
        metrics.load(name).compute(predictions=captions, references=references) for name in ("bleu", "cider_d")
    )
    return {"bleu_4": bleu["bleu_4"], **cider}


def score_masked_lm(model: Any, processor: Any, rows: Rows, batch_size: int) -> Scores:
    return _mean_losses(model, MaskedLMCollator(processor, model.config), rows, batch_size)


def score_pretraining(model: Any, processor: Any, rows: Rows, batch_size: int) -> Scores:
    return _mean_losses(model, PreTrainingCollator(processor, model.config, pool=rows), rows, batch_size)


def _mean_losses(model: Any, collator: Any, rows: Rows, batch_size: int) -> Scores:
    """Each loss and the matching accuracy, on the same masks and false pairs every time."""
    totals: Scores = defaultdict(float)
    with _fixed_draws():
        for batch, output in _outputs(model, collator, rows, batch_size):
            values = {"loss": output.loss, **named_losses(output)}
            if "match_loss" in values:
                values["match_accuracy"] = (output.match_logits.argmax(1) == batch["match_labels"]).float().mean()
            for name, value in values.items():
                totals[name] += value.item() * len(batch["labels"]) / len(rows)
    return dict(totals)


@torch.no_grad()
def _outputs(model: Any, collator: Any, rows: Any, batch_size: int) -> Iterator[tuple[dict[str, Any], Any]]:
    for batch in _progress(DataLoader(rows, batch_size, collate_fn=collator)):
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


def _progress(items: Iterable[Any], total: int | None = None) -> Iterable[Any]:
    return tqdm(items, "Evaluating", total, leave=False, disable=None)
