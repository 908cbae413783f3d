"""Sharing work among the processes that torchrun starts. Without torchrun there is one, which does it all."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from functools import cache
from typing import Any, cast

import torch
from accelerate import PartialState
from torch import distributed
from torch.utils.data import Subset

from vlp_hf.errors import InputError

_PATIENCE = timedelta(days=7)


def join() -> torch.device:
    """Join the other processes, as `TrainingArguments` does for training. Returns this one's device."""
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    if "WORLD_SIZE" in os.environ:
        return PartialState(cpu=accelerator is None).device
    return accelerator or torch.device("cpu")


def count() -> int:
    return distributed.get_world_size() if distributed.is_available() and distributed.is_initialized() else 1


def rank() -> int:
    return distributed.get_rank() if count() > 1 else 0


def wait() -> None:
    if count() > 1:
        distributed.barrier(_patient_group(distributed.group.WORLD))


@cache
def _patient_group(world: "distributed.ProcessGroup") -> "distributed.ProcessGroup":
    """The processes of `world`, on the CPU. Its own timeout is minutes, and a download or extraction may take hours."""
    return cast("distributed.ProcessGroup", distributed.new_group(backend="gloo", timeout=_PATIENCE))


@contextmanager
def main_first() -> Iterator[None]:
    """The main process runs the block while the others wait. Then they run it."""
    wait()  # all take part in making the group
    if rank() > 0:
        wait()
    try:
        yield
    finally:
        if rank() == 0:
            wait()


def gather[Result](work: Callable[[], Result]) -> list[Result]:
    """Every process's result of `work`, by rank. An `InputError` in one is raised in all, so that none waits."""
    if count() == 1:
        return [work()]
    group = _patient_group(distributed.group.WORLD)
    outcomes: list[Any] = [None] * count()
    try:
        outcome: Any = work()
    except InputError as error:
        outcome = InputError(str(error))
    distributed.all_gather_object(outcomes, outcome, group)
    for outcome in outcomes:
        if isinstance(outcome, InputError):
            raise outcome
    return outcomes


def share_out[Result](work: Callable[[Any], Result], items: Sequence[Any]) -> list[Result]:
    """The results of `work` on consecutive `Subset`s of `items`, one a process. None is padded, or run if empty."""
    places = range(len(items) * rank() // count(), len(items) * (rank() + 1) // count())
    shares = gather(lambda: [work(Subset(items, places))] if places else [])  # type: ignore[arg-type]
    return [result for share in shares for result in share]


def map_shares[Result](work: Callable[[Any], Iterable[Result]], items: Sequence[Any]) -> list[Result]:
    """As `share_out`, for `work` that gives a result for each item. Returns them all, in order."""
    return [result for results in share_out(lambda share: list(work(share)), items) for result in results]
