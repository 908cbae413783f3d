"""The files of a model, in a folder or on the Hub."""

import json
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from huggingface_hub.errors import HFValidationError
from safetensors import SafetensorError
from safetensors.torch import load_file
from transformers.utils import cached_file

from vlp_hf.checkpoints.checkpoint import Weights
from vlp_hf.checkpoints.pickles import read_torch_file
from vlp_hf.errors import InputError

_HUB_OPTIONS = ("cache_dir", "force_download", "local_files_only", "proxies", "revision", "subfolder", "token")


def split_hub_options(kwargs: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The arguments that say where files come from, and the rest."""
    hub_options = {key: value for key, value in kwargs.items() if key in _HUB_OPTIONS}
    return hub_options, {key: value for key, value in kwargs.items() if key not in _HUB_OPTIONS}


@dataclass
class Repository:
    name_or_path: str | PathLike[str]
    hub_options: dict[str, Any]

    @property
    def name(self) -> str:
        return str(self.name_or_path)

    def file(self, filename: str) -> Path | None:
        """The local path of a file, or None if the repository has none of that name."""
        try:
            path = cached_file(self.name, filename, _raise_exceptions_for_missing_entries=False, **self.hub_options)
        except (OSError, HFValidationError) as error:
            cause = str(error).splitlines()[0]
            raise InputError(f"{self.name} is neither a folder nor a model that the Hub serves: {cause}") from error
        return None if path is None else Path(path)

    def json(self, filename: str) -> dict[str, Any]:
        """A JSON file's contents, which are empty if there is no such file."""
        path = self.file(filename)
        try:
            return {} if path is None else json.loads(path.read_bytes())
        except ValueError as error:
            raise InputError(f"{path} is not valid JSON: {error}") from error

    def config(self) -> dict[str, Any]:
        if config := self.json("config.json"):
            return config
        if Path(self.name).is_dir():
            raise InputError(f"{self.name} has no config.json. Name a model's folder or its id on the Hub.")
        raise InputError(
            f"{self.name} is not a folder, and the Hub gave no config.json for it. Check the name and the connection."
        )

    def weights(self) -> Weights:
        for filename in ("model.safetensors", "pytorch_model.bin"):
            if self.file(filename):
                return self._read_shard(filename)
            if shards := set(self.json(f"{filename}.index.json").get("weight_map", {}).values()):
                return {key: tensor for shard in sorted(shards) for key, tensor in self._read_shard(shard).items()}
        raise InputError(f"{self.name} has neither model.safetensors nor pytorch_model.bin.")

    def _read_shard(self, filename: str) -> Weights:
        if (path := self.file(filename)) is None:
            raise InputError(f"{self.name} lacks {filename}, which its index lists.")
        try:
            return load_file(path) if filename.endswith(".safetensors") else read_torch_file(path)
        except SafetensorError as error:
            raise InputError(f"{path} is cut short or damaged: {error}") from error
