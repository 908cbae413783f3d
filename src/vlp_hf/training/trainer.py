"""`Trainer`, with seeded batches, exact accumulation, optimiser groups, task scores and safe saving."""

import logging
import math
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, cast

import datasets
import torch
import transformers
from torch import Tensor, nn
from torch.distributed.checkpoint.state_dict import StateDictOptions, get_model_state_dict
from torch.utils.data import DataLoader, IterableDataset, Sampler

from vlp_hf.data import undecoded
from vlp_hf.errors import InputError
from vlp_hf.hub.card import THIS_FOLDER
from vlp_hf.hub.model import HubModel
from vlp_hf.hub.upload import upload
from vlp_hf.modeling.tasks.base import LossOptions, TaskModel
from vlp_hf.processing.collators import Collator, FalsePairCollator
from vlp_hf.training.arguments import avoid_data_parallel
from vlp_hf.training.batches import REPORT, BatchMaker, StreamedBatches, indexed_loader, streamed_loader
from vlp_hf.training.optimization import build_optimizer, freeze_groups, step_schedule
from vlp_hf.training.recipe import Optimization
from vlp_hf.training.run_history import RunHistory
from vlp_hf.training.seals import SealCheckpoints, checkpoint_to_resume
from vlp_hf.training.unreadable import MAX_ROUND, UnreadableImages
from vlp_hf.utils import ranks
from vlp_hf.utils.seeds import seed_for, seeded

logger = logging.getLogger(__name__)


@dataclass
class _MicroBatch:
    """The seed and loss scales of one micro-batch."""

    seed: int
    scales: dict[str, float]  # for each loss, the batch's number of targets over the mean of the step's batches


class Trainer(transformers.Trainer):
    """Takes `transformers.Trainer`'s arguments, and these.

    Args:
        optimization: parameter groups, SGD beside AdamW, and a step schedule.
        score: measures the model on `eval_dataset`, in place of the usual evaluation loop.
        sampler: the order of the training rows.
        max_unreadable: the share of training rows that may be skipped for a missing or damaged image.
        recipe: the run's settings, for the model card.
    """

    def __init__(
        self,
        *args: Any,
        optimization: Optimization | None = None,
        score: Callable[[Any, Any], dict[str, float]] | None = None,
        sampler: Sampler | None = None,
        max_unreadable: float = 0.0,
        recipe: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        self.optimization = optimization or Optimization()
        self.score = score
        self.sampler = sampler
        self.unreadable = UnreadableImages(max_unreadable)
        self.seals = SealCheckpoints()
        self.history = RunHistory(self.model, self.args, recipe)
        self.callback_handler.callbacks.insert(0, self.seals)  # the user's callbacks find each checkpoint whole
        self.add_callback(self.unreadable)
        self.add_callback(self.history)

        self._model_class = type(self.model)  # FSDP replaces it
        self._task_model = _task_model_in(self.model)
        self._micro_batches: deque[_MicroBatch] = deque()
        self._scales: dict[str, float] = {}
        self._named_losses: dict[str, list[Tensor]] = defaultdict(list)
        self._step_loss: Any = 0.0
        self._fit_to_model()

    def _fit_to_model(self) -> None:
        if isinstance(self.model, HubModel) and self.processing_class is not None:
            self.model.pair_with(self.processing_class)
        if self.optimization.groups and self.args.optim not in ("adamw_torch", "adamw_torch_fused"):
            raise InputError(f"Optimiser groups use AdamW and SGD, so optim cannot be {self.args.optim.value}.")
        freeze_groups(self.model, self.optimization)
        if self._task_model is not None:  # its losses smooth their own targets, which may be soft or several
            self.label_smoother = None
        elif self.args.label_smoothing_factor and getattr(self.model, "task", None) == "detection":
            raise InputError("The detector's losses take no label_smoothing_factor. Remove it.")
        if self.is_fsdp_enabled and isinstance(self.model, TaskModel):
            # The embeddings cannot be a unit of their own, as the word table is also read from outside them.
            plugin = self.accelerator.state.fsdp_plugin
            plugin.transformer_cls_names_to_wrap = plugin.transformer_cls_names_to_wrap or ["EncoderLayer"]
        avoid_data_parallel(self.args)
        self._train_batch_size = self.args.train_batch_size

    def train(self, resume_from_checkpoint: str | Path | bool | None = None, *args: Any, **kwargs: Any) -> Any:
        checkpoint = checkpoint_to_resume(self.args, resume_from_checkpoint)
        with self.seals.in_charge_of_deleting(self.args):
            return super().train(checkpoint, *args, **kwargs)

    # Batches depend on the seed and their place in the run: not on workers, nor on where a run was resumed.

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
        if streamed:  # not prepared by accelerate, which would cut the batches of one process up for all
            return streamed_loader(make, self._train_batch_size, args)
        sampler = self._get_train_sampler() if self.sampler is None else self.sampler
        return self.accelerator.prepare(indexed_loader(make, sampler, self._train_batch_size, args))

    def _run_epoch(self, *, train_dataloader: DataLoader, epoch: int, **loop: Any) -> None:
        resumes = epoch == loop["epochs_trained"] and loop["resume_from_checkpoint"] and not self.args.ignore_data_skip
        if isinstance(train_dataloader.dataset, StreamedBatches):
            train_dataloader.dataset.num_skipped = loop["steps_trained_in_current_epoch"] if resumes else 0
        elif hasattr(train_dataloader, "set_epoch"):
            train_dataloader.set_epoch(epoch)  # with several processes, a resumed loader cannot reach its sampler
        super()._run_epoch(train_dataloader=train_dataloader, epoch=epoch, **loop)

    def get_batch_samples(self, epoch_iterator: Iterator[Any], num_batches: int, device: torch.device) -> Any:
        if self.state.global_step >= self.state.max_steps:  # resumed after the last step, where Trainer takes another
            self.control.should_training_stop = True
            return [], None
        batches = list(islice(epoch_iterator, num_batches))
        self.unreadable.add([batch.pop(REPORT) for batch in batches if REPORT in batch], self.args)
        if self._task_model is None or self.compute_loss_func is not None:
            self._plan_step([{} for _ in batches])
            return super().get_batch_samples(iter(batches), len(batches), device)
        self._plan_step([self._task_model.count_targets(batch) for batch in batches])
        return batches, None

    def _plan_step(self, counts: list[dict[str, int]]) -> None:
        """From each micro-batch's number of targets for each loss."""
        args = self.args
        everyone = [Counter(each) for process in ranks.gather(lambda: counts) for each in process]
        totals = sum(everyone, Counter())
        self._micro_batches.clear()
        for number, own in enumerate(counts):
            seed = seed_for(args.seed, "step", self.state.global_step, number * args.world_size + args.process_index)
            scales = {name: count * len(everyone) / max(totals[name], 1) for name, count in own.items()}
            self._micro_batches.append(_MicroBatch(seed, scales))

    def training_step(self, model: nn.Module, inputs: dict[str, Any], *args: Any, **kwargs: Any) -> Tensor:
        micro_batch = self._micro_batches.popleft()
        torch.manual_seed(micro_batch.seed)  # or every process would drop the same units and sample the same pixels
        self._scales = micro_batch.scales
        loss = super().training_step(model, inputs, *args, **kwargs)
        self._step_loss += loss
        if self.accelerator.sync_gradients:
            total, self._step_loss = self.accelerator.reduce(self._step_loss), 0.0
            self._require_finite("loss", total)
        return loss

    def _get_grad_norm(self, *args: Any, **kwargs: Any) -> Any:
        norm = super()._get_grad_norm(*args, **kwargs)
        if norm is not None and not self.args.fp16:  # whose scaler expects overflows, and skips the step
            self._require_finite("gradient", norm)
        return norm

    def _require_finite(self, name: str, value: Any) -> None:
        if not math.isfinite(value):
            raise InputError(
                f"The {name} is {float(value)} at step {self.state.global_step + 1}, which was not taken. "
                "Lower the learning rate, or check the data and the starting weights."
            )

    def compute_loss(
        self, model: nn.Module, inputs: dict[str, Any], return_outputs: bool = False, **kwargs: Any
    ) -> Any:
        if self._task_model is not None:
            options = LossOptions(self.args.label_smoothing_factor, self.accelerator.sync_gradients)
            inputs = {**inputs, "loss_options": options}
        loss, outputs = super().compute_loss(model, inputs, return_outputs=True, **kwargs)
        if model.training:
            if self._scales:
                weights = self.model.loss_weights
                loss = sum(weights[name] * scale * outputs[name] for name, scale in self._scales.items())
            for name, value in _named_losses(outputs).items():
                self._named_losses[name].append(value.detach().mean() * self._scales.get(name, 1.0))
        return (loss, outputs) if return_outputs else loss

    def log(self, logs: dict[str, float], *args: Any, **kwargs: Any) -> None:
        if "loss" in logs:
            for name, values in self._named_losses.items():
                logs[name] = self.accelerator.reduce(torch.stack(values).mean(), "mean").item()
            self._named_losses.clear()
            if self.unreadable.num_skipped:
                logs["skipped_rows"] = self.unreadable.num_skipped
        super().log(logs, *args, **kwargs)

    def create_optimizer(self, model: nn.Module | None = None) -> torch.optim.Optimizer:
        model = self.model if model is None else model
        if self.optimizer is None and self.optimization.groups:  # type: ignore[has-type]
            self.optimizer = build_optimizer(model, self.args, self.optimization, self.get_decay_parameter_names(model))
        return super().create_optimizer(model)

    def create_scheduler(self, num_training_steps: int, optimizer: torch.optim.Optimizer | None = None) -> Any:
        if self.lr_scheduler is None and self.optimization.lr_drops:  # type: ignore[has-type]
            warmup_steps = self.args.get_warmup_steps(num_training_steps)
            self.lr_scheduler = step_schedule(
                optimizer or self.optimizer, self.optimization, warmup_steps, num_training_steps
            )
            self._created_lr_scheduler = True
        return super().create_scheduler(num_training_steps, optimizer)

    def evaluate(
        self, eval_dataset: Any = None, ignore_keys: Any = None, metric_key_prefix: str = "eval"
    ) -> dict[str, float]:
        if self.score is None:
            with seeded(seed_for("evaluation", self.args.process_index)):
                return super().evaluate(eval_dataset, ignore_keys, metric_key_prefix)
        model = self._whole_model().eval()
        with self.accelerator.autocast(), model.as_trained() if isinstance(model, HubModel) else nullcontext():
            scores = self.score(model, self.eval_dataset if eval_dataset is None else eval_dataset)
        metrics = {f"{metric_key_prefix}_{name}": value for name, value in scores.items()}
        wanted = self.args.metric_for_best_model
        if wanted is not None and wanted.removeprefix("eval_") not in scores:
            raise InputError(f"metric_for_best_model is {wanted}. Choose from {', '.join(scores)}.")
        self.log(dict(metrics))
        self.control = self.callback_handler.on_evaluate(self.args, self.state, self.control, metrics)  # type: ignore[has-type]
        return metrics

    def _whole_model(self) -> Any:
        """Processes score unequal shares, so none can wait for the others' parts of a sharded model."""
        if not self.is_fsdp_enabled:
            return self.model
        model = self._model_class(self.model.config)
        model.load_state_dict(get_model_state_dict(self.model, options=StateDictOptions(full_state_dict=True)))
        return model.to(self.args.device)

    # Saving and pushing. No pickle, log or token leaves the machine.

    def save_model(self, output_dir: str | None = None, _internal_call: bool = False) -> None:
        self.history.record(self.model, self.state)
        token, self.args.hub_token = self.args.hub_token, None  # the arguments are pickled beside the model
        try:
            super().save_model(output_dir, _internal_call=True)
        finally:
            self.args.hub_token = token
        if self.args.push_to_hub and not _internal_call:
            self.push_to_hub("Model save")

    def _save_checkpoint(self, model: nn.Module, trial: Any) -> None:
        checkpoint = Path(self._get_output_dir(trial), f"checkpoint-{self.state.global_step}")
        self.seals.write(self.args, checkpoint, partial(super()._save_checkpoint, model, trial))

    def create_model_card(
        self,
        language: str | None = None,
        license: str | None = None,
        tags: str | list[str] | None = None,
        dataset_tags: str | list[str] | None = None,
        dataset: str | list[str] | None = None,
        **known_from_the_model: object,
    ) -> None:
        """Write the card, with these facts added."""
        self.history.add_facts(dataset_tags or dataset, tags, language=language, license=license)
        self.history.record(self.model, self.state)
        if not isinstance(self.model, HubModel):  # such as peft's, which has a card of its own
            super().create_model_card(language, license, tags, dataset_tags=dataset_tags, dataset=dataset)
        elif self.is_world_process_zero():
            self.model.config.save_pretrained(self.args.output_dir)
            self.model.write_card(self.args.output_dir, self.hub_model_id or THIS_FOLDER)

    def init_hf_repo(self, token: str | None = None, private: bool | None = None) -> None:
        if self.args.hub_strategy in ("checkpoint", "all_checkpoints"):
            raise InputError("A checkpoint holds pickles, which are not pushed. Set hub_strategy to every_save or end.")
        if not isinstance(self.model, HubModel):
            raise InputError(
                f"This Trainer pushes whole vlp_hf models, not a {type(self.model).__name__}. "
                "Push adapters with model.push_to_hub, or the whole with model.merge_and_unload().push_to_hub."
            )
        if private is not None:
            self.args.hub_private_repo = private
        super().init_hf_repo(token)

    def push_to_hub(
        self,
        commit_message: str | None = "End of training",
        blocking: bool = True,
        token: str | None = None,
        revision: str | None = None,
        private: bool | None = None,
        **kwargs: Any,
    ) -> Any:
        """Upload the model, its processor and its card. `kwargs` go to `create_model_card`."""
        if self.hub_model_id is None:
            self.init_hf_repo(token, private)
        self.save_model(_internal_call=True)
        self.create_model_card(**kwargs)
        return self._push(self.args.output_dir, commit_message, token, revision, run_as_future=not blocking)

    def _push_from_checkpoint(self, checkpoint_folder: str) -> None:
        if self.args.hub_strategy == "end":
            return
        try:
            self._push(checkpoint_folder, f"Training in progress, step {self.state.global_step}")
        except Exception as error:  # no failure of the network is worth the run; the last push does raise
            logger.warning("Could not push step %d: %s", self.state.global_step, error)

    def _push(
        self, folder: str, message: str | None, token: str | None = None, revision: str | None = None, **options: Any
    ) -> Any:
        self.callback_handler.on_push_begin(self.args, self.state, self.control)
        if not self.is_world_process_zero():
            return None
        self.model.write_card(folder, self.hub_model_id)
        token, revision = token or self.args.hub_token, revision or self.args.hub_revision
        return upload(folder, self.hub_model_id, token, revision, commit_message=message, **options)


def _task_model_in(model: nn.Module) -> TaskModel | None:
    """The model itself, or the one that peft has wrapped."""
    inner = cast(Any, model).get_base_model() if hasattr(model, "get_base_model") else model
    return inner if isinstance(inner, TaskModel) else None


def _named_losses(outputs: Any) -> dict[str, Tensor]:
    """The parts of a model's loss: outputs named `*_loss`, and the entries of a `loss_dict`."""
    return {name: value for name, value in outputs.items() if name.endswith("_loss")} | outputs.get("loss_dict", {})
