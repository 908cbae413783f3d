"""What a task hands to the runner."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch.utils.data import Sampler


@dataclass
class Job:
    model: Any
    processor: Any
    collator: Callable[..., Any]
    train_dataset: Any
    eval_dataset: Any = None
    score: Callable[[Any, Any], dict[str, float]] | None = None  # of the model, on `eval_dataset`
    sampler: Sampler | None = None
    max_unreadable: float = 0.0
