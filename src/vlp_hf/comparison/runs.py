"""The runs that a study needs. Each folder is named after all that went into it, so equal runs are trained once."""

import json
import os
import re
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import xxhash
from filelock import FileLock

from vlp_hf import zoo
from vlp_hf.checkpoints import open_checkpoint
from vlp_hf.checkpoints.dual_encoders import is_dual_encoder
from vlp_hf.comparison.study import NO_FUSION, SCORED_TASKS, Stages, Study
from vlp_hf.data.cache import stamp
from vlp_hf.errors import InputError
from vlp_hf.evaluation.options import Evaluation
from vlp_hf.evaluation.rows import Rows, load_evaluation_set
from vlp_hf.processing.images import walk
from vlp_hf.tasks import TASKS
from vlp_hf.training import Recipe, evaluate, train
from vlp_hf.training.folder import RESULTS_FILE
from vlp_hf.training.run import check
from vlp_hf.utils import ranks
from vlp_hf.utils.sections import require_known
from vlp_hf.utils.writing import write_whole
from vlp_hf.utils.yaml_files import merge

_QUIET = {"training": {"logging_strategy": "no"}}
_PATH_KEYS = (
    *("source", "eval_source", "shards", "images", "answers", "label_map", "aliases"),
    *(
        "checkpoint",
        "encoder",
        "dual_encoder",
        "word_embeddings",
        "backbone",
        "tokenizer",
        "region_source",
        "name",
        "retriever",
    ),
)
_SCORING_KEYS = (
    "source",
    "split",
    "data_options",
    "max_images",
    "dtype",
    "optimize",
    "wrong_images",
    *Evaluation.model_fields,
)


@dataclass(frozen=True)
class Run:
    recipe: Recipe
    needs: tuple["Run", ...]

    @property
    def folder(self) -> Path:
        return Path(self.recipe.output_dir)

    def finish(self, progress_bar: bool) -> None:
        """Train or resume this run and those that it needs, unless they are finished."""
        for run in self.needs:
            run.finish(progress_bar)
        with _alone_in(self.folder):
            if not (self.folder / RESULTS_FILE).is_file():
                print(f"Training {self.folder}", flush=True)
                train(Recipe.parse(merge(self.recipe.model_dump(), {"training": {"disable_tqdm": not progress_bar}})))
        ranks.wait()


@dataclass(frozen=True)
class Trial:
    """One seed of one variation, on one task."""

    variation: str
    seed: int
    run: Run
    scoring: dict[str, Any]  # the arguments of `evaluate`
    scores_file: str

    def score(self, progress_bar: bool) -> dict[str, Any]:
        self.run.finish(progress_bar)
        with _alone_in(self.run.folder):
            return _score_once(self.run.folder, self.scoring, self.run.folder / self.scores_file)


@dataclass(frozen=True)
class ReadyModel:
    """A saved model, which is scored as the trial that it stands `beside` is."""

    name: str
    model: str
    beside: Trial
    scores_path: Path

    def score(self) -> dict[str, Any]:
        return _score_once(self.model, scoring_for(self.model, self.beside.scoring), self.scores_path)


def scoring_for(model: str, scoring: dict[str, Any]) -> dict[str, Any]:
    """Of the `scoring` that several models share, what applies to one. A dual encoder has no second stage."""
    if not is_dual_encoder(open_checkpoint(model).model_type):
        return scoring
    return {key: value for key, value in scoring.items() if key not in ("shortlist", "retriever", "rerank_weight")}


def _score_once(model: str | Path, scoring: dict[str, Any], path: Path) -> dict[str, Any]:
    if not path.is_file():
        scores = json.dumps(evaluate(model, **scoring), indent=2)
        ranks.gather(lambda: write_whole(path, scores) if ranks.rank() == 0 else None)
    return json.loads(path.read_bytes())


def _alone_in(folder: Path) -> Any:
    """Processes that each train runs of their own take turns. Those of torchrun train one together."""
    return nullcontext() if "WORLD_SIZE" in os.environ else FileLock(folder.parent / ".locks" / folder.name)


@dataclass
class Planner:
    study: Study
    output: Path
    runs: dict[str, Run] = field(default_factory=dict)  # by digest
    stamps: dict[str, str] = field(default_factory=dict)  # by path, or by what loads a table

    def trials(self) -> list[Trial]:
        """Every trial. All recipes are read here, so that a mistake in the last one does not wait for the first."""
        chains, trials = self.study.chains(), []
        for seed in self.study.seeds:
            for variation, stages in chains.items():
                scored = {name: values["task"] for name, values in stages.items() if values.get("task") in SCORED_TASKS}
                final = {task: name for name, task in scored.items()}  # of two stages with one task, the later
                trials += [
                    self._trial(variation, seed, self._run(variation, stages, (name,), seed)) for name in final.values()
                ]
        if not trials:
            raise InputError(f"The study has nothing to score. Add a stage whose task is {' or '.join(SCORED_TASKS)}.")
        return trials

    def ready_models(self, trials: list[Trial]) -> list[ReadyModel]:
        """Each goes beside the first trial of its task. Where a study leaves that task out, so is the model."""
        models = []
        for name, model in self.study.ready.items():
            task = zoo.task_of(open_checkpoint(model))
            if task not in SCORED_TASKS:
                raise InputError(f"{model} has no head for {', '.join(SCORED_TASKS)}. Fine-tune it first.")
            if beside := next((trial for trial in trials if trial.run.recipe.task == task), None):
                digest = self._digest({"checkpoint": model}, beside.scores_file)
                models.append(ReadyModel(name, model, beside, self.output / "runs" / f"scores-{digest}.json"))
        return models

    def _trial(self, variation: str, seed: int, run: Run) -> Trial:
        data = run.recipe.data
        source = data.get("eval_source") or data.get("source")
        split = data.get("eval_split", "validation")
        if data.get("eval_source") and split == "validation":  # so that a lone table is scored whole
            split = None
        scoring = {"source": source, "split": split, "data_options": data.get("options")}
        scoring = merge(scoring, self._resolved(self.study.scoring.get(run.recipe.task, {}), self._path))
        require_known(scoring, _SCORING_KEYS)
        if variation == NO_FUSION and run.recipe.task == "retrieval":
            scoring["rerank_weight"] = 0  # the embeddings' own ranking
        photos = self._photos(run.recipe.task, scoring["source"], scoring["split"], scoring["data_options"])
        return Trial(variation, seed, run, scoring, f"scores-{self._digest(scoring, photos)}.json")

    def _run(self, variation: str, stages: Stages, trail: tuple[str, ...], seed: int) -> Run:
        """The run of the last stage of `trail`, whose other stages wait for it."""
        name, needs = trail[-1], []

        def folder_or_path(reference: str) -> str:
            if reference not in stages:
                return self._path(reference)
            if reference in trail:
                raise InputError(f"The stage {reference} of {variation} starts from itself.")
            needs.append(self._run(variation, stages, (*trail, reference), seed))
            return str(needs[-1].folder)

        values = merge(merge(_QUIET, {"training": {"seed": seed}}), self._resolved(stages[name], folder_or_path))
        try:
            recipe = Recipe.parse(values | {"output_dir": "", "overwrite": False})
            check(recipe)
        except InputError as error:
            raise InputError(f"In the stage {name} of {variation}: {error}") from error
        if (digest := self._digest(recipe.described(), self._training_photos(recipe))) not in self.runs:
            label = re.sub(r"\W+", "-", f"{variation} {name} {seed}".lower()).strip("-")
            found = (self.output / "runs").glob(f"*-{digest}")
            recipe.output_dir = str(next(found, self.output / "runs" / f"{label[-80:]}-{digest}"))
            self.runs[digest] = Run(recipe, tuple(needs))
        return self.runs[digest]

    def _path(self, reference: str) -> str:
        require_known([f"${reference}"], [f"${name}" for name in (*self.study.paths, *self.study.stages)])
        if reference not in self.study.paths:
            raise InputError(f"${reference} is a stage that this variation leaves out, or that scoring cannot use.")
        return self.study.paths[reference]

    def _resolved(self, values: Any, lookup: Callable[[str], str]) -> Any:
        return _map_leaves(values, lambda _, leaf: lookup(leaf[1:]) if str(leaf).startswith("$") else leaf)

    def _digest(self, values: dict[str, Any], photos: str) -> str:
        described = json.dumps(_map_leaves(values, self._identity), sort_keys=True)
        return xxhash.xxh3_64_hexdigest((described + photos).encode())[:12]

    def _training_photos(self, recipe: Recipe) -> str:
        data = recipe.data
        corpora = [data | {"split": data.get("train_split", "train")}, *data.get("mix", ())]
        return "".join(
            self._photos(recipe.task, each.get("source"), each.get("split", "train"), each.get("options"))
            for each in corpora
        )

    def _photos(self, task: str, source: str | None, split: str | None, options: dict[str, Any] | None) -> str:
        """The present state of the images that a local table names, wherever they lie."""
        if task == "detection" or source is None or source == "scenes" or not Path(source).exists():
            return ""
        options = {"missing_images": "keep"} | (options or {})
        key = json.dumps([TASKS[task].data_task, source, split, options], sort_keys=True)
        if key not in self.stamps:
            rows = Rows(load_evaluation_set(source, TASKS[task].data_task, split, options))
            self.stamps[key] = xxhash.xxh3_64_hexdigest(" ".join(dict.fromkeys(rows.every_image_id())).encode())
        return self.stamps[key]

    def _identity(self, key: str, leaf: Any) -> Any:
        """An earlier run counts by its digest, and a user's file or folder by its present state."""
        if isinstance(leaf, int | float) and not isinstance(leaf, bool):
            return float(leaf)
        if key not in _PATH_KEYS or not isinstance(leaf, str) or leaf == "scenes":
            return leaf
        if Path(leaf).parent == self.output / "runs":
            return leaf.rpartition("-")[2]
        if not Path(leaf).exists():
            return leaf
        if leaf not in self.stamps:
            path, output = Path(leaf).resolve(), self.output.resolve()
            files = [path / name for name in walk(path)] if path.is_dir() else [path]
            self.stamps[leaf] = stamp(*(file for file in files if file.exists() and output not in file.parents))
        return self.stamps[leaf]


def _map_leaves(values: Any, change: Callable[[str, Any], Any], key: str = "") -> Any:
    if isinstance(values, dict):
        return {name: _map_leaves(value, change, name) for name, value in values.items()}
    return [_map_leaves(value, change, key) for value in values] if isinstance(values, list) else change(key, values)
