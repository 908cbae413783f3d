"""The files of a model, in a folder or on the Hub."""

import errno
import json
import sys
from dataclasses import dataclass
from os import PathLike
from pathlib import Path, PurePosixPath
from typing import Any

from huggingface_hub import _CACHED_NO_EXIST, try_to_load_from_cache
from huggingface_hub.errors import HFValidationError, HTTPError, RepositoryNotFoundError, RevisionNotFoundError
from safetensors import SafetensorError
from safetensors.torch import load_file
from transformers.utils import cached_file

from vlp_hf.checkpoints.checkpoint import Weights
from vlp_hf.checkpoints.pickles import read_torch_file
from vlp_hf.errors import InputError

_HUB_OPTIONS = ("cache_dir", "force_download", "local_files_only", "proxies", "revision", "subfolder", "token")
WEIGHT_OPTIONS = ("variant", "use_safetensors")
_WEIGHT_FILES = {  # by `use_safetensors`
    None: ("model.safetensors", "pytorch_model.bin"),
    True: ("model.safetensors",),
    False: ("pytorch_model.bin",),
}
_CACHE_FAILURES = (errno.ENOSPC, errno.EDQUOT, errno.EACCES, errno.EROFS, errno.ENOTDIR)


class DownloadError(InputError):
    """The Hub did not deliver a file."""


def split_hub_options(kwargs: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The arguments that say where files come from, and the rest."""
    hub_options = {key: value for key, value in kwargs.items() if key in _HUB_OPTIONS}
    return hub_options, {key: value for key, value in kwargs.items() if key not in _HUB_OPTIONS}


def for_any_repository(hub_options: dict[str, Any]) -> dict[str, Any]:
    """The options that still hold when files are read from a second repository."""
    return {key: value for key, value in hub_options.items() if key not in ("revision", "subfolder")}


def opening_options(kwargs: dict[str, Any]) -> dict[str, Any]:
    """The arguments that say where files come from, and which of them hold the weights."""
    return {key: value for key, value in kwargs.items() if key in (*_HUB_OPTIONS, *WEIGHT_OPTIONS)}


@dataclass
class Repository:
    name_or_path: str | PathLike[str]
    hub_options: dict[str, Any]
    variant: str | None = None
    use_safetensors: bool | None = None

    @property
    def name(self) -> str:
        return str(self.name_or_path)

    def file(self, filename: str) -> Path | None:
        """The local path of a file, or None if the repository has none of that name."""
        try:
            path = cached_file(self.name, filename, _raise_exceptions_for_missing_entries=False, **self.hub_options)
        except (OSError, HFValidationError, HTTPError) as error:
            raise self._failure(error) from error
        return None if path is None else Path(path)

    def _failure(self, error: Exception) -> InputError:
        """A failed download in one line, which tells a wrong name from a failure of the cache or the network."""
        cause = error.__cause__ or error
        if isinstance(cause, RepositoryNotFoundError | RevisionNotFoundError | HFValidationError):
            reason = str(error).splitlines()[0]
            return DownloadError(f"{self.name} is neither a folder nor a model that the Hub serves: {reason}")
        detail = " ".join(str(cause).split())
        if isinstance(cause, OSError) and cause.errno in _CACHE_FAILURES:
            return InputError(
                f"Cannot write {self.name} to the cache: {detail}. Free space there, or set HF_HOME to another place."
            )
        return DownloadError(f"Cannot download {self.name}: {detail}")

    def _lack(self, filename: str, message: str) -> InputError:
        """The error for a missing file, which is `message` only if the file is known not to exist."""
        if Path(self.name).is_dir() or self._is_known_to_lack(filename):
            return InputError(message)
        return DownloadError(
            f"Cannot download {self.name}, which is neither a folder nor whole in the cache. "
            "Check the name, the connection and HF_HUB_OFFLINE."
        )

    def _is_known_to_lack(self, filename: str) -> bool:
        options = self.hub_options
        path = PurePosixPath(options.get("subfolder") or "", filename)
        cached = try_to_load_from_cache(self.name, str(path), options.get("cache_dir"), options.get("revision"))
        return cached is _CACHED_NO_EXIST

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
        raise self._lack("config.json", f"{self.name} has no config.json. Name a model's folder or its id on the Hub.")

    def weights(self) -> Weights:
        kinds = _WEIGHT_FILES[self.use_safetensors]
        for kind in kinds:
            if self.file(self._of_variant(kind)):
                return self.read_weights(self._of_variant(kind))
            index = self.json(self._of_variant(f"{kind}.index.json"))
            if shards := set(index.get("weight_map", {}).values()):
                return {key: tensor for shard in sorted(shards) for key, tensor in self.read_weights(shard).items()}
        names = [self._of_variant(kind) for kind in kinds]
        raise self._lack(names[-1], f"{self.name} has no {' and no '.join(names)}.")

    def _of_variant(self, filename: str) -> str:
        stem, _, suffix = filename.rpartition(".")
        return filename if self.variant is None else f"{stem}.{self.variant}.{suffix}"

    def require(self, filename: str) -> Path:
        if (path := self.file(filename)) is None:
            raise self._lack(filename, f"{self.name} lacks {filename}.")
        return path

    def read_weights(self, filename: str) -> Weights:
        path = self.require(filename)
        backend = "pread" if sys.platform == "win32" else "mmap"  # Windows cannot replace a file that is mapped
        try:
            return load_file(path, backend=backend) if filename.endswith(".safetensors") else read_torch_file(path)
        except SafetensorError as error:
            raise InputError(f"{path} is cut short or damaged: {error}") from error
