"""`Trainer`, with exact accumulation and a log of each loss, optimiser groups and task scores."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.distributed.checkpoint.state_dict import StateDictOptions, get_model_state_dict

from vlp_hf.errors import InputError
from vlp_hf.hub.model import HubModel
from vlp_hf.modeling.tasks.base import TaskModel
from vlp_hf.training import ranks
from vlp_hf.training.arguments import avoid_data_parallel
from vlp_hf.training.hub import HubTrainer
from vlp_hf.training.loading import SeededLoading
from vlp_hf.training.optimization import build_optimizer, freeze_groups, step_schedule
from vlp_hf.training.recipe import Optimization
from vlp_hf.training.resuming import WholeCheckpoints
from vlp_hf.training.seeds import seed_for, seeded

_PART = "part"  # the key under which a batch carries its `_Part`


@dataclass
class _Part:
    """A batch's part in its step."""

    seed: int
    scales: dict[str, float]  # for each loss, the batch's number of targets over the mean of the step's batches


class Trainer(SeededLoading, WholeCheckpoints, HubTrainer):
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
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        self.optimization, self.score = optimization or Optimization(), score
        self._model_class = type(self.model)  # FSDP replaces it
        self._named_losses: dict[str, list[Tensor]] = defaultdict(list)
        self._scales: dict[str, float] = {}
        self._step_loss: Any = 0.0
        if self.optimization.groups and self.args.optim not in ("adamw_torch", "adamw_torch_fused"):
            raise InputError(f"Optimiser groups use AdamW and SGD, so optim cannot be {self.args.optim.value}.")
        freeze_groups(self.model, self.optimization)
        self._task_model = _task_model_in(self.model)
        if self._task_model is not None:  # its losses smooth their own targets, which may be soft or several
            self._task_model.label_smoothing, self.label_smoother = self.args.label_smoothing_factor, None
        elif self.args.label_smoothing_factor and getattr(self.model, "task", None) == "detection":
            raise InputError("The detector's losses take no label_smoothing_factor. Remove it.")
        if self.is_fsdp_enabled and isinstance(self.model, TaskModel):
            # The embeddings cannot be a unit of their own, as the word table is also read from outside them.
            plugin = self.accelerator.state.fsdp_plugin
            plugin.transformer_cls_names_to_wrap = plugin.transformer_cls_names_to_wrap or ["EncoderLayer"]
        avoid_data_parallel(self.args)
        self._train_batch_size = self.args.train_batch_size

    def get_batch_samples(self, epoch_iterator: Iterator[Any], num_batches: int, device: torch.device) -> Any:
        batches, args = self.take_batches(epoch_iterator, num_batches), self.args
        counter = self._task_model if self.compute_loss_func is None else None
        num_items = self._get_num_items_in_batch(batches, device) if counter is None else None
        counts = [{} if counter is None else counter.count_targets(batch) for batch in batches]
        everyone = [Counter(each) for process in ranks.gather(lambda: counts) for each in process]
        totals = sum(everyone, Counter())
        for number, (batch, own) in enumerate(zip(batches, counts, strict=True)):
            seed = seed_for(args.seed, "step", self.state.global_step, number * args.world_size + args.process_index)
            scales = {name: count * len(everyone) / max(totals[name], 1) for name, count in own.items()}
            batch[_PART] = _Part(seed, scales)
        return batches, num_items

    def training_step(self, model: nn.Module, inputs: dict[str, Any], *args: Any, **kwargs: Any) -> Tensor:
        part, ends_step = inputs.pop(_PART), self.accelerator.sync_gradients
        torch.manual_seed(part.seed)  # or every process would drop the same units and sample the same pixels
        self._scales = part.scales
        if self._task_model is not None:
            self._task_model.ends_step = ends_step
        loss = super().training_step(model, inputs, *args, **kwargs)
        self._step_loss += loss
        if ends_step:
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


def _task_model_in(model: nn.Module) -> TaskModel | None:
    """The model itself, or the one that peft has wrapped."""
    inner = cast(Any, model).get_base_model() if hasattr(model, "get_base_model") else model
    return inner if isinstance(inner, TaskModel) else None


def _named_losses(outputs: Any) -> dict[str, Tensor]:
    """The parts of a model's loss: outputs named `*_loss`, and the entries of a `loss_dict`."""
    return {name: value for name, value in outputs.items() if name.endswith("_loss")} | outputs.get("loss_dict", {})
