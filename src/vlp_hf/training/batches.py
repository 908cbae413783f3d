"""Training batches. Each is collated under a seed of its own, so a resumed run makes the same ones again."""

import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, islice, repeat
from typing import Any

import datasets
from torch.utils.data import DataLoader, IterableDataset, Sampler, get_worker_info
from transformers import TrainingArguments

from vlp_hf.errors import InputError
from vlp_hf.processing.collators import FalsePairCollator
from vlp_hf.processing.images import UnreadableImage
from vlp_hf.utils.seeds import data_seed, seed_for, seeded

REPORT = "report"  # the key under which a batch carries its `Report`

_MAX_SPARES = 100
_SHUFFLE_BUFFER = 1000
_WINDOW_ROWS = 256


@dataclass
class Report:
    """What happened to a batch's rows. Raised in a worker, an error would reach the user wrapped in a traceback."""

    num_rows: int
    unreadable: list[str] = field(default_factory=list)  # the cause, for each row that was left out
    error: str | None = None


@dataclass
class BatchMaker:
    """Collates the rows at some indices, leaving out those whose image is unreadable if it may `skip` them."""

    rows: Any
    collator: Callable[[list[Any]], Any]
    skip: bool

    def __call__(self, indices: Sequence[int], seed: int) -> dict[str, Any]:
        report = Report(len(indices))
        try:
            with seeded(seed):
                return {**self._collate(indices, report.unreadable), REPORT: report}
        except InputError as error:
            return {REPORT: replace(report, error=str(error))}

    def _collate(self, indices: Sequence[int], unreadable: list[str]) -> Any:
        batch = self._collate_readable([self.rows[index] for index in indices], unreadable)
        # Every process must take a step, so a batch that has lost all its rows borrows one.
        spares = (self.rows[random.randrange(len(self.rows))] for _ in range(_MAX_SPARES))
        batch = batch or next(filter(None, (self._collate_readable([row], []) for row in spares)), None)
        if batch is None:
            raise InputError(f"Hardly any image can be read. Check their paths. {unreadable[0]}")
        return batch

    def _collate_readable(self, rows: list[Any], unreadable: list[str]) -> Any:
        while rows:
            try:
                return self.collator(rows)
            except UnreadableImage as error:
                kept = [row for row in rows if not any(image is error.source for image in _images(row))]
                if not self.skip or len(kept) == len(rows):
                    raise
                unreadable += [str(error)] * (len(rows) - len(kept))
                rows = kept
        return None


def _images(row: Any) -> list[Any]:
    return row.get("images") or [row.get("image")]


class SeededOrder(Sampler[tuple[int, int]]):
    """A sampler's indices, each with a seed for its place in the run."""

    def __init__(self, sampler: Any, seed: int) -> None:
        self.order, self.seed, self.epoch = sampler, seed, 0

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch
        if hasattr(self.order, "set_epoch"):
            self.order.set_epoch(epoch)

    def __len__(self) -> int:
        return len(self.order)

    def __iter__(self) -> Iterator[tuple[int, int]]:
        indices = iter(self.order)
        with seeded(seed_for(self.seed, "order", self.epoch)):  # torch's samplers draw their seed with the first index
            first = list(islice(indices, 1))
        for place, index in enumerate(chain(first, indices)):
            yield index, seed_for(self.seed, self.epoch, place)


@dataclass
class IndexedBatches:
    """A data set for a `DataLoader` that samples by `SeededOrder`, and does not collate."""

    make: BatchMaker

    def __len__(self) -> int:
        return len(self.make.rows)

    def __getitems__(self, entries: Sequence[tuple[int, int]]) -> dict[str, Any]:
        indices, seeds = zip(*entries, strict=True)
        return self.make(indices, seed_for(*seeds))


@dataclass
class StreamedBatches(IterableDataset):
    """One process's batches from a stream, without end. Each of its workers keeps to shards of its own."""

    make: BatchMaker  # its rows are the stream
    batch_size: int
    seed: int
    rank: int
    num_ranks: int
    num_skipped: int = 0  # so many batches of this process come empty, as a resumed run discards them

    def __iter__(self) -> Iterator[dict[str, Any]]:
        worker = get_worker_info()
        place, num_workers = (worker.id, worker.num_workers) if worker else (0, 1)
        reader = place * self.num_ranks + self.rank
        shards = self.make.rows.shard(num_workers * self.num_ranks, reader, contiguous=False)
        to_skip = len(range(place, self.num_skipped, num_workers))
        yield from repeat({}, to_skip)
        try:
            yield from self._batches(shards, reader, to_skip)
        except InputError as error:
            yield {REPORT: Report(0, error=str(error))}

    def _batches(self, shards: datasets.IterableDataset, reader: int, to_skip: int) -> Iterator[dict[str, Any]]:
        epoch = 0
        while True:
            seed, number = seed_for(self.seed, reader, epoch), 0
            for number, (make, indices) in enumerate(self._epoch(shards, seed), 1):
                if number > to_skip:
                    yield make(indices, seed_for(seed, number))
            if not number:
                raise InputError("Some shards hold no rows. Leave them out.")
            # All epochs are as long as this one, so those that remain to be skipped need not be read.
            skipped_epochs, to_skip = divmod(max(to_skip - number, 0), number)
            epoch += 1 + skipped_epochs

    def _epoch(self, shards: datasets.IterableDataset, seed: int) -> Iterator[tuple[BatchMaker, range]]:
        """Batches come from windows of rows, which also supply their false pairs and spares."""
        size, collator = self.batch_size, self.make.collator
        previous: list[Any] = []
        # Reading several shards at once takes a thread each, and their heaps make a worker's memory swing.
        shuffled = shards.shuffle(seed, buffer_size=_SHUFFLE_BUFFER, max_buffer_input_shards=1)
        for columns in shuffled.iter(size * -(-_WINDOW_ROWS // size)):
            window = [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]
            # The last window may hold a single image, so each has the one before it at hand.
            nearby, previous = window + previous, window
            make = replace(self.make, rows=nearby)
            if isinstance(collator, FalsePairCollator) and collator.pool is None:
                make.collator = replace(collator, pool=nearby)
            for start in range(0, len(window), size):
                yield make, range(len(window))[start : start + size]


def indexed_loader(make: BatchMaker, sampler: Sampler, batch_size: int, args: TrainingArguments) -> DataLoader:
    order = SeededOrder(sampler, data_seed(args))
    options = _loader_options(args, args.dataloader_num_workers)
    batches: Any = IndexedBatches(make)
    return DataLoader(batches, batch_size, sampler=order, drop_last=args.dataloader_drop_last, **options)


def streamed_loader(make: BatchMaker, batch_size: int, args: TrainingArguments) -> DataLoader:
    num_shards = make.rows.num_shards
    if args.world_size > num_shards:
        raise InputError(f"{args.world_size} processes need as many shards, not {num_shards}. Split the data.")
    batches = StreamedBatches(make, batch_size, data_seed(args), args.process_index, args.world_size)
    num_workers = min(args.dataloader_num_workers, num_shards // args.world_size)
    return DataLoader(batches, None, **_loader_options(args, num_workers))


def _loader_options(args: TrainingArguments, num_workers: int) -> dict[str, Any]:
    options = {"collate_fn": _as_it_is, "num_workers": num_workers, "pin_memory": args.dataloader_pin_memory}
    of_workers = ("persistent_workers", "prefetch_factor", "multiprocessing_context")
    return options | {name: getattr(args, f"dataloader_{name}", None) for name in of_workers if num_workers}


def _as_it_is(batch: Any) -> Any:
    return batch
