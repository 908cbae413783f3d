"""Checkpoints as plain settings and tensors. The only place that knows foreign key names."""

from os import PathLike
from pathlib import Path
from typing import Any

from vlp_hf.checkpoints import oscar, vilt
from vlp_hf.checkpoints.checkpoint import Checkpoint
from vlp_hf.checkpoints.repository import Repository, split_hub_options

__all__ = ["Checkpoint", "for_any_repository", "is_foreign", "known_answers", "open_checkpoint", "split_hub_options"]


def open_checkpoint(name_or_path: str | PathLike[str], **hub_options: Any) -> Checkpoint:
    """Open a fusion model of ours, a transformers ViLT repo, an original ViLT file or an Oscar folder."""
    if Path(name_or_path).is_file():
        return vilt.read_original(Path(name_or_path))
    repository = Repository(name_or_path, hub_options)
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


def known_answers(name_or_path: str | PathLike[str], **hub_options: Any) -> list[str]:
    """The answers of a question-answering model, in label order. Empty for another task, or for unnamed ones."""
    checkpoint = open_checkpoint(name_or_path, **hub_options)
    labels = {int(index): name for index, name in (checkpoint.settings.get("id2label") or {}).items()}
    if checkpoint.task != "vqa" or "LABEL_0" in labels.values():
        return []
    return [labels[index] for index in sorted(labels)]


def for_any_repository(hub_options: dict[str, Any]) -> dict[str, Any]:
    """The options that still hold when files are read from a second repository."""
    return {key: value for key, value in hub_options.items() if key not in ("revision", "subfolder")}
