"""Running a recipe."""

import importlib
import json
import shutil
from pathlib import Path
from typing import Any

import transformers
import yaml
from transformers.trainer_utils import get_last_checkpoint

from vlp_hf.errors import InputError
from vlp_hf.training.arguments import training_arguments
from vlp_hf.training.recipe import Recipe, require_known
from vlp_hf.training.tasks import fusion
from vlp_hf.training.trainer import Trainer

RECIPE_FILE, RESULTS_FILE = "training_recipe.yaml", "results.json"


def train(recipe: Recipe) -> dict[str, Any]:
    """Train, save and score a model. An interrupted run of the same recipe resumes from its last checkpoint."""
    args = training_arguments(recipe)
    folder = Path(recipe.output_dir)
    checkpoint = _resume_point(recipe, folder)
    transformers.set_seed(args.seed)
    with args.main_process_first(desc="preparing the data"):
        job = _task(recipe.task).prepare(recipe, args)
    if args.should_save:
        _claim(recipe, folder)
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
    )
    outcome = trainer.train(resume_from_checkpoint=checkpoint)
    trainer.save_model()
    trainer.save_state()
    results = {
        "output_dir": str(folder),
        "steps": outcome.global_step,
        "train_seconds": outcome.metrics["train_runtime"],
    }
    last_log: dict[str, float] = next((entry for entry in reversed(trainer.state.log_history) if "loss" in entry), {})
    results |= {name: value for name, value in last_log.items() if "loss" in name}
    if job.eval_dataset is not None:
        results |= trainer.evaluate()
    if args.should_save:
        job.model.config.save_pretrained(folder)  # evaluation may have tuned it
        (folder / RESULTS_FILE).write_text(json.dumps(results, indent=2))
    return results


def _task(name: str) -> Any:
    """The module whose `prepare(recipe, args)` gives the task's `Job`."""
    require_known([name], [*fusion.TASKS, "detection"], "task")
    return fusion if name in fusion.TASKS else importlib.import_module(f"vlp_hf.training.tasks.{name}")


def _described(recipe: Recipe) -> dict[str, Any]:
    return recipe.model_dump(mode="json", exclude={"overwrite"}, exclude_defaults=True)


def _resume_point(recipe: Recipe, folder: Path) -> str | None:
    """The checkpoint to go on from, if any. Refuses a folder that holds anything else."""
    contents = {path.name for path in folder.iterdir()} if folder.is_dir() else set()
    if recipe.overwrite or contents <= {RECIPE_FILE}:
        return None
    unfinished = RECIPE_FILE in contents and RESULTS_FILE not in contents
    if unfinished and yaml.safe_load((folder / RECIPE_FILE).read_bytes()) == _described(recipe):
        return get_last_checkpoint(str(folder))
    raise InputError(f"{folder} holds a finished run or other files. Choose another output_dir, or add overwrite=true.")


def _claim(recipe: Recipe, folder: Path) -> None:
    if recipe.overwrite and (folder / RECIPE_FILE).is_file():
        (folder / RESULTS_FILE).unlink(missing_ok=True)
        for checkpoint in folder.glob("checkpoint-*"):
            shutil.rmtree(checkpoint)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / RECIPE_FILE).write_text(yaml.safe_dump(_described(recipe), sort_keys=False))
