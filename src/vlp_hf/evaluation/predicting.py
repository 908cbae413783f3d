"""Running a model over a data set, for each task's metric. Processes share the work, and each gets all the results."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import Subset

from vlp_hf.evaluation.options import Evaluation
from vlp_hf.evaluation.predictions import AnswerPredictions, CaptionPredictions, MeanLosses, ReasoningPredictions
from vlp_hf.evaluation.rows import Rows
from vlp_hf.modeling.tasks.base import TaskModel
from vlp_hf.pipelines.captioning import ImageCaptioningPipeline
from vlp_hf.pipelines.question_answering import VisualQuestionAnsweringPipeline
from vlp_hf.processing.collators import Collator, MaskedLMCollator, PreTrainingCollator, VisualReasoningCollator
from vlp_hf.processing.processor import FusionProcessor
from vlp_hf.utils import ranks
from vlp_hf.utils.progress import progress
from vlp_hf.utils.seeds import seed_for, seeded


def predict_answers(model: TaskModel, processor: FusionProcessor, rows: Rows, options: Evaluation) -> AnswerPredictions:
    as_in_training: dict[str, Any] = {"truncation": True, "max_length": processor.max_length_for(model.config)}
    pipe = VisualQuestionAnsweringPipeline(model, processor, device=model.device, **as_in_training)

    def answer(share: Subset) -> Iterable[dict[str, Any]]:
        results = pipe(iter(share), top_k=1, batch_size=options.batch_size)
        return (best for (best,) in progress(results, "Answering", len(share)))

    best = ranks.map_shares(answer, rows)
    labels = list(model.config.id2label.values())
    return AnswerPredictions(rows, labels, [each["answer"] for each in best], [each["score"] for each in best])


def predict_reasoning(
    model: TaskModel, processor: FusionProcessor, rows: Rows, options: Evaluation
) -> ReasoningPredictions:
    collator = VisualReasoningCollator(processor, model.config)
    batches = map_batches(lambda _, output: output.logits.float().cpu(), model, collator, rows, options)
    scores, verdicts = torch.cat(batches).softmax(1).max(1)
    labels = ["False", "True"]
    return ReasoningPredictions(rows, labels, [labels[verdict] for verdict in verdicts.tolist()], scores.tolist())


def predict_captions(
    model: TaskModel, processor: FusionProcessor, rows: Rows, options: Evaluation
) -> CaptionPredictions:
    pipe = ImageCaptioningPipeline(model, processor, device=model.device)

    def caption(share: Subset) -> Iterable[str]:
        results = pipe(iter(share), batch_size=options.batch_size)
        return (best["generated_text"] for (best,) in progress(results, "Captioning", len(share)))

    return CaptionPredictions(rows, ranks.map_shares(caption, rows.distinct_images()[0]))


def masked_lm_losses(model: TaskModel, processor: FusionProcessor, rows: Rows, options: Evaluation) -> MeanLosses:
    return _mean_losses(model, MaskedLMCollator(processor, model.config), rows, options)


def pretraining_losses(model: TaskModel, processor: FusionProcessor, rows: Rows, options: Evaluation) -> MeanLosses:
    return _mean_losses(model, PreTrainingCollator(processor, model.config, pool=rows), rows, options)


def _mean_losses(model: TaskModel, collator: Collator, rows: Rows, options: Evaluation) -> MeanLosses:
    """Each loss and the matching accuracy, on the same masks and false pairs every time."""

    def measure(batch: dict[str, Tensor], output: Any) -> dict[str, tuple[float, int]]:
        means = {name: (output[name].item(), count) for name, count in model.count_targets(batch).items()}
        if "match_loss" in means:
            right = output.match_logits.argmax(1) == batch["match_labels"]
            means["match_accuracy"] = right.float().mean().item(), len(right)
        return means

    totals: dict[str, float] = defaultdict(float)
    counts = Counter[str]()
    for measured in map_batches(measure, model, collator, rows, options):
        for name, (mean, count) in measured.items():
            totals[name] += mean * count
            counts[name] += count
    means = {name: total / max(counts[name], 1) for name, total in totals.items()}
    return MeanLosses(rows, {"loss": sum(weight * means[name] for name, weight in model.loss_weights.items())} | means)


@torch.no_grad()
def map_batches(
    read: Callable[[dict[str, Tensor], Any], Any],
    model: TaskModel,
    collator: Callable[[list[Any]], dict[str, Tensor]],
    rows: Rows,
    options: Evaluation,
) -> list[Any]:
    """`read(batch, output)` for each batch. A batch's draws depend on its place alone."""

    def run(start: int) -> Any:
        with seeded(seed_for("evaluation", start)):
            batch = collator([rows[row] for row in range(len(rows))[start : start + options.batch_size]])
            batch = {name: tensor.to(model.device) for name, tensor in batch.items()}
            return read(batch, model(**batch))

    return ranks.map_shares(
        lambda starts: map(run, progress(starts, "Evaluating")), range(0, len(rows), options.batch_size)
    )
