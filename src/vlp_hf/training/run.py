"""Running a recipe."""

from collections.abc import Sized
from pathlib import Path
from typing import Any

import transformers

from vlp_hf.training import folder, ranks
from vlp_hf.training.arguments import parse_settings, training_arguments
from vlp_hf.training.job import Job
from vlp_hf.training.recipe import Recipe, require_known
from vlp_hf.training.tasks import detection, fusion
from vlp_hf.training.trainer import Trainer


def train(recipe: Recipe) -> dict[str, Any]:
    """Train, save and score a model. An interrupted run of the same recipe resumes from its last whole checkpoint."""
    check(recipe)
    args, output_dir = training_arguments(recipe), Path(recipe.output_dir)
    checkpoint = folder.resume_point(recipe)
    transformers.set_seed(args.seed)
    job = _prepare(recipe, args)
    ranks.gather(lambda: folder.claim(recipe) if args.should_save else None)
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
    outcome = trainer.train(resume_from_checkpoint=checkpoint)
    with folder.saving(output_dir):
        trainer.save_model(_internal_call=True)  # before the evaluation, which may fail
        trainer.save_state()
    results = {
        "output_dir": str(output_dir),
        "steps": outcome.global_step,
        "train_seconds": outcome.metrics["train_runtime"],
    }
    if isinstance(job.train_dataset, Sized):
        results["train_examples"] = len(job.train_dataset)
    last_log: dict[str, float] = next((entry for entry in reversed(trainer.state.log_history) if "loss" in entry), {})
    results |= {name: value for name, value in last_log.items() if "loss" in name}
    if trainer.unreadable.num_skipped:
        results["skipped_rows"] = trainer.unreadable.num_skipped
    if job.eval_dataset is not None:
        results |= trainer.evaluate()
    trainer.save_model()  # again, with its results and what evaluation has tuned; only this one is pushed
    if args.should_save:
        with folder.saving(output_dir):
            folder.finish(output_dir, results)
    return results


def check(recipe: Recipe) -> None:
    """Refuse the mistakes that show without loading any data or weights."""
    require_known([recipe.task], [*fusion.TASKS, "detection"], "task")
    parse_settings(recipe)
    (fusion if recipe.task in fusion.TASKS else detection).parse(recipe)


def _prepare(recipe: Recipe, args: transformers.TrainingArguments) -> Job:
    if recipe.task in fusion.TASKS:
        return fusion.prepare(recipe, args)
    with ranks.main_first():
        return detection.prepare(recipe, args)
