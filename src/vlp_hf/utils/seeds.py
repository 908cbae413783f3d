"""Draws that depend on a batch's place in the run, and not on the process that makes them or on what came before."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import torch
import xxhash
from transformers import TrainingArguments


def data_seed(args: TrainingArguments) -> int:
    return args.seed if args.data_seed is None else args.data_seed


def seed_for(*place: object) -> int:
    return xxhash.xxh3_64_intdigest(repr(place).encode())


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed the generators that collators draw from, and restore them afterwards."""
    state = random.getstate()
    with torch.random.fork_rng(devices=[]):
        random.seed(seed)
        torch.default_generator.manual_seed(seed)
        try:
            yield
        finally:
            random.setstate(state)
