"""Foreign torch files, read without running their code."""

import argparse
import pickle
import re
from os import PathLike
from typing import Any

import torch

from vlp_hf.errors import InputError


class _Inert:
    """Stands in for a class that a checkpoint names but whose behaviour is not needed."""


_ALLOWED: list[Any] = [argparse.Namespace, (_Inert, "pytorch_lightning.callbacks.model_checkpoint.ModelCheckpoint")]


def read_torch_file(path: str | PathLike[str]) -> Any:
    """Load tensors and plain data onto the CPU, and refuse a file that holds anything else."""
    with open(path, "rb") as file, torch.serialization.safe_globals(_ALLOWED):  # noqa: PTH123
        try:
            return torch.load(file, map_location="cpu", weights_only=True)
        except Exception as error:  # a damaged pickle can raise anything
            refused = isinstance(error, pickle.UnpicklingError) and re.search(r"GLOBAL (\S+)", str(error))
            if refused:
                raise InputError(f"{path} holds {refused[1]}, which could run code. Save only its tensors.") from error
            raise InputError(f"{path} is cut short or is not a torch checkpoint. Download it again.") from error
