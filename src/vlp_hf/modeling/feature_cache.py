"""A frozen network's outputs, kept on disk."""

import shutil
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import torch
import xxhash
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

from vlp_hf.writing import draft_file

FORMAT_VERSION = 1
_RESERVED_BYTES = 8 * 2**30  # left free for checkpoints


def digest(context: str, tensors: Iterable[Tensor]) -> str:
    """A hash of `context` and of every tensor's type, shape and values."""
    hasher = xxhash.xxh3_128(f"{FORMAT_VERSION} {context}".encode())
    for tensor in tensors:
        hasher.update(f"{tensor.dtype}{tuple(tensor.shape)}".encode())
        hasher.update(tensor.detach().cpu().reshape(-1).view(torch.uint8).numpy().data)
    return hasher.hexdigest()


@dataclass(frozen=True)
class FeatureCache:
    """One file per entry, named by the digest of all that went into it, so that no entry can be stale."""

    folder: Path

    def get(self, key: str) -> Tensor | None:
        try:
            return load_file(self._path(key))["features"]
        except (OSError, SafetensorError):
            return None

    def put(self, key: str, features: Tensor) -> None:
        path = self._path(key)
        path.parent.mkdir(parents=True, exist_ok=True)
        if shutil.disk_usage(path.parent).free > _RESERVED_BYTES:
            with draft_file(path) as draft:
                save_file({"features": features.cpu().contiguous()}, draft, {"format_version": str(FORMAT_VERSION)})

    def _path(self, key: str) -> Path:
        return self.folder / key[:2] / f"{key}.safetensors"
