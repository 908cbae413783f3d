"""Foreign torch files, read without running their code."""

import argparse
import os
import pickle
import re
from collections import Counter, OrderedDict
from os import PathLike
from typing import Any, BinaryIO

import torch
from torch import Tensor

from vlp_hf.errors import InputError


class _Inert:
    """Stands in for a class that a checkpoint names but whose behaviour is not needed."""


_LIGHTNING_CALLBACK = "pytorch_lightning.callbacks.model_checkpoint.ModelCheckpoint"
_ZIP_START = b"PK\x03\x04"
_OLD_MAGIC_NUMBER = 0x1950A86A20F9469CFC6C
_OLD_NAMES: dict[str, object] = {
    "argparse.Namespace": argparse.Namespace,
    "collections.Counter": Counter,
    "collections.OrderedDict": OrderedDict,
    "__builtin__.set": set,
    "torch.Size": torch.Size,
    "torch.device": torch.device,
    "torch._utils._rebuild_tensor_v2": lambda values, offset, size, stride, *_: values.as_strided(size, stride, offset),
    "torch._utils._rebuild_parameter": lambda tensor, *_: tensor,
    "torch.BFloat16Storage": torch.bfloat16,
    "torch.BoolStorage": torch.bool,
    "torch.ByteStorage": torch.uint8,
    "torch.CharStorage": torch.int8,
    "torch.DoubleStorage": torch.float64,
    "torch.FloatStorage": torch.float32,
    "torch.HalfStorage": torch.float16,
    "torch.IntStorage": torch.int32,
    "torch.LongStorage": torch.int64,
    "torch.ShortStorage": torch.int16,
    _LIGHTNING_CALLBACK: _Inert,
}


def read_torch_file(path: str | PathLike[str]) -> Any:
    """Load tensors and plain data onto the CPU, and refuse a file that holds anything else."""
    with open(path, "rb") as file:  # noqa: PTH123
        is_zip = file.read(len(_ZIP_START)) == _ZIP_START
        file.seek(0)
        try:
            return _read_zip(file) if is_zip else _read_old_format(file)
        except Exception as error:  # a damaged pickle can raise anything
            refused = isinstance(error, pickle.UnpicklingError) and re.search(r"GLOBAL (\S+)", str(error))
            if refused:
                raise InputError(f"{path} holds {refused[1]}, which could run code. Save only its tensors.") from error
            raise InputError(f"{path} is cut short or is not a torch checkpoint. Download it again.") from error


def _read_zip(file: BinaryIO) -> Any:
    with torch.serialization.safe_globals([argparse.Namespace, (_Inert, _LIGHTNING_CALLBACK)]):
        return torch.load(file, map_location="cpu", weights_only=True)


def _read_old_format(file: BinaryIO) -> Any:
    """The format from before torch 1.6, which the released VinVL files have and `weights_only` no longer reads.

    It is five pickles, of which the last lists the storages. Then comes each storage's length, and its values.
    """
    storages: dict[str, Tensor] = {}
    if _OldUnpickler(file, storages).load() != _OLD_MAGIC_NUMBER:
        raise ValueError("not a torch file")
    _version, _system, contents, keys = (_OldUnpickler(file, storages).load() for _ in range(4))
    if sorted(keys) != sorted(storages):
        raise ValueError("a storage has no values")
    for values in map(storages.__getitem__, keys):
        length = int.from_bytes(file.read(8), "little")
        if length != len(values) or file.readinto(values.view(torch.uint8).numpy()) != values.nbytes:  # type: ignore[attr-defined]
            raise EOFError
    return contents


class _OldUnpickler(pickle.Unpickler):
    """Builds only plain containers, and tensors that are views of `storages`, which it leaves to be filled."""

    def __init__(self, file: BinaryIO, storages: dict[str, Tensor]) -> None:
        super().__init__(file, encoding="utf-8")
        self._storages = storages
        self._room = os.fstat(file.fileno()).st_size

    def find_class(self, module: str, name: str) -> Any:
        if f"{module}.{name}" not in _OLD_NAMES:
            raise pickle.UnpicklingError(f"GLOBAL {module}.{name} is not allowed")
        return _OLD_NAMES[f"{module}.{name}"]

    def persistent_load(self, reference: Any) -> Tensor:
        kind, dtype, key, _device, length, view = reference
        if kind != "storage" or view is not None:
            raise ValueError("not a plain storage")
        if key not in self._storages:
            self._room -= length * dtype.itemsize
            if self._room < 0:
                raise EOFError
            self._storages[key] = torch.zeros(length, dtype=dtype)
        return self._storages[key]
