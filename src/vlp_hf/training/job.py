"""What a task hands to the runner."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from datasets import IterableDataset
from torch.utils.data import Sampler
from transformers import BaseImageProcessor, PreTrainedModel, ProcessorMixin

from vlp_hf.evaluation.rows import Rows


@dataclass
class Job:
    model: PreTrainedModel
    processor: ProcessorMixin | BaseImageProcessor
    collator: Callable[..., Any]
    train_dataset: Rows | IterableDataset
    eval_dataset: Rows | None = None
    score: Callable[[PreTrainedModel, Rows], dict[str, float]] | None = None  # of the model, on `eval_dataset`
    sampler: Sampler | None = None
    max_unreadable: float = 0.0
    main_score: str | None = None  # where the data chooses another than the task's
