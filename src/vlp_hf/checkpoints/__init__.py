"""Checkpoints as plain settings and tensors. The only place that knows foreign key names."""

from os import PathLike
from pathlib import Path
from typing import Any

from vlp_hf.checkpoints import oscar, vilt
from vlp_hf.checkpoints.adapters import base_of, read_adapter
from vlp_hf.checkpoints.checkpoint import Checkpoint
from vlp_hf.checkpoints.repository import Repository, for_any_repository, opening_options, split_hub_options
from vlp_hf.errors import InputError

__all__ = [
    "Checkpoint",
    "for_any_repository",
    "is_foreign",
    "known_answers",
    "open_checkpoint",
    "opening_options",
    "processor_home",
    "split_hub_options",
]


def open_checkpoint(
    name_or_path: str | PathLike[str],
    variant: str | None = None,
    use_safetensors: bool | None = None,
    **hub_options: Any,
) -> Checkpoint:
    """Open a fusion model of ours, an adapter, a transformers ViLT repo, an original ViLT file or an Oscar folder."""
    if Path(name_or_path).is_file():
        if variant is not None or use_safetensors:
            raise InputError(f"{name_or_path} is one torch file, so variant and use_safetensors have no effect.")
        return vilt.read_original(Path(name_or_path))
    repository = Repository(name_or_path, hub_options, variant, use_safetensors)
    if base := base_of(repository):
        return read_adapter(repository, open_checkpoint(base.name, variant, use_safetensors, **base.hub_options))
    config = repository.config()
    for reader in (vilt, oscar):
        if reader.recognises(config):
            return reader.read_repository(repository, config)

    def read_weights() -> dict[str, Any]:
        weights = repository.weights()
        headless = "pooler.weight" in weights
        return {f"model.{key}": tensor for key, tensor in weights.items()} if headless else weights

    return Checkpoint(repository.name, config.get("model_type", "unknown"), config, read_weights)


def is_foreign(name_or_path: str | PathLike[str], **hub_options: Any) -> bool:
    """Whether this is a checkpoint in one of the foreign formats that `open_checkpoint` converts."""
    if Path(name_or_path).is_file():
        return Path(name_or_path).suffix != ".json"
    config = Repository(name_or_path, hub_options).json("config.json")
    return vilt.recognises(config) or oscar.recognises(config)


def processor_home(name_or_path: str | PathLike[str], hub_options: dict[str, Any]) -> Repository:
    """Where a model's processor is: with the model or, for an adapter that was saved without one, with its base."""
    repository = Repository(name_or_path, hub_options)
    if Path(name_or_path).is_file() or repository.file("processor_config.json"):
        return repository
    base = base_of(repository)
    return repository if base is None else processor_home(base.name, base.hub_options)


def known_answers(name_or_path: str | PathLike[str] | Checkpoint, **hub_options: Any) -> list[str]:
    """The answers of a question-answering model, in label order. Empty for another task, or for unnamed ones."""
    checkpoint = name_or_path if isinstance(name_or_path, Checkpoint) else open_checkpoint(name_or_path, **hub_options)
    labels = {int(index): name for index, name in (checkpoint.settings.get("id2label") or {}).items()}
    if checkpoint.task != "vqa" or "LABEL_0" in labels.values():
        return []
    return [labels[index] for index in sorted(labels)]
