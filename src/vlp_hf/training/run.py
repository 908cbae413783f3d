"""Running a recipe."""

from collections.abc import Sized
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import transformers

from vlp_hf.evaluation import trained_rows
from vlp_hf.evaluation.rows import Rows, counting_truncation
from vlp_hf.tasks import TASKS
from vlp_hf.training.arguments import parse_settings, training_arguments
from vlp_hf.training.folder import RunFolder
from vlp_hf.training.job import Job
from vlp_hf.training.progress import TrainingBar
from vlp_hf.training.recipe import Recipe
from vlp_hf.training.tasks import detection, fusion
from vlp_hf.training.trainer import Trainer
from vlp_hf.utils import ranks
from vlp_hf.utils.sections import require_known
from vlp_hf.utils.writing import saving


def train(recipe: Recipe) -> dict[str, Any]:
    """Train, save and score a model. An interrupted run of the same recipe resumes from its last whole checkpoint."""
    check(recipe)
    args = training_arguments(recipe)
    folder = RunFolder(Path(args.output_dir), recipe)
    folder.check()
    transformers.set_seed(args.seed)
    job = _prepare(recipe, args)
    if job.main_score and args.metric_for_best_model and "metric_for_best_model" not in recipe.training:
        args.metric_for_best_model = job.main_score
    with ExitStack() as locks:

        def claim() -> Path | None:
            locks.enter_context(folder.locked())
            return folder.claim(_inputs(job, args), job.model.config.id2label)

        checkpoint = ranks.gather(lambda: claim() if args.should_save else None)[0]
        results = _run(job, recipe, args, checkpoint)
        if args.should_save:
            folder.finish(results)
    return results


def _inputs(job: Job, args: transformers.TrainingArguments) -> dict[str, Any]:
    """What gives a checkpoint's step its meaning, beside the recipe."""
    return {
        "training rows": job.train_dataset.digest() if isinstance(job.train_dataset, Rows) else None,
        "rows per step": args.train_batch_size * args.gradient_accumulation_steps * args.world_size,
    }


def _run(job: Job, recipe: Recipe, args: transformers.TrainingArguments, checkpoint: Path | None) -> dict[str, Any]:
    output_dir = Path(args.output_dir)
    trainer = Trainer(
        job.model,
        args,
        data_collator=job.collator,
        train_dataset=job.train_dataset,
        eval_dataset=job.eval_dataset,
        processing_class=job.processor,
        optimization=recipe.optimizer,
        sampler=job.sampler,
        score=job.score,
        max_unreadable=job.max_unreadable,
        recipe=recipe.described(),
    )
    for printer in (transformers.ProgressCallback, transformers.PrinterCallback):
        trainer.remove_callback(printer)
    trainer.add_callback(TrainingBar())
    with counting_truncation(job.train_dataset, job.processor, job.model.config) as truncated:
        outcome = trainer.train(resume_from_checkpoint=checkpoint)
    with saving(output_dir):
        trainer.save_model(_internal_call=True)  # before the evaluation, which may fail
        trainer.save_state()
    trained = job.train_dataset.dataset if isinstance(job.train_dataset, Rows) else None
    trained_rows.save_record(output_dir, trained, recipe.data, recipe.model.get("checkpoint"))
    results = {
        "output_dir": str(output_dir),
        "steps": outcome.global_step,
        "train_seconds": outcome.metrics["train_runtime"],
    }
    if isinstance(job.train_dataset, Sized):
        results["train_examples"] = len(job.train_dataset)
    results |= truncated
    last_log: dict[str, float] = next((entry for entry in reversed(trainer.state.log_history) if "loss" in entry), {})
    results |= {name: value for name, value in last_log.items() if "loss" in name}
    if trainer.unreadable.num_skipped:
        results["skipped_rows"] = trainer.unreadable.num_skipped
    if job.eval_dataset is not None:
        results |= trainer.evaluate()
        results["eval_examples"] = len(job.eval_dataset)
        if (count := trained_rows.count_trained(output_dir, job.eval_dataset.dataset)) is not None:
            results["eval_trained_on"] = count
    trainer.save_model()  # again, with its results and what evaluation has tuned; only this one is pushed
    return results


def check(recipe: Recipe) -> None:
    """Refuse the mistakes that show without loading any data or weights."""
    require_known([recipe.task], TASKS, "task")
    parse_settings(recipe)
    if recipe.task == "detection":
        detection.parse(recipe)
    else:
        fusion.parse(recipe)


def _prepare(recipe: Recipe, args: transformers.TrainingArguments) -> Job:
    if recipe.task != "detection":
        return fusion.prepare(recipe, args)
    with ranks.main_first():
        return detection.prepare(recipe, args)
