"""`Trainer`'s part in model cards and pushes."""

import logging
import math
from collections.abc import Iterator
from typing import Any

import transformers

from vlp_hf.errors import InputError
from vlp_hf.hub.card import THIS_FOLDER
from vlp_hf.hub.history import Event, history_of, public
from vlp_hf.hub.model import HubModel
from vlp_hf.hub.upload import upload

logger = logging.getLogger(__name__)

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


class HubTrainer(transformers.Trainer):
    """Records the run in the model's history, from which its card is written, and pushes no pickle and no log.

    Args:
        recipe: the run's settings, for the card. By default they are the main `TrainingArguments`.
    """

    def __init__(self, *args: Any, recipe: dict[str, Any] | None = None, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if recipe is None:
            arguments = self.args.to_dict()
            recipe = {"training": {name: arguments[name] for name in _HYPERPARAMETERS}}
        self._run = _described(public(recipe))
        self._earlier = history_of(getattr(self.model, "config", None))
        self._results: tuple[int, dict[str, float]] = (0, {})  # with the step at which they were measured
        if isinstance(self.model, HubModel) and self.processing_class is not None:
            self.model.pair_with(self.processing_class)

    def log(self, logs: dict[str, float], *args: Any, **kwargs: Any) -> None:
        if results := {name.removeprefix("eval_"): float(logs[name]) for name in logs if _is_result(name, logs[name])}:
            self._results = self.state.global_step, results
        self._record()
        super().log(logs, *args, **kwargs)

    def save_model(self, *args: Any, **kwargs: Any) -> None:
        self._record()
        super().save_model(*args, **kwargs)

    def create_model_card(
        self,
        language: str | None = None,
        license: str | None = None,
        tags: str | list[str] | None = None,
        dataset_tags: str | list[str] | None = None,
        dataset: str | list[str] | None = None,
        **known_from_the_model: Any,
    ) -> None:
        """Write the card, with these facts added."""
        if datasets := _listed(dataset_tags or dataset):
            self._run["datasets"] = public(datasets)
            self._run.setdefault("evaluated_on", {"name": public(datasets[0])})
        given = {"language": language, "license": license, "tags": _listed(tags)}
        self._run["metadata"] = self._run.get("metadata", {}) | {name: value for name, value in given.items() if value}
        self._record()
        if not isinstance(self.model, HubModel):  # such as peft's, which has a card of its own
            super().create_model_card(language, license, tags, dataset_tags=dataset_tags, dataset=dataset)
        elif self.is_world_process_zero():
            self.model.config.save_pretrained(self.args.output_dir)
            self.model.write_card(self.args.output_dir, self.hub_model_id or THIS_FOLDER)

    def init_hf_repo(self, token: str | None = None, private: bool | None = None) -> None:
        if self.args.hub_strategy in ("checkpoint", "all_checkpoints"):
            raise InputError("A checkpoint holds pickles, which are not pushed. Set hub_strategy to every_save or end.")
        if not isinstance(self.model, HubModel):
            raise InputError(
                f"This Trainer pushes whole vlp_hf models, not a {type(self.model).__name__}. "
                "Push adapters with model.push_to_hub, or the whole with model.merge_and_unload().push_to_hub."
            )
        if private is not None:
            self.args.hub_private_repo = private
        super().init_hf_repo(token)

    def push_to_hub(
        self,
        commit_message: str | None = "End of training",
        blocking: bool = True,
        token: str | None = None,
        revision: str | None = None,
        private: bool | None = None,
        **kwargs: Any,
    ) -> Any:
        """Upload the model, its processor and its card. `kwargs` go to `create_model_card`."""
        if self.hub_model_id is None:
            self.init_hf_repo(token, private)
        self.save_model(_internal_call=True)
        self.create_model_card(**kwargs)
        return self._push(self.args.output_dir, commit_message, token, revision, run_as_future=not blocking)

    def _push_from_checkpoint(self, checkpoint_folder: str) -> None:
        if self.args.hub_strategy == "end":
            return
        try:
            self._push(checkpoint_folder, f"Training in progress, step {self.state.global_step}")
        except Exception as error:  # no failure of the network is worth the run; the last push does raise
            logger.warning("Could not push step %d: %s", self.state.global_step, error)

    def _push(
        self, folder: str, message: str | None, token: str | None = None, revision: str | None = None, **options: Any
    ) -> Any:
        self.callback_handler.on_push_begin(self.args, self.state, self.control)
        if not self.is_world_process_zero():
            return None
        self.model.write_card(folder, self.hub_model_id)
        token, revision = token or self.args.hub_token, revision or self.args.hub_revision
        return upload(folder, self.hub_model_id, token, revision, commit_message=message, **options)

    def _load_best_model(self) -> None:
        super()._load_best_model()
        self._results = (0, {})  # they were those of other weights

    def _record(self) -> None:
        steps, (measured_at, results) = self.state.global_step, self._results
        if (task := getattr(self.model, "task", None)) and (steps or results):
            outcome = Event(kind="trained", task=task, steps=steps, results=results if measured_at == steps else {})
            self.model.config.history = [*self._earlier, outcome | self._run]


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


def _is_result(name: str, value: Any) -> bool:
    is_number = isinstance(value, int | float) and math.isfinite(value)
    return is_number and name.startswith("eval_") and not name.endswith(_TIMINGS)


def _listed(value: str | list[str] | None) -> list[str]:
    return [value] if isinstance(value, str) else list(value or ())
