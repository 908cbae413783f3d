"""A frozen network's outputs, kept so that it runs once for each input."""

import shutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from os import PathLike
from pathlib import Path
from weakref import WeakKeyDictionary

import torch
import xxhash
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from vlp_hf.utils.writing import draft_file

FORMAT_VERSION = 1
_RESERVED_BYTES = 8 * 2**30  # left free for checkpoints
_MEMORY_BYTES = 2**29


def digest(context: str, tensors: Iterable[Tensor]) -> str:
    """A hash of `context` and of every tensor's type, shape and values."""
    hasher = xxhash.xxh3_128(f"{FORMAT_VERSION} {context}".encode())
    for tensor in tensors:
        hasher.update(f"{tensor.dtype}{tuple(tensor.shape)}".encode())
        hasher.update(tensor.detach().cpu().reshape(-1).view(torch.uint8).numpy().data)
    return hasher.hexdigest()


def precision_on(device: torch.device) -> torch.dtype | bool:
    """Autocast's type, or False where it is off. It changes a network's outputs, so it belongs in a `recipe`."""
    return torch.is_autocast_enabled(device.type) and torch.get_autocast_dtype(device.type)


class FeatureCache(ABC):
    """Each entry is named by the digest of all that went into it, so that none can be stale."""

    def outputs(
        self,
        network: nn.Module,
        recipe: str,
        inputs: Sequence[Tensor] | Tensor,
        compute: Callable[[list[int]], Iterable[Tensor]],
    ) -> list[Tensor]:
        """The output for each of `inputs`. `compute` is given the places of those that are not known yet.

        `recipe` names all that bears on an output, other than the input and the weights of `network`.
        """
        name, device = self.name_of(network, recipe), inputs[0].device
        keys = [digest(name, [each]) for each in inputs]
        known = {key: kept.to(device) for key in set(keys) if (kept := self.get(key)) is not None}
        if missing := {key: place for place, key in enumerate(keys) if key not in known}:
            for key, output in zip(missing, compute(list(missing.values())), strict=True):
                self.put(key, output)
                known[key] = output
        return [known[key] for key in keys]

    @abstractmethod
    def name_of(self, network: nn.Module, recipe: str) -> str: ...

    @abstractmethod
    def get(self, key: str) -> Tensor | None: ...

    @abstractmethod
    def put(self, key: str, features: Tensor) -> None: ...


# For each network and recipe: the state in which its weights were hashed, and their digest.
_hashed: WeakKeyDictionary[nn.Module, dict[str, tuple[list[tuple[int, int]], str]]] = WeakKeyDictionary()


class DiskCache(FeatureCache):
    """One file an entry, which serves every later run."""

    def __init__(self, folder: str | PathLike[str]) -> None:
        self.folder = Path(folder)

    def name_of(self, network: nn.Module, recipe: str) -> str:
        """The weights are hashed again only once they have been moved, replaced or changed in place."""
        weights = network.state_dict().values()
        state = [(tensor.data_ptr(), 0 if tensor.is_inference() else tensor._version) for tensor in weights]
        digests = _hashed.setdefault(network, {})
        if recipe not in digests or digests[recipe][0] != state:
            digests[recipe] = state, digest(recipe, weights)
        return digests[recipe][1]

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


class MemoryCache(FeatureCache):
    """For one job, during which no weights change. Once it is full, it takes no more."""

    def __init__(self) -> None:
        self.entries: dict[str, Tensor] = {}
        self.room = _MEMORY_BYTES

    def name_of(self, network: nn.Module, recipe: str) -> str:
        return f"{id(network)} {recipe}"

    def get(self, key: str) -> Tensor | None:
        return self.entries.get(key)

    def put(self, key: str, features: Tensor) -> None:
        if features.nbytes <= self.room:
            self.entries[key] = features.to("cpu", copy=True)  # a view would keep its whole batch
            self.room -= features.nbytes


_job_cache: ContextVar[FeatureCache | None] = ContextVar("job_cache", default=None)


@contextmanager
def remembering_features() -> Iterator[None]:
    """Within this block, in this thread, frozen networks that have no cache of their own share one in memory."""
    token = _job_cache.set(_job_cache.get() or MemoryCache())
    try:
        yield
    finally:
        _job_cache.reset(token)


class CachingModule(nn.Module):
    """A module that can keep the outputs of a frozen network."""

    cache: FeatureCache | None = None

    def cache_features(self, folder: str | PathLike[str] | None) -> None:
        """Keep the network's outputs in `folder` for as long as it is frozen. Do not use this with augmentation."""
        self.cache = None if folder is None else DiskCache(folder)
        for module in self.modules():  # a change through `.data` leaves no trace on a tensor
            _hashed.pop(module, None)

    @property
    def active_cache(self) -> FeatureCache | None:
        return None if torch.compiler.is_compiling() else self.cache or _job_cache.get()
