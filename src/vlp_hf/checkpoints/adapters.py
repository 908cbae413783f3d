"""A folder of peft's adapter weights, which make a model only together with their base."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vlp_hf.checkpoints.checkpoint import Checkpoint
from vlp_hf.checkpoints.repository import Repository, for_any_repository
from vlp_hf.errors import InputError
from vlp_hf.tasks import task_of_weights

ADAPTER_CONFIG, ADAPTER_WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
TASK_SETTING = "adapted_task"  # in the config.json that is saved beside an adapter


@dataclass(kw_only=True)
class AdapterCheckpoint(Checkpoint):
    """Its `settings` are the adapted model's, and its `weights` the base's. The adapter's are merged in on loading."""

    base: Checkpoint
    repository: Repository
    adapted_task: str | None
    has_config: bool

    @property
    def task(self) -> str | None:
        return self.adapted_task


def base_of(repository: Repository) -> Repository | None:
    """Where the base model is, if `repository` holds an adapter."""
    if not (adapter := repository.json(ADAPTER_CONFIG)):
        return None
    if repository.file("model.safetensors") or repository.file("model.safetensors.index.json"):
        raise InputError(
            f"{repository.name} holds both a whole model and an adapter, which may or may not be merged into it. "
            "Move one of them to another folder."
        )
    name = adapter.get("base_model_name_or_path")
    if not name or Path(name).resolve() == Path(repository.name).resolve():
        raise InputError(f"{repository.name} holds an adapter. Name its saved base model in its {ADAPTER_CONFIG}.")
    return Repository(name, for_any_repository(repository.hub_options) | {"revision": adapter.get("revision")})


def read_adapter(repository: Repository, base: Checkpoint) -> AdapterCheckpoint:
    """An adapter that was saved without a config has its base's, and the task of whichever head it holds."""
    settings: dict[str, Any] = repository.json("config.json")
    if TASK_SETTING in settings:
        task = settings.pop(TASK_SETTING)
    else:
        saved = repository.read_weights(ADAPTER_WEIGHTS)
        task = task_of_weights({key.removeprefix("base_model.model.") for key in saved}) or base.task
    return AdapterCheckpoint(
        repository.name,
        base.model_type,
        settings or base.settings,
        lambda: base.weights,
        base=base,
        repository=repository,
        adapted_task=task,
        has_config=bool(settings),
    )
