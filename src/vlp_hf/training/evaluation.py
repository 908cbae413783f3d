"""Running a model over a data set, for each task's metric. Processes share the work, and each gets all the results."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from typing import Annotated, Any, Literal

import pydantic
import torch
from torch import Tensor

from vlp_hf.errors import InputError
from vlp_hf.pipelines.captioning import ImageCaptioningPipeline
from vlp_hf.pipelines.question_answering import VisualQuestionAnsweringPipeline
from vlp_hf.pipelines.scoring import progress
from vlp_hf.processing.collators import MaskedLMCollator, PreTrainingCollator, VisualReasoningCollator
from vlp_hf.training import ranks
from vlp_hf.training.predictions import Answers, Captions, Losses, Verdicts
from vlp_hf.training.recipe import Section
from vlp_hf.training.rows import Rows
from vlp_hf.training.seeds import seed_for, seeded


class Evaluation(Section):
    batch_size: pydantic.PositiveInt = 64
    shortlist: pydantic.PositiveInt | None = (
        None  # retrieval: re-rank this many; by default all, or 16 after a dual encoder
    )
    retriever: str | None = None  # retrieval: a CLIP-like model that makes the shortlist
    rerank_weight: Annotated[float, pydantic.Field(ge=0, le=1)] | Literal["tune"] | None = None  # or the model's
    folds: pydantic.PositiveInt = 1  # retrieval: 5 gives COCO's 1K protocol

    def check_task(self, task: str) -> None:
        given = self.model_dump(exclude_defaults=True)
        if task != "retrieval" and (name := next((name for name in given if name != "batch_size"), None)):
            raise InputError(f"{name} is for retrieval, and has no effect on {task}. Remove it.")

    def check_split(self, split: str | None) -> None:
        if self.rerank_weight == "tune" and "test" in (split or "").lower():
            raise InputError(f"rerank_weight is tuned on validation data, not on {split}. Give it a value.")


def predict_answers(model: Any, processor: Any, rows: Rows, options: Evaluation) -> Answers:
    as_in_training = {"truncation": True, "max_length": processor.max_length_for(model.config)}
    pipe = VisualQuestionAnsweringPipeline(model, processor, device=model.device, **as_in_training)

    def answer(share: Any) -> Iterable[dict[str, Any]]:
        results = pipe(iter(share), top_k=1, batch_size=options.batch_size)
        return (best for (best,) in progress(results, "Answering", len(share)))

    best = ranks.map_shares(answer, rows)
    labels = list(model.config.id2label.values())
    return Answers(rows, labels, [each["answer"] for each in best], [each["score"] for each in best])


def predict_verdicts(model: Any, processor: Any, rows: Rows, options: Evaluation) -> Verdicts:
    collator = VisualReasoningCollator(processor, model.config)
    batches = _map_batches(lambda _, output: output.logits.float().cpu(), model, collator, rows, options)
    scores, verdicts = torch.cat(batches).softmax(1).max(1)
    labels = ["False", "True"]
    return Verdicts(rows, labels, [labels[verdict] for verdict in verdicts.tolist()], scores.tolist())


def predict_captions(model: Any, processor: Any, rows: Rows, options: Evaluation) -> Captions:
    pipe = ImageCaptioningPipeline(model, processor, device=model.device)

    def caption(share: Any) -> Iterable[str]:
        results = pipe(iter(share), batch_size=options.batch_size)
        return (best["generated_text"] for (best,) in progress(results, "Captioning", len(share)))

    return Captions(rows, ranks.map_shares(caption, rows.distinct_images()[0]))


def masked_lm_losses(model: Any, processor: Any, rows: Rows, options: Evaluation) -> Losses:
    return _mean_losses(model, MaskedLMCollator(processor, model.config), rows, options)


def pretraining_losses(model: Any, processor: Any, rows: Rows, options: Evaluation) -> Losses:
    return _mean_losses(model, PreTrainingCollator(processor, model.config, pool=rows), rows, options)


def _mean_losses(model: Any, collator: Any, rows: Rows, options: Evaluation) -> Losses:
    """Each loss and the matching accuracy, on the same masks and false pairs every time."""

    def measure(batch: dict[str, Tensor], output: Any) -> dict[str, tuple[float, int]]:
        means = {name: (output[name].item(), count) for name, count in model.count_targets(batch).items()}
        if "match_loss" in means:
            right = output.match_logits.argmax(1) == batch["match_labels"]
            means["match_accuracy"] = right.float().mean().item(), len(right)
        return means

    totals: dict[str, float] = defaultdict(float)
    counts = Counter[str]()
    for measured in _map_batches(measure, model, collator, rows, options):
        for name, (mean, count) in measured.items():
            totals[name] += mean * count
            counts[name] += count
    means = {name: total / max(counts[name], 1) for name, total in totals.items()}
    return Losses(rows, {"loss": sum(weight * means[name] for name, weight in model.loss_weights.items())} | means)


@torch.no_grad()
def _map_batches(
    read: Callable[[dict[str, Tensor], Any], Any], model: Any, collator: Any, rows: Rows, options: Evaluation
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
