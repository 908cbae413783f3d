"""`Trainer`, with a log of each loss, optimiser groups and task scores."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
import transformers
from torch import Tensor, nn

from vlp_hf.errors import InputError
from vlp_hf.training.optimization import build_optimizer, freeze_groups, step_schedule
from vlp_hf.training.recipe import Optimization


class Trainer(transformers.Trainer):
    """Takes `transformers.Trainer`'s arguments, and these.

    Args:
        optimization: parameter groups, SGD beside AdamW, and a step schedule.
        sampler: the order of the training rows.
        score: measures the model on `eval_dataset`, in place of the usual evaluation loop.
    """

    def __init__(
        self,
        *args: Any,
        optimization: Optimization | None = None,
        sampler: torch.utils.data.Sampler | None = None,
        score: Callable[[Any, Any], dict[str, float]] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        self.optimization, self.sampler, self.score = optimization or Optimization(), sampler, score
        self._named_losses: dict[str, list[Tensor]] = defaultdict(list)
        if self.optimization.groups and self.args.optim not in ("adamw_torch", "adamw_torch_fused"):
            raise InputError(f"Optimiser groups use AdamW and SGD, so optim cannot be {self.args.optim.value}.")
        freeze_groups(self.model, self.optimization)

    def compute_loss(
        self, model: nn.Module, inputs: dict[str, Any], return_outputs: bool = False, **kwargs: Any
    ) -> Any:
        loss, outputs = super().compute_loss(model, inputs, return_outputs=True, **kwargs)
        if model.training:
            for name, value in named_losses(outputs).items():
                self._named_losses[name].append(value.detach().mean())
        return (loss, outputs) if return_outputs else loss

    def log(self, logs: dict[str, float], *args: Any, **kwargs: Any) -> None:
        if "loss" in logs:
            for name, values in self._named_losses.items():
                logs[name] = self.accelerator.reduce(torch.stack(values).mean(), "mean").item()
            self._named_losses.clear()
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

    def _get_train_sampler(self, *args: Any, **kwargs: Any) -> torch.utils.data.Sampler | None:
        return super()._get_train_sampler(*args, **kwargs) if self.sampler is None else self.sampler

    def evaluate(
        self, eval_dataset: Any = None, ignore_keys: Any = None, metric_key_prefix: str = "eval"
    ) -> dict[str, float]:
        if self.score is None:
            return super().evaluate(eval_dataset, ignore_keys, metric_key_prefix)
        with self.accelerator.autocast():
            scores = self.score(self.model.eval(), self.eval_dataset if eval_dataset is None else eval_dataset)
        metrics = {f"{metric_key_prefix}_{name}": value for name, value in scores.items()}
        self.log(dict(metrics))
        self.control = self.callback_handler.on_evaluate(self.args, self.state, self.control, metrics)  # type: ignore[has-type]
        return metrics


def named_losses(outputs: Any) -> dict[str, Tensor]:
    """The parts of a model's loss: outputs named `*_loss`, and the entries of a `loss_dict`."""
    return {name: value for name, value in outputs.items() if name.endswith("_loss")} | outputs.get("loss_dict", {})
