"""A model's predictions and scores for a data set. It needs no `Trainer`."""

from vlp_hf.evaluation.saved_models import evaluate

__all__ = ["evaluate"]
