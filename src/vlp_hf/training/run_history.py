"""Recording a run in its model's history, from which the card is written."""

import math
from collections.abc import Iterator
from typing import Any

from torch import nn
from transformers import PreTrainedModel, TrainerCallback, TrainerState, TrainingArguments

from vlp_hf.hub.history import Event, history_of, public

_TIMINGS = ("runtime", "per_second", "preparation_time")
_HYPERPARAMETERS = (
    "learning_rate",
    "lr_scheduler_type",
    "warmup_steps",
    "weight_decay",
    "per_device_train_batch_size",
    "gradient_accumulation_steps",
    "seed",
)


class RunHistory(TrainerCallback):
    """Keeps the last event of `model.config.history` up to date. `recipe` is by default the main arguments."""

    def __init__(self, model: nn.Module, args: TrainingArguments, recipe: dict[str, Any] | None) -> None:
        if recipe is None:
            arguments = args.to_dict()
            recipe = {"training": {name: arguments[name] for name in _HYPERPARAMETERS}}
        self._run = _described(public(recipe))
        self._earlier = history_of(getattr(model, "config", None))
        self._results: dict[str, float] = {}
        self._measured_at = 0

    def on_log(
        self,
        args: TrainingArguments,
        state: TrainerState,
        *_: object,
        model: nn.Module,
        logs: dict[str, float],
        **__: object,
    ) -> None:
        if results := {name.removeprefix("eval_"): float(logs[name]) for name in logs if _is_result(name, logs[name])}:
            self._results, self._measured_at = results, state.global_step
        self.record(model, state)

    def on_train_end(
        self, args: TrainingArguments, state: TrainerState, *_: object, model: nn.Module, **__: object
    ) -> None:
        if args.load_best_model_at_end and state.best_model_checkpoint is not None:
            self._results = {}  # they were those of other weights
        self.record(model, state)

    def add_facts(self, datasets: str | list[str] | None, tags: str | list[str] | None, **metadata: str | None) -> None:
        """What the user tells `create_model_card`."""
        if names := public(_listed(datasets)):
            self._run["datasets"] = names
            self._run.setdefault("evaluated_on", {"name": names[0]})
        given = {name: value for name, value in (metadata | {"tags": _listed(tags)}).items() if value}
        self._run["metadata"] = self._run.get("metadata", {}) | given

    def record(self, model: PreTrainedModel, state: TrainerState) -> None:
        steps = state.global_step
        if (task := getattr(model, "task", None)) and (steps or self._results):
            results = self._results if self._measured_at == steps else {}
            outcome = Event(kind="trained", task=task, steps=steps, results=results)
            model.config.history = [*self._earlier, outcome | self._run]


def _described(recipe: dict[str, Any]) -> Event:
    data = recipe.get("data", {})
    run = Event(recipe=recipe, datasets=list(dict.fromkeys(_sources(data))))
    source, split = data.get("eval_source") or data.get("source"), data.get("eval_split", "validation")
    if source and split:
        run["evaluated_on"] = {"name": source, "split": split}
    return run


def _sources(settings: Any) -> Iterator[str]:
    """Every `source` in a recipe's data section, however the task nests them."""
    if isinstance(settings, dict):
        if "source" in settings:
            yield settings["source"]
        settings = list(settings.values())
    for each in settings if isinstance(settings, list) else ():
        yield from _sources(each)


def _is_result(name: str, value: object) -> bool:
    is_number = isinstance(value, int | float) and math.isfinite(value)
    return is_number and name.startswith("eval_") and not name.endswith(_TIMINGS)


def _listed(value: str | list[str] | None) -> list[str]:
    return [value] if isinstance(value, str) else list(value or ())
