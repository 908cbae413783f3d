"""Scoring a saved model."""

from os import PathLike
from pathlib import Path
from typing import Any

import torch

from vlp_hf import zoo
from vlp_hf.data import load_dataset
from vlp_hf.errors import InputError
from vlp_hf.training.evaluation import Evaluation
from vlp_hf.training.predictions import Scores
from vlp_hf.training.rows import Rows, with_regions
from vlp_hf.training.tasks.fusion import TASKS


def evaluate(
    name_or_path: str | PathLike[str],
    source: Any,
    task: str | None = None,
    split: str | None = None,
    *,
    max_images: int | None = None,
    dtype: str = "auto",
    submission: str | PathLike[str] | None = None,
    gqa: bool = False,
    data_options: dict[str, Any] | None = None,
    **settings: Any,
) -> Scores:
    """Score a model on a data set, with 95% intervals.

    Args:
        source, split, data_options: as for `load_dataset`. The default split is validation, or the only one.
        task: by default the model's own. "retrieval" scores a pretrained model zero-shot.
        submission: a new file for the predictions, in the task's official format, or with `gqa` in GQA's.
        settings: those of a recipe's `evaluation` section.
    """
    options = Evaluation.parse(settings, "evaluation")
    options.check_split(split)
    if submission is not None and (Path(submission).exists() or not Path(submission).parent.is_dir()):
        raise InputError(f"The submission {submission} must be a new file in a folder that exists.")
    model, processor = zoo.load(name_or_path, task, dtype=dtype)
    if model.task not in TASKS:
        raise InputError(f"{name_or_path} has no head to evaluate. Fine-tune it first.")
    if submission is not None and model.task not in ("vqa", "reasoning", "captioning"):
        raise InputError(f"The task {model.task} has no submission file.")
    zoo.require_trained(model)
    model.to(torch.accelerator.current_accelerator(check_available=True) or "cpu")

    dataset = load_dataset(source, TASKS[model.task].data_task, split, **data_options or {})
    if isinstance(dataset, dict):
        if "validation" not in dataset:
            raise InputError(f"{source} has the splits {', '.join(dataset)}. Choose one with --split.")
        dataset = dataset["validation"]
    rows = with_regions(Rows(dataset).of_first_images(max_images), processor, None, model.device)
    predictions = TASKS[model.task].predict(model, processor, rows, options)
    results: Scores = {"examples": len(rows)}
    if submission is not None:
        predictions.write_submission(Path(submission), gqa)
        results["submission"] = str(submission)
    if submission is None or predictions.has_references:
        results |= predictions.scores(intervals=True)
    return results
