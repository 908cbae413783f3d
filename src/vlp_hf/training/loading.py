"""A `Trainer` that reads seeded batches, from rows or a stream, and keeps account of unreadable images."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

import datasets
import transformers
from torch.utils.data import DataLoader, IterableDataset, Sampler

from vlp_hf.data import undecoded
from vlp_hf.errors import InputError
from vlp_hf.processing.collators import Collator, FalsePairCollator
from vlp_hf.training import ranks
from vlp_hf.training.batches import REPORT, BatchMaker, IndexedBatches, Report, SeededOrder, StreamedBatches
from vlp_hf.training.seeds import data_seed
from vlp_hf.training.unreadable import MAX_ROUND, UnreadableImages


class SeededLoading(transformers.Trainer):
    """Batches depend on the seed and their place in the run: not on workers, nor on where a run was resumed."""

    def __init__(self, *args: Any, sampler: Sampler | None = None, max_unreadable: float = 0.0, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.sampler, self.unreadable = sampler, UnreadableImages(max_unreadable)
        self.add_callback(self.unreadable)

    def get_train_dataloader(self) -> DataLoader:
        args, rows, collator = self.args, self.train_dataset, self.data_collator
        streamed = isinstance(rows, datasets.IterableDataset)
        if not streamed and (rows is None or isinstance(rows, IterableDataset)):
            return super().get_train_dataloader()
        if isinstance(rows, datasets.Dataset) and rows.format["type"] is None and isinstance(collator, Collator):
            rows = undecoded(rows)  # decoded by the collator, a damaged image can be skipped
        if isinstance(collator, FalsePairCollator) and collator.pool is None and not streamed:
            collator = replace(collator, pool=rows)  # its memory of recent batches would not survive a resume
        collator = self._get_collator_with_removed_columns(collator, "Training")
        make = BatchMaker(rows, collator, skip=self.unreadable.max_share > 0)

        planned = args.max_steps * self.get_total_train_batch_size(args) if args.max_steps > 0 else MAX_ROUND
        self.unreadable.round_rows = min(MAX_ROUND, planned, MAX_ROUND if streamed else len(rows))
        seed = data_seed(args)
        return self._streamed(make, seed) if streamed else self._indexed(make, seed)

    def _indexed(self, make: BatchMaker, seed: int) -> DataLoader:
        order = SeededOrder(self._get_train_sampler() if self.sampler is None else self.sampler, seed)
        options = self._loader_options(self.args.dataloader_num_workers) | {"drop_last": self.args.dataloader_drop_last}
        batches: Any = IndexedBatches(make)
        return self.accelerator.prepare(DataLoader(batches, self._train_batch_size, sampler=order, **options))

    def _streamed(self, make: BatchMaker, seed: int) -> DataLoader:
        """Not prepared by accelerate, which would cut the batches of one process up for all."""
        args, num_shards = self.args, make.rows.num_shards
        if args.world_size > num_shards:
            raise InputError(f"{args.world_size} processes need as many shards, not {num_shards}. Split the data.")
        batches = StreamedBatches(make, self._train_batch_size, seed, args.process_index, args.world_size)
        num_workers = min(args.dataloader_num_workers, num_shards // args.world_size)
        return DataLoader(batches, None, **self._loader_options(num_workers))

    def _loader_options(self, num_workers: int) -> dict[str, Any]:
        args = self.args
        options = {"collate_fn": _as_it_is, "num_workers": num_workers, "pin_memory": args.dataloader_pin_memory}
        of_workers = ("persistent_workers", "prefetch_factor", "multiprocessing_context")
        return options | {name: getattr(args, f"dataloader_{name}", None) for name in of_workers if num_workers}

    def _run_epoch(self, *, train_dataloader: DataLoader, epoch: int, **loop: Any) -> None:
        resumes = epoch == loop["epochs_trained"] and loop["resume_from_checkpoint"] and not self.args.ignore_data_skip
        if isinstance(train_dataloader.dataset, StreamedBatches):
            train_dataloader.dataset.num_skipped = loop["steps_trained_in_current_epoch"] if resumes else 0
        elif hasattr(train_dataloader, "set_epoch"):
            train_dataloader.set_epoch(epoch)  # with several processes, a resumed loader cannot reach its sampler
        super()._run_epoch(train_dataloader=train_dataloader, epoch=epoch, **loop)

    def take_batches(self, batches: Iterator[Any], count: int) -> list[Any]:
        """The batches of one step. If any process meets bad data, all stop."""
        if self.state.global_step >= self.state.max_steps:  # resumed after the last step, where Trainer takes another
            self.control.should_training_stop = True
            return []
        taken = list(islice(batches, count))
        own: list[Report] = [batch.pop(REPORT) for batch in taken if REPORT in batch]
        reports = [report for each in ranks.gather(lambda: own) for report in each]
        if error := next((report.error for report in reports if report.error), None):
            raise InputError(error)
        self.unreadable.add(reports, self.args)
        return taken


def _as_it_is(batch: Any) -> Any:
    return batch
