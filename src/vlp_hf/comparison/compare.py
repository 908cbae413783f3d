"""Running a study, or scoring saved models, and reporting on it."""

import contextlib
import multiprocessing
import platform
import sys
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import torch
import transformers

from vlp_hf import zoo
from vlp_hf.checkpoints import open_checkpoint
from vlp_hf.comparison import costs, report
from vlp_hf.comparison.results import Comparison, Entry
from vlp_hf.comparison.runs import Planner, Trial, scoring_for
from vlp_hf.comparison.study import SCORED_TASKS, Study
from vlp_hf.errors import InputError
from vlp_hf.evaluation.rows import Rows, load_evaluation_set
from vlp_hf.evaluation.trained_rows import data_options_for
from vlp_hf.processing.collators import text_of
from vlp_hf.tasks import TASKS
from vlp_hf.training import evaluate
from vlp_hf.utils import ranks


def run_study(study: Study, output: str | PathLike[str] = "vlp-compare", jobs: int = 1) -> dict[str, Any]:
    """Train and score what `output` lacks, in `jobs` processes, and write the report there.

    Returns the figures, the `table` of scores, and the paths of the `report`, its `json` file and its `plot`.
    """
    output, device = Path(output), ranks.join()
    report.require_own_files(output, study.name)
    if jobs > 1 and ranks.count() > 1:
        raise InputError("Under torchrun, the processes train each run together. Drop --jobs.")
    planner = Planner(study, output)
    trials = planner.trials()
    ready_models = planner.ready_models(trials)
    # Loaded first, so that a missing split does not show only after the training.
    scorings = {_scoring_key(trial): trial for trial in trials}
    examples = {key: _first_example(trial.run.recipe.task, trial.scoring) for key, trial in scorings.items()}
    entries: dict[str, Entry] = defaultdict(Entry)
    for trial, scores in zip(trials, _score_all(trials, jobs), strict=True):
        entries[trial.variation].add(trial.run.recipe.task, str(trial.run.folder), scores)
    for ready in ready_models:
        entries[ready.name].add(ready.beside.run.recipe.task, ready.model, ready.score())
    if ranks.rank() > 0:
        return {}
    timed: dict[str, tuple[str | Path, Trial]] = {ready.name: (ready.model, ready.beside) for ready in ready_models}
    for trial in trials:
        timed.setdefault(trial.variation, (trial.run.folder, trial))
    for name, (model, trial) in timed.items():
        entries[name].costs = _costs(model, None, examples[_scoring_key(trial)], device)
    full_size = costs.full_size_costs(device) if study.full_size_costs else {}
    title = study.title or study.name
    comparison = Comparison(title, dict(entries), _hardware(device), study.seeds, full_size, study.published)
    return comparison.to_dict() | report.write_report(comparison, output, study.name)


def compare_models(
    names: Sequence[str], source: Any, output: str | PathLike[str] = "vlp-compare", **scoring: Any
) -> dict[str, Any]:
    """As `run_study`, for saved models on one data set. `scoring` takes the arguments of `evaluate`."""
    report.require_own_files(Path(output), "models")
    tasks = {name: scoring.get("task") or zoo.task_of(open_checkpoint(name)) for name in names}
    if name := next((name for name, task in tasks.items() if task not in SCORED_TASKS), None):
        raise InputError(f"{name} has no head for {', '.join(SCORED_TASKS)}. Fine-tune it, or add --task retrieval.")
    device, scoring = ranks.join(), scoring | {"source": source}
    entries = {name: Entry() for name in names}
    for name, entry in entries.items():
        own = dict(scoring_for(name, scoring))
        if tasks[name] != "retrieval" and "retrieval" in tasks.values():  # it is meant for the others
            own.pop("shortlist", None)
        entry.add(str(tasks[name]), name, evaluate(name, **own))
        options = data_options_for(name, source, scoring.get("data_options") or {})
        # All processes load the example together, and one is timed alone.
        example = _first_example(str(tasks[name]), scoring | {"data_options": options})
        if ranks.rank() == 0:
            entry.costs = _costs(name, scoring.get("task"), example, device)
    comparison = Comparison("Saved models", entries, _hardware(device))
    return comparison.to_dict() | report.write_report(comparison, Path(output), "models") if ranks.rank() == 0 else {}


def _score_all(trials: list[Trial], jobs: int) -> list[dict[str, Any]]:
    if jobs == 1:
        return [trial.score(progress_bar=True) for trial in trials]
    # The trials of one variation and seed share their first stages, so they go to one process.
    groups = defaultdict(list)
    for trial in trials:
        groups[trial.seed, trial.variation].append(trial)
    with ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn")) as pool:
        num_threads = max(torch.get_num_threads() // jobs, 1)
        work = partial(_score_quietly, num_threads=num_threads, verbosity=transformers.logging.get_verbosity())
        return [scores for group in pool.map(work, groups.values()) for scores in group]


def _score_quietly(trials: list[Trial], num_threads: int, verbosity: int) -> list[dict[str, Any]]:
    torch.set_num_threads(num_threads)
    transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity(verbosity)
    with contextlib.redirect_stdout(sys.stderr):
        return [trial.score(progress_bar=False) for trial in trials]


def _costs(
    name_or_path: str | PathLike[str], task: str | None, example: dict[str, Any], device: torch.device
) -> dict[str, float]:
    model, processor = zoo.load(name_or_path, task)
    return costs.measure(model.to(device), processor, example.get("images") or example["image"], text_of(example))


def _scoring_key(trial: Trial) -> tuple[str, str]:
    return trial.run.recipe.task, trial.scores_file


def _first_example(task: str, scoring: dict[str, Any]) -> dict[str, Any]:
    options = scoring.get("data_options") or {}
    return Rows(load_evaluation_set(scoring["source"], TASKS[task].data_task, scoring.get("split"), options))[0]


def _hardware(device: torch.device) -> str:
    threads = "one thread" if (count := torch.get_num_threads()) == 1 else f"{count} threads"
    cpu = f"{torch.cpu.get_capabilities().get('cpu_name') or platform.machine()} with {threads}"
    name = cpu if device.type == "cpu" else torch.cuda.get_device_name(device) if device.type == "cuda" else device.type
    return f"{name}, torch {torch.__version__}"
