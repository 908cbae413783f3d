"""Scoring a saved model."""

from os import PathLike
from pathlib import Path
from typing import Any

from transformers import PreTrainedModel

from vlp_hf import zoo
from vlp_hf.data.spreadsheets import require_new_file, require_room
from vlp_hf.errors import InputError, require_choice
from vlp_hf.evaluation import detections, mistakes
from vlp_hf.evaluation.options import Evaluation
from vlp_hf.evaluation.predictions import LabelPredictions, Scores
from vlp_hf.evaluation.rows import Rows, counting_truncation, load_evaluation_set, with_regions
from vlp_hf.evaluation.trained_rows import count_trained, data_options_for
from vlp_hf.modeling.feature_cache import remembering_features
from vlp_hf.modeling.pretrained import is_fusion_model
from vlp_hf.modeling.speedups import optimized
from vlp_hf.tasks import TASKS
from vlp_hf.utils import ranks


def evaluate(
    name_or_path: str | PathLike[str],
    source: Any,
    task: str | None = None,
    split: str | None = None,
    *,
    max_images: int | None = None,
    dtype: str = "auto",
    optimize: str | None = None,
    submission: str | PathLike[str] | None = None,
    gqa: bool = False,
    predictions: str | PathLike[str] | None = None,
    report: str | PathLike[str] | None = None,
    wrong_images: bool = False,
    data_options: dict[str, Any] | None = None,
    **settings: Any,
) -> Scores:
    """Score a model on a data set; all but a detector with 95% intervals. Under torchrun, the processes share the work.

    Args:
        source, split, data_options: as for `load_dataset`. The default split is validation, or the only one.
        task: by default the model's own. "retrieval" scores a pretrained model zero-shot.
        optimize: speed-ups, as for a pipeline, to measure what they cost.
        submission: a new file for the predictions, in the task's official format, or with `gqa` in GQA's.
        predictions: a new .csv, .jsonl or .xlsx file for each row with its prediction, and whether it was right.
        report: a new .html file for the commonest confusions and the worst mistakes.
        wrong_images: for VQA, also score each question with another image, which shows how much the model looks.
        settings: those of a recipe's `evaluation` section.
    """
    options = Evaluation.parse(settings, "evaluation")
    options.check_split(split)
    if submission is not None and (Path(submission).exists() or not Path(submission).parent.is_dir()):
        raise InputError(f"The submission {submission} must be a new file in a folder that exists.")
    if predictions is not None:
        require_new_file(Path(predictions))
    if report is not None:
        require_new_file(Path(report), [".html"])
    checkpoint = zoo.fetch_checkpoint(name_or_path, {})
    if (task := task or zoo.task_of(checkpoint)) is None:
        raise InputError(f"{name_or_path} has no head to evaluate. Fine-tune it first.")
    require_choice("task", task, TASKS)
    if (predictions or report) and not TASKS[task].grades_rows:
        graded = ", ".join(each.name for each in TASKS.values() if each.grades_rows)
        raise InputError(f"--predictions and --report are for {graded}, whose rows are right or wrong.")
    if zoo.task_of(checkpoint) == "detection":
        if submission is not None or optimize or task != "detection":
            raise InputError(f"{name_or_path} is a detector, which has no other task, speed-up or submission file.")
        given = options.model_dump(exclude_defaults=True) | {"dtype": dtype != "auto", "wrong_images": wrong_images}
        if idle := [name for name, value in given.items() if value]:
            raise InputError(f"{name_or_path} is a detector, on which {idle[0]} has no effect.")
        return detections.evaluate(str(name_or_path), source, split, max_images, **data_options or {})
    if submission is not None and not TASKS[task].has_submission:
        raise InputError(f"The task {task} has no submission file.")
    if gqa and (submission is None or task != "vqa"):
        raise InputError("gqa is the format of a VQA model's submission file, and has no other effect.")
    options.check_task(task)
    if wrong_images and task != "vqa":
        raise InputError(f"--wrong-images is for vqa, not {task}.")
    model, processor = zoo.load(checkpoint, task, dtype=dtype)
    model = _ready_to_score(model.to(ranks.join()), options, optimize)

    data_options = data_options_for(name_or_path, source, data_options or {})
    dataset = load_evaluation_set(source, TASKS[task].data_task, split, data_options)
    rows = with_regions(Rows(dataset).of_first_images(max_images), processor, None, model.device)
    if predictions is not None:
        require_room(Path(predictions), len(rows))
    targets = {"answers", "labels"}.intersection(rows.dataset.column_names)
    if report is not None and any(not any(rows.column(name)) for name in targets):
        raise InputError("These rows have no answers or labels, so there are no mistakes to report. Use --predictions.")
    with remembering_features(), counting_truncation(rows, processor, model.config) as truncated:
        predicted = TASKS[task].predict(model, processor, rows, options)
        misled = TASKS[task].predict(model, processor, rows.with_wrong_images(), options) if wrong_images else None

    results: Scores = {"examples": len(rows), **truncated}
    if (count := count_trained(name_or_path, rows.dataset)) is not None:
        results["trained_on"] = count
    is_main = ranks.rank() == 0
    if submission is not None and is_main:
        predicted.write_submission(Path(submission), gqa)
    if predictions is not None and isinstance(predicted, LabelPredictions) and is_main:
        mistakes.write_predictions(Path(predictions), predicted)
    if predicted.has_references or not (submission or predictions):
        results |= predicted.scores(intervals=True) | predicted.baselines()
    if misled is not None:
        scores = misled.scores(intervals=True)
        results |= {f"accuracy_with_wrong_images{part}": scores[f"accuracy{part}"] for part in ("", "_interval")}
    if report is not None and isinstance(predicted, LabelPredictions) and is_main:
        data = " ".join(filter(None, [_short_name(source), split and f"({split})"]))
        mistakes.write_report(Path(report), predicted, results, _short_name(name_or_path), data)
    files = {"submission": submission, "predictions": predictions, "report": report}
    return results | {name: str(path) for name, path in files.items() if path is not None}


def _ready_to_score(model: PreTrainedModel, options: Evaluation, optimize: str | None) -> PreTrainedModel:
    if not is_fusion_model(model):
        if optimize:
            raise InputError("--optimize speeds up fusion models only. For a dual encoder, try --dtype bfloat16.")
        return model
    embeddings_alone = model.task == "retrieval" and options.rerank_weight == 0 and model.contrastive_head is not None
    zoo.require_trained(model, unused=("rank_head.", "pooler.") if embeddings_alone else ())
    return optimized(model, optimize)


def _short_name(source: Any) -> str:
    """For a page that may be passed on, which should not show the user's folders."""
    return Path(source).resolve().name if isinstance(source, str | PathLike) else "the data set"
