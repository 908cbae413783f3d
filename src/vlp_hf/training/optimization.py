"""Optimiser groups, two algorithms in one optimiser, and the step schedule."""

from collections import defaultdict
from collections.abc import Callable, Collection
from typing import Any

import torch
from torch import nn
from transformers import TrainingArguments

from vlp_hf.errors import InputError
from vlp_hf.training.recipe import Optimization


class MixedOptimizer(torch.optim.Optimizer):
    """Steps each parameter group with the `algorithm` that it names: "adamw" or "sgd".

    Being one optimiser with one state, it is scheduled, scaled, saved and resumed like any other.
    """

    algorithms: dict[str, Any] = {"adamw": torch.optim.AdamW, "sgd": torch.optim.SGD}

    def __init__(self, groups: list[dict[str, Any]]) -> None:
        # Each algorithm fills in its own defaults.
        super().__init__([self.algorithms[group["algorithm"]]([group]).param_groups[0] for group in groups], {})
        self._steppers = {name: algorithm([torch.empty(0)]) for name, algorithm in self.algorithms.items()}

    def step(self, closure: Callable[[], float] | None = None) -> Any:
        loss = None if closure is None else closure()
        for name, stepper in self._steppers.items():
            stepper.state = self.state
            stepper.param_groups = [group for group in self.param_groups if group["algorithm"] == name]
            stepper.step()
        return loss


def freeze_groups(model: nn.Module, optimization: Optimization) -> None:
    """Freeze the groups that ask for it, and the model's idle parts, whose gradients DDP would wait for."""
    idle = getattr(model, "idle_modules", ())
    names = [name for name, _ in model.named_parameters()]
    for group in optimization.groups:
        if not any(map(group.match.search, names)):
            raise InputError(f"The optimiser group {group.match.pattern} matches no parameter, such as {names[-1]}.")
    for name, parameter in model.named_parameters():
        if name.startswith(idle) or _settings_of(name, optimization).get("frozen"):
            parameter.requires_grad_(False)


def build_optimizer(
    model: nn.Module, args: TrainingArguments, optimization: Optimization, decayed: Collection[str]
) -> MixedOptimizer:
    """One group for each distinct mix of algorithm, rate and decay. By default only `decayed` parameters decay."""
    members = defaultdict(list)
    for name, parameter in model.named_parameters():
        if parameter.requires_grad:
            settings = _settings_of(name, optimization)
            decay = settings.get("weight_decay", args.weight_decay if name in decayed else 0.0)
            members[settings.get("algorithm", "adamw"), settings.get("lr_scale", 1.0), decay].append(parameter)
    options = {
        "adamw": {"betas": (args.adam_beta1, args.adam_beta2), "eps": args.adam_epsilon, "fused": _can_fuse(args)},
        "sgd": {"momentum": optimization.momentum},
    }
    return MixedOptimizer(
        [
            {"params": params, "algorithm": algorithm, "lr": args.learning_rate * scale, "weight_decay": decay}
            | options[algorithm]
            for (algorithm, scale, decay), params in members.items()
        ]
    )


def step_schedule(
    optimizer: torch.optim.Optimizer, optimization: Optimization, warmup_steps: int, total_steps: int
) -> torch.optim.lr_scheduler.LambdaLR:
    """A linear warm-up, then a constant rate that is divided by 10 at each of `lr_drops`."""

    def factor(step: int) -> float:
        warmth = min(step / warmup_steps, 1.0) if warmup_steps else 1.0
        drops = sum(step >= round(share * total_steps) for share in optimization.lr_drops)
        return (optimization.warmup_start + (1 - optimization.warmup_start) * warmth) * 0.1**drops

    return torch.optim.lr_scheduler.LambdaLR(optimizer, factor)


def _settings_of(name: str, optimization: Optimization) -> dict[str, Any]:
    matching = (group for group in optimization.groups if group.match.search(name))
    return {key: value for group in matching for key, value in group if value is not None}


def _can_fuse(args: TrainingArguments) -> bool:
    return args.optim == "adamw_torch_fused"
